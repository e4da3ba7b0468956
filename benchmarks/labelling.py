"""Accuracy from labels that `suggest` picks in two rounds, beside that from random ones.

DATA/train's own labels are filled in. The score is on a part of DATA/train that is kept out, or
with --test on DATA/test. FEATURES is a model that `pretrain` wrote.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import fewlabel
from fewlabel.data.sources import find_labeled
from fewlabel.data.tables import write_table
from fewlabel.engine.hardware import keep_freed_memory
from fewlabel.progress import QUIET

VALIDATION_IMAGES = 2000


def images_in(folder):
    entries = find_labeled(folder, None, "train", QUIET)
    return np.array([(entry.name, entry.label) for entry in entries])


def trial(features, pool, scored, count, seed, table):
    def fitted(rows):
        write_table(table, ("path", "label"), pool[rows])
        return fewlabel.Classifier(init=features, seed=seed, verbose=False).fit(table)

    def suggested(model, labeled=None):
        model.set_params(seed=seed, verbose=False)
        return [image.index for image in model.suggest(pool[:, 0], count // 2, labeled=labeled)]

    first = suggested(fewlabel.load(features))
    both = first + suggested(fitted(first), table)
    random = np.random.default_rng(seed).permutation(len(pool))
    return [fitted(rows).score(*scored.T) for rows in (both, random[:count], random[: 2 * count])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).absolute(), metavar="DATA")
    parser.add_argument("features", metavar="FEATURES")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--test", action="store_true", help="for final figures, never for tuning")
    arguments = parser.parse_args()
    keep_freed_memory()

    pool, count = (
        np.random.default_rng(0).permutation(images_in(arguments.data / "train")),
        arguments.count,
    )
    if arguments.test:
        scored = images_in(arguments.data / "test")
    else:
        scored, pool = np.split(pool, [min(VALIDATION_IMAGES, len(pool) // 5)])
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "labels.csv")
        results = [
            trial(arguments.features, pool, scored, count, seed, table)
            for seed in range(arguments.seeds)
        ]
    names = (f"{count} suggested", f"{count} random", f"{2 * count} random")
    for name, values in zip(names, np.transpose(results), strict=True):
        print(f"{name}: {values.mean():.1%} ({', '.join(f'{value:.1%}' for value in values)})")


if __name__ == "__main__":
    main()
