"""Read a data set from official files or class folders, and set its validation images aside."""

import os
from collections import Counter
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np

from fewlabel.data.images import Entry, make_no_labels_error, sort_classes
from fewlabel.data.preprocessing import Decoding
from fewlabel.data.reader import describe_failures, measure_typical_shape, read_images
from fewlabel.data.sources import find_labeled
from fewlabel.data.splits import Purpose
from fewlabel.errors import FewlabelError
from fewlabel.papers.benchmark import Benchmark, Split
from fewlabel.papers.official_files import read_official_files
from fewlabel.progress import Reporter

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.4, 10_000
# Where any image may be drawn for testing, this many of each class are kept for validation. They
# come first in their class.
RESERVED = 15


def read_benchmark(
    folder: Path,
    size: int | None,
    reporter: Reporter,
    stack: str | None = None,
    *,
    validating: bool = False,
    reserve: bool = False,
) -> Benchmark:
    """Read a data set. Only class folders are resized, to `size` or else to their typical side.

    `reserve` is for a protocol that draws its own test images from class folders. Validation then
    reads only the `RESERVED` images of each class.
    """
    if data := read_official_files(folder, with_test=not validating):
        return _hold_out(data) if validating else data

    train, test = _find_split(folder, "train", reporter), []
    if reserve:
        reserved, others = _reserve(train)
        train = reserved if validating else reserved + others
    elif not validating:
        test = _find_split(folder, "test", reporter)
    data = _read_entries(train, test, size, reporter, stack)
    return _hold_out(data) if validating and not reserve else replace(data, validating=validating)


def _hold_out(data: Benchmark) -> Benchmark:
    """Put validation images in the place of the test split: the same ones, whatever the seed."""
    if data.papers_validation:
        return replace(data, test=data.papers_validation, papers_validation=None, validating=True)
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(data.train))
    held_out = np.zeros(len(data.train), bool)
    for rows in data.train.shuffle_by_class(np.random.default_rng(0)):
        held_out[rows[: round(share * len(rows))]] = True
    if not held_out.any():
        raise FewlabelError("Validation needs at least 2 training images of a class.")
    train, test = data.train[~held_out], data.train[held_out]
    return replace(data, train=train, test=test, folds=[], validating=True)


def _find_split(folder: Path, purpose: Purpose, reporter: Reporter) -> list[Entry]:
    found = find_labeled(folder, None, purpose, reporter)
    if all(entry.label is None for entry in found):
        raise make_no_labels_error(len(found))
    return [entry for entry in found if entry.label is not None]


def _read_entries(
    train: list[Entry], test: list[Entry], size: int | None, reporter: Reporter, stack: str | None
) -> Benchmark:
    held_out = {entry.name for entry in test} - {entry.name for entry in train}
    entries = train + [entry for entry in test if entry.name in held_out]
    size = size or int(np.clip(max(measure_typical_shape(entries, stack) or [0]), 8, 96))
    images = read_images(entries, Decoding(size=size, stack=stack), reporter)
    if images.failures:
        reporter.warn(describe_failures(images.failures))
    names = [str(entry.label) for entry in images.entries]
    classes = {str(name): index for index, name in enumerate(sort_classes(names))}
    whole = Split(images.pixels, np.array([classes[name] for name in names]))
    end = sum(entry.name not in held_out for entry in images.entries)
    data = Benchmark(train=whole[:end], preprocessing=images.preprocessing, classes=[*classes])
    return replace(data, test=whole[end:]) if held_out else data


def _reserve(entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    """Split off `RESERVED` images of each class.

    A hash of the file's name picks them, so that other copies of the data set give the same ones.
    """
    reserved: list[Entry] = []
    others: list[Entry] = []
    counts: Counter[object] = Counter()
    for entry in sorted(entries, key=lambda e: sha256(os.fsencode(Path(e.name).name)).digest()):
        counts[entry.label] += 1
        (reserved if counts[entry.label] <= RESERVED else others).append(entry)
    return reserved, others
