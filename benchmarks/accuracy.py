"""Accuracy, calibration, time and memory of `fewlabel fit` on a few labels drawn from DATA/train.

The rest of DATA/train is unlabeled. The score is on a part of DATA/train that is kept out, or with
--test on DATA/test. Other options, such as --minutes 2, go to `fewlabel fit`.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np

import fewlabel
from fewlabel.data.sources import find_images, find_labeled
from fewlabel.data.tables import write_table
from fewlabel.progress import QUIET

VALIDATION_IMAGES, CONFIDENCE_BINS = 2000, 10


def table(path, entries):
    write_table(path, ("path", "label"), ((entry.name, entry.label or "") for entry in entries))
    return path


def drawn(data, counts, seed, *, test=False, skew=1, strangers=None):
    """The labeled, unlabeled and scored images."""
    entries = find_labeled(data / "train", None, "train", QUIET)
    random.Random(0).shuffle(entries)
    if test:
        scored = find_labeled(data / "test", None, "test", QUIET)
        random.Random(0).shuffle(scored)
    else:
        kept_out = min(VALIDATION_IMAGES, len(entries) // 5)
        scored, entries = entries[:kept_out], entries[kept_out:]
    random.Random(seed).shuffle(entries)
    labeled, unlabeled = [], []
    classes = sorted({entry.label for entry in entries})
    for place, (label, count) in enumerate(zip(classes, cycle(counts))):
        members = [entry for entry in entries if entry.label == label]
        labeled += members[:count]
        unlabeled += members[: len(members) // (skew if place % 2 else 1)]
    unlabeled += find_images(strangers, QUIET) if strangers else []
    random.Random(seed).shuffle(unlabeled)
    return labeled, unlabeled, scored


def calibration_error(confidence, right):
    bins = (confidence * CONFIDENCE_BINS).astype(int).clip(max=CONFIDENCE_BINS - 1)
    return np.abs(np.bincount(bins, confidence - right)).sum() / len(right)


def trial(arguments, fit_options, seed, scratch):
    mix = {"test": arguments.test, "skew": arguments.skew, "strangers": arguments.strangers}
    labeled, unlabeled, scored = drawn(arguments.data, arguments.labels, seed, **mix)
    unlabeled, scored = unlabeled[: arguments.unlabeled], scored[: arguments.scored]
    fit = ["fit", table(scratch / "labeled.csv", labeled), "--out", scratch / "model"]
    fit += ["--unlabeled", table(scratch / "unlabeled.csv", unlabeled)] if unlabeled else []
    launcher = []
    if arguments.processes:
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node", arguments.processes]
    started = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, *launcher, "-m", "fewlabel", *fit, "--seed", str(seed), *fit_options]
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - started
    if status:
        sys.exit("fit failed")
    memory = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)

    model = fewlabel.load(scratch / "model").set_params(verbose=False)
    rows = model.predict_rows([entry.name for entry in scored])
    truth = np.array([entry.label for entry in scored])
    right = np.array([row.label for row in rows]) == truth
    balanced = np.mean([right[truth == label].mean() for label in np.unique(truth)])
    confidence = np.array([row.confidence for row in rows])
    error = calibration_error(confidence, right)
    told = model.estimate_
    told = told and f"{told.accuracy:.1%} ({told.low:.1%} to {told.high:.1%})"
    print(
        f"draw {seed}: {right.mean():.1%}, balanced {balanced:.1%}, estimated {told}, "
        f"mean confidence {confidence.mean():.1%}, calibration error {error:.1%}, "
        f"{seconds:.0f} s, {memory:.2f} GB",
        flush=True,
    )
    return right.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=lambda text: Path(text).absolute(), metavar="DATA")
    parser.add_argument("--labels", type=int, nargs="+", default=[25], help="for each class")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--first", type=int, default=0, help="the number of the first draw")
    parser.add_argument("--test", action="store_true", help="for final figures, never for tuning")
    parser.add_argument("--scored", type=int, help="the most images to score")
    parser.add_argument("--unlabeled", type=int, help="the most unlabeled images; 0 for none")
    parser.add_argument("--skew", type=int, default=1, help="make every other class so much rarer")
    parser.add_argument("--strangers", help="a folder of images of no class, to add as unlabeled")
    parser.add_argument("--processes", help="how many torchrun is to start")
    arguments, fit_options = parser.parse_known_args()

    accuracies = []
    for seed in range(arguments.first, arguments.first + arguments.draws):
        with tempfile.TemporaryDirectory() as scratch:
            accuracies.append(trial(arguments, fit_options, seed, Path(scratch)))
    print(f"mean {'test' if arguments.test else 'validation'}: {np.mean(accuracies):.1%}")


if __name__ == "__main__":
    main()
