"""Take images from arrays and array files."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from fewlabel.data.images import Entry, Label, Pixels
from fewlabel.errors import FewlabelError

ARRAY_SUFFIXES = (".npy", ".npz")


def images_of(array: Pixels, name: str = "images") -> list[Entry]:
    """The images along the first axis of `array`, or the one colour image that it is."""
    if array.ndim == 3 and array.shape[-1] in (3, 4):
        array = array[None]
    if array.ndim not in (3, 4) or array.dtype.kind not in "buif":
        raise FewlabelError(
            f"{name} is an array of {array.dtype} with shape {array.shape}. Images need numbers, "
            "in the shape (images, height, width) or (images, height, width, bands)."
        )
    array = narrowed(array)
    return [Entry(image, f"{name}[{index}]") for index, image in enumerate(array)]


def narrowed(array: Pixels) -> Pixels:
    """Plain Python integers become int64, which says nothing of depth: 0 to 255 is 8 bits."""
    fits = array.dtype == np.int64 and array.size and array.min() >= 0 and array.max() <= 255
    return array.astype(np.uint8) if fits else array


def with_labels(entries: list[Entry], labels: Any) -> list[Entry]:
    """Give each image its label. None, NaN, pandas' NA and empty text mean that it has none."""
    if isinstance(labels, str | Path):
        raise FewlabelError("y is a path, not a list of labels. For more images, use unlabeled=.")
    values = np.asarray(labels, dtype=object)
    if values.shape not in ((len(entries),), (len(entries), 1)):
        raise FewlabelError(
            f"There are {len(entries):,} images, but the labels have shape {values.shape}. "
            "Give one label for each image."
        )
    return [
        Entry(entry.source, entry.name, _label(value))
        for entry, value in zip(entries, values.ravel(), strict=True)
    ]


def read_array_file(path: Path, *, labeled: bool) -> list[Entry]:
    """A .npy file of images, or a .npz file with the arrays `images` and, if wanted, `labels`."""
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        arrays = {"images": content} if isinstance(content, np.ndarray) else dict(content)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise FewlabelError(
            f"{path} is damaged, or holds Python objects. Save text with .astype(str)."
        ) from error
    needed = ["images", "labels"] if labeled else ["images"]
    if not set(needed) <= set(arrays):
        raise FewlabelError(
            f"{path} holds {', '.join(arrays)}, but needs the arrays {' and '.join(needed)}. "
            f"Write it with numpy.savez(file, {', '.join(f'{key}=...' for key in needed)})."
        )
    entries = images_of(np.asarray(arrays["images"]), str(path))
    return with_labels(entries, arrays["labels"]) if labeled else entries


def _label(value: object) -> Label | None:
    if isinstance(value, np.generic):
        value = value.item()
    if (
        value is None
        or type(value).__name__ == "NAType"
        or (isinstance(value, float) and np.isnan(value))
    ):
        return None
    if not isinstance(value, Label):
        raise FewlabelError(f"A label is text or a number, not {value!r}.")
    return None if value == "" else value
