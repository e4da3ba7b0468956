"""Turn whatever the user passes as images into one list."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fewlabel.config import DEFAULT_READING, Reading
from fewlabel.data.arrays import ARRAY_SUFFIXES, images_of, read_array_file, with_values
from fewlabel.data.folders import classes_in, images_in, shards_in
from fewlabel.data.frames import example, read_dataset, read_frame, read_parquet
from fewlabel.data.images import Entry, Source
from fewlabel.data.listing import ARCHIVE_SUFFIXES, IMAGE_SUFFIXES, list_files
from fewlabel.data.records import holding_file
from fewlabel.data.splits import TEST, VALIDATION, Purpose, for_scoring
from fewlabel.data.tables import TABLE_SUFFIXES, read_table
from fewlabel.errors import FewlabelError, format_count, format_list
from fewlabel.progress import QUIET, Reporter

# A path (image, folder, archive, table, array file), an array, a PIL image, a list of these,
# a pandas table or a PyTorch dataset.
Images = Any


def find_images(
    images: Images,
    reporter: Reporter,
    purpose: Purpose | None = None,
    reading: Reading = DEFAULT_READING,
) -> list[Entry]:
    """The images, without labels."""
    return _Search(reporter, purpose, reading, labeled=False).find(images)


def find_labeled(
    images: Images,
    labels: Any,
    purpose: Purpose,
    reporter: Reporter,
    reading: Reading = DEFAULT_READING,
) -> list[Entry]:
    """The images with `labels`, or if that is None, with those of their folders or tables."""
    if labels is not None:
        return with_values(find_images(images, reporter, None, reading), "label", labels)
    return _Search(reporter, purpose, reading, labeled=True).find(images)


def find_training_data(
    images: Images,
    labels: Any,
    unlabeled: Images,
    reporter: Reporter,
    reading: Reading = DEFAULT_READING,
    groups: Any = None,
) -> list[Entry]:
    """The labeled images, and then the `unlabeled` ones, if that is not None."""
    entries = find_labeled(images, labels, "train", reporter, reading)
    if groups is not None:
        entries = with_values(entries, "group", groups)
    if unlabeled is not None:
        entries += find_images(unlabeled, reporter, "train", reading)
    return entries


def drop_repeats(entries: list[Entry]) -> list[Entry]:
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
        return entry.name, entry.source
    try:
        status = os.stat(entry.source) if isinstance(entry.source, str) else None
    except OSError:
        return entry  # the decoder names the fault
    # Some network and removable drives number every file 0.
    return (status.st_dev, status.st_ino or entry.name) if status else entry


@dataclass(frozen=True)
class _Search:
    reporter: Reporter
    purpose: Purpose | None
    reading: Reading
    labeled: bool

    def find(self, images: Images) -> list[Entry]:
        if isinstance(images, str | os.PathLike | Image.Image):
            images = [images]
        if hasattr(images, "notna") and hasattr(images, "columns"):
            entries = read_frame(images, self.reading, labeled=self.labeled)
        elif hasattr(images, "__array__") and np.asarray(images).dtype.kind not in "OU":
            entries = images_of(np.asarray(images))
        elif _is_dataset(images):
            entries = read_dataset(images, self.reading, labeled=self.labeled)
        elif hasattr(images, "__iter__") and not isinstance(images, Mapping | bytes):
            entries = []
            for index, item in enumerate(images):
                if isinstance(item, str | os.PathLike):
                    entries += self._at(Path(item).expanduser())
                else:
                    entries.append(example(item, index, self.reading, labeled=self.labeled))
        else:
            raise FewlabelError(
                "Images are paths, arrays, PIL images, a pandas table or a PyTorch dataset, "
                f"not {type(images).__name__}."
            )
        if not entries:
            raise FewlabelError("No images were given: the list or array is empty.")
        return self._for_the_purpose(entries)

    def _for_the_purpose(self, entries: list[Entry]) -> list[Entry]:
        """Heed a table's column of splits."""
        if self.purpose == "test":
            return for_scoring(entries, lambda entry, names: entry.split in names) or entries
        held_out = TEST + VALIDATION if self.purpose else ()
        kept = [entry for entry in entries if entry.split not in held_out]
        if len(kept) < len(entries):
            self.reporter.warn(
                f"Left out {format_count(len(entries) - len(kept), 'row')} whose split is test or "
                "validation: those are never trained on."
            )
        return kept

    def _at(self, path: Path) -> list[Entry]:
        suffix = path.suffix.lower()
        if not path.exists():
            raise FewlabelError(f"No such file or folder: {path}. Check the path.")
        if path.is_dir() or path.name.lower().endswith(ARCHIVE_SUFFIXES):
            return self._inside(path)
        if suffix in TABLE_SUFFIXES:
            return self._unpacked(read_table(path, self.reading, labeled=self.labeled))
        if suffix == ".parquet":
            return read_parquet(path, self.reading, labeled=self.labeled)
        if suffix in ARRAY_SUFFIXES:
            return read_array_file(path, labeled=self.labeled)
        if suffix in IMAGE_SUFFIXES:
            return [Entry(str(path), str(path))]
        raise FewlabelError(
            f"{path} is not an image, a folder, an archive (zip, tar), a table (csv, tsv, xlsx, "
            "parquet) or an array file (npy, npz). Save it as one of these."
        )

    def _unpacked(self, entries: list[Entry]) -> list[Entry]:
        """Fetch the images that a table lists inside archives, array files and Parquet files."""
        holders = {entry: holding_file(entry.name) for entry in entries}
        held: dict[str, Source] = {}
        for holder in {file for entry, file in holders.items() if file and file != entry.name}:
            if not holder.lower().endswith(TABLE_SUFFIXES):
                held |= {entry.name: entry.source for entry in find_images(holder, QUIET)}
        return [replace(e, source=held[e.name]) if e.name in held else e for e in entries]

    def _inside(self, root: Path) -> list[Entry]:
        listing = list_files(root)
        others = format_list("/".join(parts) for parts in listing.others)
        if not listing.images:
            if shards := shards_in(listing, self.purpose, self.reporter):
                return [entry for shard in shards for entry in self._at(shard)]
            raise FewlabelError(
                f"No images in {root}{f', only {others}' if others else ''}. Looked at every depth "
                f"for files that end in {', '.join(IMAGE_SUFFIXES)}."
            )
        if others:
            count = format_count(len(listing.others), "file")
            self.reporter.say(f"Left out {count} in {root} with no image's ending: {others}.")
        if self.labeled and self.purpose:
            return classes_in(listing, self.purpose, self.reporter)
        return images_in(listing, self.purpose, self.reporter)


def _is_dataset(images: Images) -> bool:
    """Whether it is taken by index, as PyTorch's are unless they can iterate themselves."""
    if isinstance(images, Sequence | Mapping) or hasattr(images, "__array__"):
        return False
    streams = any(kind.__name__ == "IterableDataset" for kind in type(images).__mro__)
    return hasattr(images, "__getitem__") and hasattr(images, "__len__") and not streams
