"""Read the papers' data sets from their official files, or any data set from class folders."""

import gzip
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from fewlabel.data.images import Entry, Pixels, make_no_labels_error, sort_classes
from fewlabel.data.preprocessing import Decoding, Preprocessing
from fewlabel.data.reader import describe_failures, measure_typical_shape, read_images
from fewlabel.data.sources import find_labeled
from fewlabel.data.splits import Purpose
from fewlabel.errors import FewlabelError
from fewlabel.progress import Reporter

_SVHN_VALIDATION = {"train": 400, "extra": 200}  # images of each class
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.4, 10_000
# Where any image may be drawn for testing, this many of each class are kept for validation. They
# come first in their class.
RESERVED = 15


@dataclass(frozen=True)
class Split:
    """Labeled images: `pixels` is (images, size, size, bands), and `labels` are class indices."""

    pixels: Pixels
    labels: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Split":
        return Split(self.pixels[rows], self.labels[rows])

    def __len__(self) -> int:
        return len(self.labels)

    def thin(self, most: int) -> "Split":
        """Take evenly spaced images, `most` at most."""
        return self[:: -(-len(self) // most)]

    def shuffle_by_class(self, rng: np.random.Generator) -> list[np.ndarray]:
        """List the rows of each class, shuffled."""
        return [rng.permutation(np.flatnonzero(self.labels == c)) for c in np.unique(self.labels)]


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """A data set. It has no `test` if it comes in one piece, as Caltech-101 does.

    If `validating`, `test` holds validation images, and the real test images were never read.
    """

    train: Split
    test: Split | None = None
    validating: bool = False
    preprocessing: Preprocessing
    classes: list[str] = field(default_factory=list)  # names, where the files have them
    validation: Split | None = None
    unlabeled: Pixels | None = None
    folds: list[np.ndarray] = field(default_factory=list)  # of rows in `train`

    def require_test(self) -> Split:
        """Return the test split, or raise FewlabelError if there is none."""
        if self.test is None:
            raise FewlabelError(
                "This experiment needs test images: give DATA a train/ and a test/."
            )
        return self.test

    def describe_scored(self) -> str:
        """Name the images that results are measured on."""
        return "validation images" if self.validating else "test images"

    def list_arrays(self) -> list[np.ndarray]:
        """List the images and labels, by which a checkpoint recognises its data."""
        splits = [split for split in (self.train, self.test) if split]
        unlabeled = [] if self.unlabeled is None else [self.unlabeled]
        return [*unlabeled, *(array for split in splits for array in (split.pixels, split.labels))]


# What a reader returns: the data set without its test split, and a function that reads that.
_Opened = tuple[Benchmark, Callable[[], Split]]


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
    for pattern, read in _FORMATS.items():
        if found := sorted([*folder.glob(pattern), *folder.glob(f"*/{pattern}")]):
            try:
                data, read_test = read(found[0].parent)
                data = data if validating else replace(data, test=_check(read_test()))
            except (ValueError, EOFError, KeyError, OSError) as error:
                raise FewlabelError(
                    f"The data set in {found[0].parent} is incomplete or damaged ({error}). "
                    "Download it again."
                ) from error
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
    if data.validation:
        return replace(data, test=data.validation, validation=None, validating=True)
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(data.train))
    held_out = np.zeros(len(data.train), bool)
    for rows in data.train.shuffle_by_class(np.random.default_rng(0)):
        held_out[rows[: round(share * len(rows))]] = True
    if not held_out.any():
        raise FewlabelError("Validation needs at least 2 training images of a class.")
    train, test = data.train[~held_out], data.train[held_out]
    return replace(data, train=train, test=test, folds=[], validating=True)


def _check(split: Split) -> Split:
    if len(split.pixels) != len(split):
        raise ValueError("there are not as many labels as images")
    return split


def _build_benchmark(train: Split, **more: Any) -> Benchmark:
    preprocessing = Preprocessing(size=train.pixels.shape[1], bands=train.pixels.shape[3])
    return Benchmark(train=_check(train), preprocessing=preprocessing, **more)


def _read_mnist(folder: Path) -> _Opened:
    def read_idx(pattern: str) -> np.ndarray:
        path = min(filter(Path.is_file, folder.glob(pattern)), default=folder / pattern)
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return (
            np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape.tolist()).copy()
        )

    def read_split(name: str) -> Split:
        labels = read_idx(f"{name}-labels*").astype(np.int64)
        return Split(read_idx(f"{name}-images*")[..., None], labels)

    return _build_benchmark(read_split("train")), partial(read_split, "t10k")


def _read_cifar_split(paths: list[Path], label_bytes: int) -> Split:
    content = np.concatenate([np.fromfile(path, np.uint8) for path in paths])
    rows = content.reshape(-1, label_bytes + 3 * 32 * 32)
    pixels = rows[:, label_bytes:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Split(pixels.copy(), rows[:, label_bytes - 1].astype(np.int64))


def _read_cifar10(folder: Path) -> _Opened:
    batches = [folder / f"data_batch_{number}.bin" for number in range(1, 6)]
    read_test = partial(_read_cifar_split, [folder / "test_batch.bin"], 1)
    return _build_benchmark(_read_cifar_split(batches, 1)), read_test


def _read_cifar100(folder: Path) -> _Opened:
    names = (folder / "fine_label_names.txt").read_text().split()
    train = _read_cifar_split([folder / "train.bin"], 2)
    read_test = partial(_read_cifar_split, [folder / "test.bin"], 2)
    return _build_benchmark(train, classes=names), read_test


def _read_stl10(folder: Path) -> _Opened:
    def read_pixels(split: str) -> Pixels:
        planes = np.memmap(folder / f"{split}_X.bin", np.uint8, "r").reshape(-1, 3, 96, 96)
        return np.array(planes.transpose(0, 3, 2, 1), order="C")

    def read_split(name: str) -> Split:
        labels = np.fromfile(folder / f"{name}_y.bin", np.uint8).astype(np.int64) - 1
        return Split(read_pixels(name), labels)

    folds = list(np.loadtxt(folder / "fold_indices.txt", np.int64, ndmin=2))
    unlabeled = read_pixels("unlabeled") if (folder / "unlabeled_X.bin").exists() else None
    data = _build_benchmark(read_split("train"), folds=folds, unlabeled=unlabeled)
    return data, partial(read_split, "test")


def _read_svhn(folder: Path) -> _Opened:
    from scipy.io import loadmat

    def read_split(name: str) -> Split:
        with (folder / f"{name}_32x32.mat").open("rb") as file:
            content = loadmat(file)
        # The digit 0 has the label 10.
        return Split(
            np.moveaxis(content["X"], 3, 0).copy(), content["y"][:, 0].astype(np.int64) % 10
        )

    def concatenate(splits: list[Split]) -> Split:
        return Split(
            *(np.concatenate([vars(s)[key] for s in splits]) for key in ("pixels", "labels"))
        )

    train, validation = [], []
    for name, count in _SVHN_VALIDATION.items():
        if name == "train" or (folder / "extra_32x32.mat").exists():
            whole = read_split(name)
            members = whole.shuffle_by_class(np.random.default_rng(0))
            validation.append(whole[np.concatenate([rows[:count] for rows in members])])
            train.append(whole[np.concatenate([rows[count:] for rows in members])])
    data = _build_benchmark(concatenate(train), validation=concatenate(validation))
    return data, partial(read_split, "test")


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


_FORMATS: dict[str, Callable[[Path], _Opened]] = {
    "train-images?idx3-ubyte*": _read_mnist,
    "data_batch_1.bin": _read_cifar10,
    "train.bin": _read_cifar100,
    "train_X.bin": _read_stl10,
    "train_32x32.mat": _read_svhn,
}
