"""Take images from arrays and array files."""

import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from fewlabel.data.images import Entry, Label, Pixels, Source
from fewlabel.data.listing import check_unpacked_size, zipped_size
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


def image_source(image: Any) -> Source:
    """An image that the user holds in memory, in a form that the decoder takes."""
    try:
        return image if isinstance(image, Image.Image | bytes) else narrowed(np.asarray(image))
    except ValueError as error:
        raise FewlabelError(f"A {type(image).__name__} of uneven parts is not an image.") from error


def with_values(entries: list[Entry], field: Literal["label", "group"], values: Any) -> list[Entry]:
    """Give each image its label or group."""
    if isinstance(values, str | Path):
        raise FewlabelError(f"Got a path, not a list of {field}s. For more images, use unlabeled=.")
    cells = np.asarray(values, dtype=object)
    if cells.shape not in ((len(entries),), (len(entries), 1)):
        raise FewlabelError(
            f"There are {len(entries):,} images, but the {field}s have shape {cells.shape}. "
            f"Give one {field} for each image."
        )
    changes: list[dict[str, Any]] = [{field: label_of(cell)} for cell in cells.ravel()]
    return [replace(entry, **change) for entry, change in zip(entries, changes, strict=True)]


def read_array_file(path: Path, *, labeled: bool) -> list[Entry]:
    """A .npy file of images, or a .npz file with `images` and, if wanted, `labels` and `groups`."""
    needed = ["images", "labels"] if labeled else ["images"]
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            content = {"images": content}
        else:
            check_unpacked_size(path, zipped_size(path), "Save the images as a .npy file.")
        arrays = {key: content[key] for key in (*needed, *["groups"] * labeled) if key in content}
    except FewlabelError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise FewlabelError(
            f"{path} is damaged, or holds Python objects. Save text with .astype(str)."
        ) from error
    if not set(needed) <= set(arrays):
        raise FewlabelError(
            f"{path} holds {', '.join(content)}, but needs the arrays {' and '.join(needed)}. "
            f"Write it with numpy.savez(file, {', '.join(f'{key}=...' for key in needed)})."
        )
    entries = images_of(np.asarray(arrays["images"]), str(path))
    if "groups" in arrays:
        entries = with_values(entries, "group", arrays["groups"])
    return with_values(entries, "label", arrays["labels"]) if labeled else entries


def label_of(value: Any) -> Label | None:
    """A plain label. None, NaN, pandas' NA and empty text mean that there is none."""
    if hasattr(value, "item") and np.asarray(value).size == 1:
        value = value.item()
    if (
        value is None
        or type(value).__name__ == "NAType"
        or (isinstance(value, float) and np.isnan(value))
    ):
        return None
    if not isinstance(value, Label):
        raise FewlabelError(f"A label or group is text or a number, not {value!r}.")
    return None if value == "" else value
