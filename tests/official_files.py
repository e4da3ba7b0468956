"""Write small data sets in the official formats."""

import gzip

import numpy as np
from scipy.io import savemat

from fewlabel.papers.disturb.presets import _CIFAR100_GROUPS


def write_mnist(folder, images, labels):
    for split, pack, suffix in (("train", gzip.compress, ".gz"), ("t10k", bytes, "")):
        for name, array in (("images-idx3", images[..., 0]), ("labels-idx1", labels)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            content = pack(header + array.astype(np.uint8).tobytes())
            (folder / f"{split}-{name}-ubyte{suffix}").write_bytes(content)


def _cifar_rows(images, *labels):
    planes = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
    return np.column_stack([*labels, planes]).astype(np.uint8)


def write_cifar10(folder, images, labels):
    rows = _cifar_rows(images, labels)
    for number, batch in enumerate(np.array_split(rows, 5), start=1):
        batch.tofile(folder / f"data_batch_{number}.bin")
    rows.tofile(folder / "test_batch.bin")


def write_cifar100(folder, images, labels):
    for split in ("train", "test"):
        _cifar_rows(images, labels // 5, labels).tofile(folder / f"{split}.bin")
    names = sorted(" ".join(_CIFAR100_GROUPS).split())
    (folder / "fine_label_names.txt").write_text("\n".join(names))


def write_stl10(folder, images, labels):
    for split in ("train", "test"):
        (folder / f"{split}_X.bin").write_bytes(images.transpose(0, 3, 2, 1).tobytes())
        (labels + 1).astype(np.uint8).tofile(folder / f"{split}_y.bin")
    np.savetxt(folder / "fold_indices.txt", np.arange(len(labels)).reshape(-1, 2).T, "%d")


def write_svhn(folder, images, labels):
    content = {"X": np.moveaxis(images, 0, 3), "y": np.where(labels, labels, 10)[:, None]}
    for split in ("train", "test", "extra"):
        savemat(folder / f"{split}_32x32.mat", content)
