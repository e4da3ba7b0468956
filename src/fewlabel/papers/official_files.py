"""Read MNIST, CIFAR, STL-10 and SVHN from their official files."""

import gzip
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fewlabel.data.images import Pixels
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.errors import FewlabelError
from fewlabel.papers.benchmark import Benchmark, Split

_SVHN_VALIDATION = {"train": 400, "extra": 200}  # images of each class

# What a reader returns: the data set without its test split, and a function that reads that.
_Opened = tuple[Benchmark, Callable[[], Split]]


def read_official_files(folder: Path, *, with_test: bool) -> Benchmark | None:
    """Read the data set in `folder` or one level down. Returns None if there is none."""
    for pattern, read in _FORMATS.items():
        if found := sorted([*folder.glob(pattern), *folder.glob(f"*/{pattern}")]):
            try:
                data, read_test = read(found[0].parent)
                return replace(data, test=_check(read_test())) if with_test else data
            except (ValueError, EOFError, KeyError, OSError) as error:
                raise FewlabelError(
                    f"The data set in {found[0].parent} is incomplete or damaged ({error}). "
                    "Download it again."
                ) from error
    return None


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
    data = _build_benchmark(concatenate(train), papers_validation=concatenate(validation))
    return data, partial(read_split, "test")


_FORMATS: dict[str, Callable[[Path], _Opened]] = {
    "train-images?idx3-ubyte*": _read_mnist,
    "data_batch_1.bin": _read_cifar10,
    "train.bin": _read_cifar100,
    "train_X.bin": _read_stl10,
    "train_32x32.mat": _read_svhn,
}
