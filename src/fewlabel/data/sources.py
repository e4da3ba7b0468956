"""Turn whatever the user passes as images into one list of entries."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fewlabel.config import DEFAULT_READING, ModelReading, Reading
from fewlabel.data.arrays import ARRAY_SUFFIXES, read_array_file, split_array
from fewlabel.data.channels import join_channels, refuse_loose_channels
from fewlabel.data.copies import drop_repeats
from fewlabel.data.folder_tables import apply_tables, check_unused_tables, read_folder_tables
from fewlabel.data.folders import Layout, report_other_files
from fewlabel.data.frames import (
    read_dataset,
    read_dicts,
    read_frame,
    read_item,
    read_parquet,
    read_shards,
)
from fewlabel.data.holdout import is_held_out, select_for_scoring, select_for_training
from fewlabel.data.images import Entry, Source, normalise_name
from fewlabel.data.labels import (
    assign_from_names,
    assign_values,
    clear_missing_labels,
    count_values,
    unify_labels,
)
from fewlabel.data.listing import (
    ARCHIVE_SUFFIXES,
    IMAGE_SUFFIXES,
    TABLE_SUFFIXES,
    list_files,
)
from fewlabel.data.masks import drop_masks
from fewlabel.data.matching import Speller, find_holding_file
from fewlabel.data.splits import Purpose, Split, means_unlabeled
from fewlabel.data.tables import read_table
from fewlabel.errors import FewlabelError, format_list
from fewlabel.progress import SILENT, Reporter

__all__ = [
    "Images",
    "drop_repeats",
    "find_candidates",
    "find_images",
    "find_labeled",
    "find_training_data",
]

# A path (image, folder, archive, table, array file), an array, a PIL image, a list of these,
# a pandas table or a PyTorch dataset.
Images = Any


def find_images(
    images: Images,
    reporter: Reporter,
    purpose: Purpose | None = None,
    reading: Reading = DEFAULT_READING,
) -> list[Entry]:
    """Find the images, without labels. With no `purpose`, those of every split."""
    entries = _Search(reporter, reading, labeled=False, splits=bool(purpose)).find(images)
    return _select(entries, purpose, reporter) if purpose else entries


def find_labeled(
    images: Images,
    labels: Any,
    purpose: Purpose,
    reporter: Reporter,
    reading: Reading = DEFAULT_READING,
) -> list[Entry]:
    """Find the images with `labels`, or if that is None, with those of their folders or tables."""
    return _select(find_all_labeled(images, labels, reporter, reading), purpose, reporter)


def find_all_labeled(
    images: Images, labels: Any, reporter: Reporter, reading: Reading = DEFAULT_READING
) -> list[Entry]:
    """Find the images as `find_labeled` does, but those of every split."""
    search = _Search(reporter, reading, labeled=labels is None, count=count_values(labels))
    entries = search.find(images)
    if labels is not None:
        assign_values(entries, "label", labels)
        clear_missing_labels(entries, reporter)
    return entries


def find_training_data(
    images: Images,
    labels: Any,
    unlabeled: Images,
    reporter: Reporter,
    reading: Reading = DEFAULT_READING,
    groups: Any = None,
) -> list[Entry]:
    """Find the labeled images, and then the `unlabeled` ones, without any that either holds out."""
    entries = find_all_labeled(images, labels, reporter, reading)
    if groups is not None:
        training = [entry for entry in entries if not is_held_out(entry)]
        assign_values(
            training if count_values(groups) == len(training) else entries, "group", groups
        )
    extra = [] if unlabeled is None else _Search(reporter, reading, labeled=False).find(unlabeled)
    entries, extra = select_for_training(entries, extra, reporter)
    return entries + extra


def find_candidates(
    images: Images, labeled: Images, reporter: Reporter, reading: Reading = DEFAULT_READING
) -> tuple[dict[Entry, int], list[Entry]]:
    """Find the images that may be labeled next, each with its place, and the `labeled` ones."""
    entries = _Search(reporter, reading, labeled=False).find(images)
    known = [] if labeled is None else find_all_labeled(labeled, None, reporter, reading)
    places = {entry: place for place, entry in enumerate(entries)}
    entries, known = select_for_training(entries, known, reporter)
    return {entry: places[entry] for entry in entries}, known


def _select(entries: list[Entry], purpose: Purpose, reporter: Reporter) -> list[Entry]:
    if purpose == "train":
        return select_for_training(entries, [], reporter)[0]
    return select_for_scoring(entries, reporter)


@dataclass(frozen=True)
class _Search:
    """Finds the images of all splits, and marks each one's split.

    A folder's tables are read only if labels or `splits` matter. `count` is the number of labels
    that were given apart from the images.
    """

    reporter: Reporter
    reading: Reading
    labeled: bool
    splits: bool = True
    count: int | None = None

    def find(self, images: Images) -> list[Entry]:
        if isinstance(images, str | os.PathLike | Image.Image):
            images = [images]
        if hasattr(images, "notna") and hasattr(images, "columns"):
            entries = self._finish(
                self._unpack(read_frame(images, self.reading, labeled=self.labeled))
            )
        elif hasattr(images, "__array__") and np.asarray(images).dtype.kind not in "OU":
            entries = split_array(np.asarray(images), count=self.count, bands=self._bands)
        elif _is_dataset(images):
            entries = self._finish(read_dataset(images, self.reading, labeled=self.labeled))
        elif hasattr(images, "__iter__") and not isinstance(images, Mapping | bytes):
            entries = self._read_list([*images])
        else:
            raise FewlabelError(
                "Images are paths, arrays, PIL images, a pandas table or a PyTorch dataset, "
                f"not {type(images).__name__}."
            )
        if not entries:
            raise FewlabelError("No images were given: the list or array is empty.")
        pattern = self.reading.channel_pattern
        if pattern is None and self.count != len(entries):
            refuse_loose_channels(entries)
        elif pattern not in (None, "none"):
            entries = join_channels(entries, pattern, self.reading.stack, self.reporter)
        if self.labeled:
            unify_labels(entries)
        return entries

    @property
    def _bands(self) -> int | None:
        return self.reading.bands if isinstance(self.reading, ModelReading) else None

    def _read_list(self, items: list[Any]) -> list[Entry]:
        if items and all(isinstance(item, Mapping) for item in items):
            return self._finish(read_dicts(items, self.reading, labeled=self.labeled))
        entries, single, speller = [], [], Speller()
        for index, item in enumerate(items):
            if not isinstance(item, str | os.PathLike):
                single.append(read_item(item, index, self.reading, labeled=self.labeled))
                entries.append(single[-1])
                continue
            path = speller.respell(Path(item).expanduser())
            if not path.exists():
                raise FewlabelError(f"No such file or folder: {path}. Check the path.")
            if path.is_dir() or path.name.lower().endswith(ARCHIVE_SUFFIXES):
                entries += self._read_folder(path)
            elif path.suffix.lower() in IMAGE_SUFFIXES:
                single.append(Entry(str(path), str(path)))
                entries.append(single[-1])
            else:
                entries += self._finish(self._read_file(path), path.parent)
        self._finish(single)
        return entries

    def _read_file(self, path: Path) -> list[Entry]:
        suffix = path.suffix.lower()
        if suffix in TABLE_SUFFIXES:
            return self._unpack(read_table(path, self.reading, labeled=self.labeled))
        if suffix == ".parquet":
            return self._unpack(read_parquet(path, self.reading, labeled=self.labeled))
        if suffix in ARRAY_SUFFIXES:
            return read_array_file(path, labeled=self.labeled, count=self.count, bands=self._bands)
        raise FewlabelError(
            f"{path} is not an image, a folder, an archive (zip, tar), a table (csv, tsv, txt, "
            "xlsx, jsonl, parquet) or an array file (npy, npz). Save it as one of these."
        )

    def _unpack(self, entries: list[Entry]) -> list[Entry]:
        """Fetch the images that a table lists inside archives, array files and Parquet files."""
        holders = {e: find_holding_file(e.name) for e in entries if isinstance(e.source, str)}
        held: dict[str, Source] = {}
        reading = replace(self.reading, channel_pattern="none", path_column=None)
        for holder in {file for entry, file in holders.items() if file and file != entry.name}:
            if not holder.lower().endswith(TABLE_SUFFIXES):
                inside = find_images(holder, SILENT, None, reading)
                held |= {normalise_name(entry.name): entry.source for entry in inside}
        for entry in holders if held else ():
            entry.source = held.get(normalise_name(entry.name), entry.source)
        return entries

    def _read_folder(self, root: Path) -> list[Entry]:
        listing = drop_masks(list_files(root), self.reporter)
        if not listing.images and (
            shards := read_shards(listing, self.reading, labeled=self.labeled)
        ):
            return self._finish(shards, root)
        layout = Layout(listing)
        found = layout.make_entries()
        by_folders = self.labeled and not self.reading.label_pattern
        classes = layout.find_classes() if by_folders else {}
        if by_folders:
            for parts, entry in found.items():
                entry.label = classes.get(parts[:-1])
        tables = (
            read_folder_tables(listing, self.reading, labeled=by_folders) if self.splits else []
        )
        report_other_files(listing, {table.path for table in tables}, self.reporter)
        entries = (
            self._unpack(apply_tables([*found.values()], tables)) if tables else [*found.values()]
        )
        if used := [table.path for table in tables if table.has_labels]:
            self.reporter.say(f"Taking the labels from {format_list(used)}.")
        elif by_folders:
            check_unused_tables(entries, tables)
            layout.check_classes(classes)
            layout.report_classes(classes, self.reporter)
            entries = [entry for parts, entry in found.items() if parts[:-1] in classes]
        return self._finish(entries, root, listed=bool(used))

    def _finish(
        self, entries: list[Entry], root: Path = Path(), *, listed: bool = True
    ) -> list[Entry]:
        """Complete one source's entries. `listed` labels are from a table, and not folder names."""
        label_pattern, group_pattern = self.reading.label_pattern, self.reading.group_pattern
        if self.labeled and label_pattern and all(entry.label is None for entry in entries):
            assign_from_names(entries, "label", label_pattern, root, self.reporter)
            for entry in entries:
                entry.label = None if means_unlabeled(str(entry.label)) else entry.label
        elif self.labeled and listed:
            clear_missing_labels(entries, self.reporter)
        if self.splits and group_pattern:
            assign_from_names(entries, "group", group_pattern, root, self.reporter)
        # Beside a held-out split, the images of no split are the training split.
        if any(is_held_out(e) and (e.label is not None or not self.labeled) for e in entries):
            rest = Split("train", "")
            for entry in entries:
                if entry.split is None and (entry.label is not None or not self.labeled):
                    entry.split = rest
        return entries


def _is_dataset(images: Images) -> bool:
    """Tell whether it is taken by index, as PyTorch's are unless they can iterate themselves."""
    if isinstance(images, Sequence | Mapping) or hasattr(images, "__array__"):
        return False
    streams = any(kind.__name__ == "IterableDataset" for kind in type(images).__mro__)
    return hasattr(images, "__getitem__") and hasattr(images, "__len__") and not streams
