"""Images a second from files to result, start-up included: `fewlabel predict` and the script.

Each SET has class folders in test/, and a model of its name in MODELS, as `suite.py --models`
saves it. Sets with too few images repeat them, with the cache turned off. The script's speed does
not depend on what an image shows, so it runs once a round, on an equal mix of all the sets.
"""

import argparse
import itertools
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import describe_machine, format_spread, run_command, write_paths

SCRIPT = Path(__file__).with_name("script.py")
API = "import fewlabel, sys; fewlabel.load(sys.argv[1]).predict(sys.argv[2])"


def list_images(folder, count):
    files = sorted(folder.glob("test/*/*"))
    random.Random(0).shuffle(files)
    return [*itertools.islice(itertools.cycle(files), count)]


def list_contenders(arguments, scratch):
    """Give each contender's number of images and command."""
    count, sets = arguments.images, arguments.sets
    mixed = [file for folder in sets for file in list_images(folder, count // len(sets))]
    (scratch / "mixed.txt").write_text("\n".join(map(str, mixed)))
    contenders = {
        "script": (len(mixed), [SCRIPT, scratch / "mixed.txt"]),
        "tuned script": (len(mixed), [SCRIPT, scratch / "mixed.txt", "--tuned"]),
    }
    jobs = [(folder.name, arguments.models / folder.name, folder, count) for folder in sets]
    if arguments.small:
        model, folder = arguments.small
        jobs.append(("small model", model, folder.absolute(), 5 * count))
    for name, model, folder, images in jobs:
        table = write_paths(scratch / f"{name}.csv", list_images(folder, images))
        out = ["--out", scratch / "out.csv", "--overwrite", "--quiet"]
        contenders[name] = images, ["-m", "fewlabel", "predict", model, table, *out]
    contenders[f"{name}, by the API"] = images, ["-c", API, model, table]
    return contenders


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=lambda text: Path(text).absolute(), nargs="+", metavar="SET")
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--images", type=int, default=2000, help="of each set")
    parser.add_argument(
        "--small",
        type=Path,
        nargs=2,
        metavar=("MODEL", "SET"),
        help="a model of --prefer speed, which gets five times the images",
    )
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        contenders = list_contenders(arguments, Path(scratch))
        rates = {name: [] for name in contenders}
        for _ in range(arguments.rounds):
            for name, (count, command) in contenders.items():
                rates[name].append(count / run_command(*command, FEWLABEL_CACHE_GB="0")[0])
                print(f"{name}: {rates[name][-1]:.1f}", file=sys.stderr, flush=True)
    each_set = np.array([rates[folder.name] for folder in arguments.sets])
    rates["all sets, one after another"] = 1 / (1 / each_set).mean(axis=0)
    plain, tuned = np.median(rates["script"]), np.median(rates["tuned script"])
    print("| | images a second | times the script | times the tuned script |\n|---|---|---|---|")
    for name, values in rates.items():
        rate = np.median(values)
        print(f"| {name} | {format_spread(values)} | {rate / plain:.1f} | {rate / tuned:.1f} |")


if __name__ == "__main__":
    main()
