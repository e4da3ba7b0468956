"""Turn whatever the user passes as images into one list."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fewlabel.data.arrays import ARRAY_SUFFIXES, images_of, narrowed, read_array_file, with_labels
from fewlabel.data.folders import Purpose, classes_in, images_in
from fewlabel.data.images import Entry
from fewlabel.data.listing import ARCHIVE_SUFFIXES, IMAGE_SUFFIXES
from fewlabel.data.tables import TABLE_SUFFIXES, read_table
from fewlabel.errors import FewlabelError
from fewlabel.progress import Reporter

# A path (image, folder, archive, table, array file), an array, a PIL image, or a list of these.
Images = Any


def find_images(images: Images, reporter: Reporter, purpose: Purpose | None = None) -> list[Entry]:
    """The images, without labels."""
    return _find(images, reporter, purpose, labeled=False)


def find_labeled(images: Images, labels: Any, purpose: Purpose, reporter: Reporter) -> list[Entry]:
    """The images with `labels`, or if that is None, with those of their folders or tables."""
    if labels is not None:
        return with_labels(find_images(images, reporter), labels)
    return _find(images, reporter, purpose, labeled=True)


def find_training_data(
    images: Images, labels: Any, unlabeled: Images, reporter: Reporter
) -> list[Entry]:
    """The labeled images, and then the `unlabeled` ones, if that is not None."""
    entries = find_labeled(images, labels, "train", reporter)
    return entries if unlabeled is None else entries + find_images(unlabeled, reporter, "train")


def without_repeats(entries: list[Entry]) -> list[Entry]:
    """Keep each file once, with its label if any mention of it has one."""
    kept: dict[object, Entry] = {}
    for entry in entries:
        key = _identity(entry)
        earlier = kept.setdefault(key, entry)
        if earlier.label is None:
            kept[key] = entry
        elif entry.label not in (None, earlier.label):
            raise FewlabelError(
                f"{entry.name} has two labels, {earlier.label!r} and {entry.label!r}. Keep one."
            )
    return list(kept.values())


def _identity(entry: Entry) -> object:
    if isinstance(entry.source, bytes):
        return entry.name
    try:
        status = entry.source.stat() if isinstance(entry.source, Path) else None
    except OSError:
        return entry  # the decoder names the fault
    # Some network and removable drives number every file 0.
    return (status.st_dev, status.st_ino or entry.name) if status else entry


def _find(
    images: Images, reporter: Reporter, purpose: Purpose | None, *, labeled: bool
) -> list[Entry]:
    if isinstance(images, str | os.PathLike | Image.Image):
        images = [images]
    if hasattr(images, "columns"):
        if len(images.columns) != 1:
            raise FewlabelError(
                "Of a data frame, give the column of paths as X, and the labels as y."
            )
        images = np.asarray(images)[:, 0]
    if hasattr(images, "__array__") and np.asarray(images).dtype.kind not in "OU":
        entries = images_of(np.asarray(images))
    elif hasattr(images, "__iter__"):
        entries = []
        for index, item in enumerate(images):
            if isinstance(item, str | os.PathLike):
                entries += _find_at(Path(item).expanduser(), reporter, purpose, labeled=labeled)
            else:
                source = item if isinstance(item, Image.Image) else narrowed(np.asarray(item))
                entries.append(Entry(source, f"images[{index}]"))
    else:
        raise FewlabelError(f"Images are paths, arrays or PIL images, not {type(images).__name__}.")
    if not entries:
        raise FewlabelError("No images were given: the list or array is empty.")
    return entries


def _find_at(
    path: Path, reporter: Reporter, purpose: Purpose | None, *, labeled: bool
) -> list[Entry]:
    suffix = path.suffix.lower()
    if not path.exists():
        raise FewlabelError(f"No such file or folder: {path}. Check the path.")
    if path.is_dir() or path.name.lower().endswith(ARCHIVE_SUFFIXES):
        if labeled and purpose:
            return classes_in(path, purpose, reporter)
        return images_in(path, purpose, reporter)
    if suffix in TABLE_SUFFIXES:
        return read_table(path, labeled=labeled)
    if suffix in ARRAY_SUFFIXES:
        return read_array_file(path, labeled=labeled)
    if suffix in IMAGE_SUFFIXES:
        return [Entry(path, str(path))]
    raise FewlabelError(
        f"{path} is not an image, a folder, an archive (zip, tar), a table (csv, tsv, xlsx) or an "
        "array file (npy, npz). Save it as one of these."
    )
