"""Balanced accuracy, time and memory of `fewlabel fit` and of a frozen DINOv2 script.

Each SET is a folder with class folders in train/ and test/. A task is one draw of a few labels a
class and a pool of other training images without their labels. The test images are split once
into a validation part, for tuning, and a scored part, for final figures (--scored).

Results are appended to a file, so that a stopped run goes on where it was, and are printed as a
table. Options that this script does not know, such as --minutes 1, go to `fewlabel fit`.
"""

import argparse
import json
import random
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import script
from harness import run_command, write_paths
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score

import fewlabel
from fewlabel.data.tables import write_table

POOL, TEST_IMAGES = 2000, 600
_TEST_FEATURES = {}  # the script's, which are the same in every draw


@dataclass
class Task:
    """Image files, whose folders are named after their classes."""

    labeled: list[Path]
    pool: list[Path]
    test: list[Path]


def draw_task(folder, seed, labels, scored):
    classes, rng = sorted(path.name for path in (folder / "train").iterdir()), random.Random(seed)
    labels, each = labels or (25 if len(classes) == 2 else 10), TEST_IMAGES // len(classes)
    task = Task([], [], [])
    for name in classes:
        train, test = (sorted((folder / split / name).iterdir()) for split in ("train", "test"))
        rng.shuffle(train)
        random.Random(0).shuffle(test)
        task.labeled += train[:labels]
        task.pool += train[labels:]
        task.test += test[:each] if scored else test[each : 2 * each]
    rng.shuffle(task.pool)
    del task.pool[POOL:]
    if len(set(list_classes(task.test))) < len(classes):  # too small for a validation part
        task.test = task.pool
    return task


def list_classes(files):
    return [file.parent.name for file in files]


def run_script(task):
    started, network = time.monotonic(), script.load_network()
    features = script.embed(network, task.labeled)
    probe = LogisticRegression(max_iter=1000).fit(features, list_classes(task.labeled))
    seconds = time.monotonic() - started
    if (key := tuple(task.test)) not in _TEST_FEATURES:
        _TEST_FEATURES[key] = script.embed(network, task.test)
    return probe.predict(_TEST_FEATURES[key]), {"seconds": seconds}


def run_fewlabel(task, options, keep):
    """Run the command, timed from start-up to exit, with nothing cached but the weights."""
    with tempfile.TemporaryDirectory() as name:
        labeled, pool, model = (Path(name, file) for file in ("labeled.csv", "pool.csv", "model"))
        write_table(labeled, ("path", "label"), ([str(f), f.parent.name] for f in task.labeled))
        command = ["fit", labeled, "--unlabeled", write_paths(pool, task.pool), "--out", model]
        seconds, gigabytes = run_command("-m", "fewlabel", *command, *options, FEWLABEL_CACHE=name)
        classifier = fewlabel.load(model).set_params(verbose=False)
    if keep:
        classifier.save(keep, overwrite=True)
    facts = {"seconds": seconds, "gigabytes": gigabytes, "estimate": vars(classifier.estimate_)}
    return classifier.predict(task.test), facts


def print_table(results):
    """Print a column for each contender, with each set's mean over its draws."""
    columns = defaultdict(lambda: defaultdict(list))
    for result in results:
        columns[result["contender"]][result["set"]].append(result)

    def format_cell(sets):
        if not sets or not all(sets):
            return ""
        accuracy, seconds = (
            np.mean([np.mean([run[key] for run in runs]) for runs in sets])
            for key in ("accuracy", "seconds")
        )
        return f"{100 * accuracy:.1f} in {seconds:.0f} s"

    names = [*dict.fromkeys(result["set"] for result in results)]
    print("|", " | ".join(["set", *columns]), "|\n" + "|---" * (1 + len(columns)) + "|")
    for title, members in [*((name, [name]) for name in names), ("mean", names)]:
        cells = (format_cell([column[name] for name in members]) for column in columns.values())
        print("|", " | ".join([title, *cells]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("sets", type=lambda text: Path(text).absolute(), nargs="+", metavar="SET")
    parser.add_argument("--results", type=Path, required=True, metavar="FILE.jsonl")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--labels", type=int, help="a class; 10, or 25 if there are two classes")
    parser.add_argument("--scored", action="store_true", help="never use this for tuning")
    parser.add_argument("--models", type=Path, help="a folder for each set's model of draw 0")
    parser.add_argument(
        "--contenders",
        nargs="+",
        choices=["auto", "none", "script"],
        default=["auto", "none", "script"],
        help="fit's --init, or the script",
    )
    arguments, options = parser.parse_known_args()
    arguments.results.touch()
    results = [*map(json.loads, arguments.results.read_text().splitlines())]
    setting = {"scored": arguments.scored, "labels": arguments.labels}
    results = [result for result in results if setting.items() <= result.items()]
    for seed in range(arguments.draws):
        for folder in arguments.sets:
            task = draw_task(folder, seed, arguments.labels, arguments.scored)
            for name in arguments.contenders:
                flags = ["--init", name, *options]
                contender = name if name == "script" else " ".join(flags)
                key = setting | {"set": folder.name, "draw": seed, "contender": contender}
                if any(key.items() <= result.items() for result in results):
                    continue
                keep = arguments.models / folder.name if arguments.models and not seed else None
                guesses, facts = (
                    run_script(task) if name == "script" else run_fewlabel(task, flags, keep)
                )
                accuracy = recall_score(list_classes(task.test), guesses, average="macro")
                results.append(key | {"accuracy": accuracy} | facts)
                with arguments.results.open("a") as file:
                    print(json.dumps(results[-1]), file=file)
    print_table(results)


if __name__ == "__main__":
    main()
