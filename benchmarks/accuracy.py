"""Accuracy, time and memory of `fewlabel fit` on a few labels drawn from DATA/train.

The rest of DATA/train is unlabeled. The score is on a part of DATA/train that is kept out, or with
--test on DATA/test. Other options, such as --minutes 2, go to `fewlabel fit`.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fewlabel.data.sources import find_labeled
from fewlabel.data.tables import write_table
from fewlabel.progress import QUIET

COMMAND = [sys.executable, "-m", "fewlabel"]
VALIDATION_IMAGES = 2000


def table(path, entries):
    write_table(path, ("path", "label"), ((entry.name, entry.label) for entry in entries))
    return path


def trial(arguments, fit_options, seed, scratch):
    """The accuracy, the seconds that `fit` took, and its peak memory in GB."""
    unlabeled, scored = arguments.data / "train", arguments.data / "test"
    entries = find_labeled(unlabeled, None, "train", QUIET)
    if not arguments.test:
        random.Random(0).shuffle(entries)
        kept_out = min(VALIDATION_IMAGES, len(entries) // 5)
        scored, entries = table(scratch / "scored.csv", entries[:kept_out]), entries[kept_out:]
        unlabeled = table(scratch / "unlabeled.csv", entries)
    random.Random(seed).shuffle(entries)
    labeled = [
        entry
        for label in sorted({entry.label for entry in entries})
        for entry in [entry for entry in entries if entry.label == label][: arguments.labels]
    ]

    model = scratch / "model"
    fit = ["fit", table(scratch / "labeled.csv", labeled), "--out", model, "--seed", str(seed)]
    fit += [] if arguments.labels_alone else ["--unlabeled", unlabeled]
    started = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen([*COMMAND, *fit, *fit_options]).pid, 0)
    seconds = time.monotonic() - started
    if status:
        sys.exit("fit failed")
    scores = json.loads(subprocess.check_output([*COMMAND, "evaluate", model, scored, "--json"]))
    return scores["accuracy"], seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=lambda text: Path(text).absolute(), metavar="DATA")
    parser.add_argument("--labels", type=int, default=25, help="for each class")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--test", action="store_true", help="for final figures, never for tuning")
    parser.add_argument("--labels-alone", action="store_true", help="give no unlabeled images")
    arguments, fit_options = parser.parse_known_args()

    accuracies = []
    for seed in range(arguments.draws):
        with tempfile.TemporaryDirectory() as scratch:
            accuracy, seconds, memory = trial(arguments, fit_options, seed, Path(scratch))
        print(f"draw {seed}: {accuracy:.1%} in {seconds:.0f} s and {memory:.2f} GB", flush=True)
        accuracies.append(accuracy)
    print(f"mean {'test' if arguments.test else 'validation'}: {statistics.mean(accuracies):.1%}")


if __name__ == "__main__":
    main()
