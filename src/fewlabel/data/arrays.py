"""Take images from arrays and array files."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fewlabel.data.images import Entry, Pixels, Source
from fewlabel.data.labels import assign_values
from fewlabel.data.listing import check_unpacked_size, measure_zip
from fewlabel.data.splits import Split, parse_split_value
from fewlabel.errors import FewlabelError

ARRAY_SUFFIXES = (".npy", ".npz")

_ROLES = {
    "images": "images?|imgs?|x|data",
    "labels": "labels?|targets?|y",
    "groups": "groups?|patients?",
    "splits": "splits?",
}


def split_array(
    array: Pixels, name: str = "images", *, count: int | None = None, bands: int | None = None
) -> list[Entry]:
    """Split an array into its images.

    One of three axes may be one image with bands, or several grey ones. That is told by the
    `count` of its labels, or by the `bands` of the model that it is for.
    """
    if array.ndim not in (3, 4) or array.dtype.kind not in "buif":
        raise FewlabelError(
            f"{name} is an array of {array.dtype} with shape {array.shape}. Images need numbers, "
            "in the shape (images, height, width) or (images, height, width, bands)."
        )
    if array.ndim == 3 and _is_one_image(array.shape, name, count, bands):
        array = array[None]
    return [Entry(image, f"{name}[{index}]") for index, image in enumerate(narrow_integers(array))]


def narrow_integers(array: Pixels) -> Pixels:
    """Make int64 values from 0 to 255 into 8 bits: that type says nothing of an image's depth."""
    fits = array.dtype == np.int64 and array.size and array.min() >= 0 and array.max() <= 255
    return array.astype(np.uint8) if fits else array


def make_source(image: Any) -> Source:
    """Convert an image that the user holds in memory to a form that the decoder takes."""
    if isinstance(image, Image.Image | bytes):
        return image
    try:
        return narrow_integers(np.asarray(image))
    except ValueError as error:
        raise FewlabelError(f"A {type(image).__name__} of uneven parts is not an image.") from error


def read_array_file(
    path: Path, *, labeled: bool, count: int | None = None, bands: int | None = None
) -> list[Entry]:
    """Read a .npy file of images, or a .npz file of `images` and `labels`, whole or in splits."""
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            names, parts = ["images"], {"": {"images": content}}
        else:
            with content:  # Windows cannot move a file that is open
                check_unpacked_size(path, measure_zip(path), "Save the images as a .npy file.")
                names = [*content]
                parts = {
                    part: {r: content[key] for r, key in keys.items() if labeled or r != "labels"}
                    for part, keys in _group_keys(names).items()
                }
    except FewlabelError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise FewlabelError(
            f"{path} is damaged, or holds Python objects. Save text with .astype(str)."
        ) from error
    needed = ["images", "labels"] if labeled else ["images"]
    if not any(set(needed) <= set(arrays) for arrays in parts.values()):
        raise FewlabelError(
            f"{path} holds {', '.join(names)}, but needs the arrays {' and '.join(needed)}. "
            f"Write it with numpy.savez(file, {', '.join(f'{key}=...' for key in needed)})."
        )
    entries = []
    for part, arrays in parts.items():
        entries += _read_part(path, part, arrays, count, bands)
    for index, entry in enumerate(entries):
        entry.name = f"{path}[{index}]"
    return entries


def _is_one_image(shape: tuple[int, ...], name: str, count: int | None, bands: int | None) -> bool:
    first, _, last = shape
    if count in (1, first):
        return count != first
    if last in (1, 3, 4) or (bands != 1 and bands in (first, last)):
        return True
    if first == 3 and bands is None and count is None:
        raise FewlabelError(
            f"{name} has the shape {shape}, so it is one colour image or three grey ones. Give it "
            "as array[None] for one image, or as array[..., None] for three."
        )
    return False


def _group_keys(keys: Iterable[str]) -> dict[str, dict[str, str]]:
    """Sort keys such as `train_images` and `y_test` by their split, and then by their role."""
    parts: dict[str, dict[str, str]] = defaultdict(dict)
    for role, words in _ROLES.items():
        for word in words.split("|"):
            pattern = re.compile(rf"(?:(.+)[-_ ])?{word}|{word}[-_ ](.+)", re.IGNORECASE)
            for found in filter(None, map(pattern.fullmatch, keys)):
                parts[(found[1] or found[2] or "").casefold()].setdefault(role, found[0])
    return {
        part: roles
        for part, roles in parts.items()
        # Beside plain `images`, an array such as `image_ids` holds no images.
        if "images" in roles
        and (not part or "labels" in roles or parse_split_value(part) != "unknown")
    }


def _read_part(
    path: Path, part: str, arrays: Mapping[str, Pixels], count: int | None, bands: int | None
) -> list[Entry]:
    labels = arrays.get("labels")
    if labels is not None and labels.ndim:
        count = len(labels)
    images = np.asarray(arrays["images"])
    entries = split_array(
        images, str(path), count=count or (len(images) if part else None), bands=bands
    )
    if labels is not None:
        assign_values(entries, "label", _undo_one_hot(labels))
    if "groups" in arrays:
        assign_values(entries, "group", arrays["groups"])
    values = arrays["splits"].astype(str).ravel() if "splits" in arrays else [part] * len(entries)
    if len(values) != len(entries):
        raise FewlabelError(f"{path} has {len(entries):,} images, but {len(values):,} splits.")
    for entry, value in zip(entries, values, strict=True):
        if kind := parse_split_value(value):
            entry.split = Split(kind, f"the {value} split of {path}")
    return entries


def _undo_one_hot(labels: Pixels) -> Pixels:
    is_wide = labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "buif"
    is_one_hot = is_wide and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()
    return labels.argmax(axis=1) if is_one_hot else labels
