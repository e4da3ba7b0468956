"""Use the label tables that lie in a folder or an archive, such as `metadata.csv`."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fewlabel.config import Reading
from fewlabel.data.columns import Columns, find_columns
from fewlabel.data.folders import TOP_FOLDERS_AS_CLASSES
from fewlabel.data.images import Entry, spelling_key
from fewlabel.data.listing import IMAGE_SUFFIXES, TABLE_SUFFIXES, Listing
from fewlabel.data.matching import Matcher, is_image_name
from fewlabel.data.records import Records
from fewlabel.data.splits import Parts, Split, parse_split
from fewlabel.data.tables import load_table
from fewlabel.errors import FewlabelError

# A fault in a table of such a name stops the command. Any other file may just be a note.
_USUAL_NAME = re.compile(r"metadata|(.*[\W_])?(labels|annotations)|_classes", re.IGNORECASE)
_ROWS_SAMPLED = 20
_LEAST_AGREEMENT = 0.8


@dataclass(frozen=True)
class FolderTable:
    """A table, and the images that it lists."""

    path: Path
    columns: Columns
    entries: list[Entry]

    @property
    def has_labels(self) -> bool:
        return any(entry.label is not None for entry in self.entries)


def read_folder_tables(listing: Listing, reading: Reading, *, labeled: bool) -> list[FolderTable]:
    """Read each table that lists images of this folder, except tables of predictions."""
    tables = []
    for parts in _find_table_files(listing):
        path = listing.root.joinpath(*parts)
        matcher = Matcher(path.parent, listing, channel_pattern=reading.channel_pattern)
        is_meant = labeled and _USUAL_NAME.fullmatch(path.stem)
        try:
            records = load_table(path, reading, listing.contents.get(parts))
            columns = records.make_columns(reading)
            names = [str(cell) for cell in columns.cells[columns.pick_path()] if cell]
        except FewlabelError:
            if is_meant and _mentions_images(listing.contents.get(parts) or path.read_bytes()):
                raise
            continue
        if {"confidence", "error"} <= {*records.header} or _lists_classes(names, listing):
            continue
        sample = names[:: len(names) // _ROWS_SAMPLED + 1]
        if is_meant or any(map(matcher.find, sample)):
            tables.append(_read(path, records, columns, matcher, labeled=labeled))
    return [table for table in tables if table.entries]


def apply_tables(entries: Sequence[Entry], tables: Sequence[FolderTable]) -> list[Entry]:
    """Give a folder's `entries` the labels, groups and splits that its tables have for them.

    The entries come with their folders' names as labels. Those stay only if the tables agree that
    the folders are classes.
    """
    by_name = {normalise_path(entry.name): entry for entry in entries}
    rows = [(table, row, normalise_path(row.name)) for table in tables for row in table.entries]
    said = [(row.label, by_name[key].label) for _, row, key in rows if key in by_name]
    if any(table.has_labels for table in tables) and not _folders_are_classes(said, entries):
        for entry in entries:
            entry.label = None
    labeled_by: dict[str, Path] = {}
    for table, row, key in rows:
        entry = by_name.setdefault(key, row)
        if row.label is not None:
            first = labeled_by.setdefault(key, table.path)
            if first != table.path and spelling_key(entry.label) != spelling_key(row.label):
                raise FewlabelError(
                    f"{first} labels {entry.name} {entry.label!r}, and {table.path} labels it "
                    f"{row.label!r}. Give the path of the table that you mean."
                )
            entry.label = row.label
        entry.group = entry.group if row.group is None else row.group
        if row.split and (not entry.split or entry.split.kind == "train"):
            entry.split = row.split
    return [*by_name.values()]


def check_unused_tables(entries: Sequence[Entry], tables: Sequence[FolderTable]) -> None:
    """Stop if a table may hold the labels under a header that fewlabel does not know."""
    if any(table.has_labels for table in tables):
        return
    classes = {spelling_key(entry.label) for entry in entries if entry.label is not None}
    for table in tables:
        columns = table.columns
        taken = [columns.pick_path(), *find_columns(columns.header, "group", columns.reading)]
        taken += columns.read_splits(taken)
        values = [
            {spelling_key(cell) for cell in cells if cell not in (None, "")}
            for column, cells in enumerate(columns.cells)
            if column not in taken
        ]
        could_be = [each for each in values if 1 < len(each) <= len(table.entries) / 2]
        is_meant = len(classes) < 2 or _USUAL_NAME.fullmatch(table.path.stem)
        if could_be and is_meant and not any(each <= classes for each in could_be):
            try:
                columns.pick_label()
            except FewlabelError as error:
                other_way = f" If the folders are the classes, add {TOP_FOLDERS_AS_CLASSES}."
                raise FewlabelError(f"{error}{other_way * (len(classes) > 1)}") from error


def _find_table_files(listing: Listing) -> Iterator[Parts]:
    files = [parts for parts in listing.others if parts[-1].lower().endswith(TABLE_SUFFIXES)]
    stems = {parts[-1].rpartition(".")[0] for parts in listing.images} if files else set()
    for parts in files:
        stem = parts[-1].rpartition(".")[0]
        # A file with an image's name describes that image, and a sample submission is made up.
        if stem not in stems and "submission" not in stem.lower():
            yield parts


def _mentions_images(content: bytes) -> bool:
    text = content.lower().replace(b"\0", b"")  # UTF-16 too
    return any(suffix.encode() in text for suffix in IMAGE_SUFFIXES)


def _lists_classes(names: Sequence[str], listing: Listing) -> bool:
    """Tell whether a table has a row for each class folder, and not for each image."""
    if any(map(is_image_name, names)) or 2 * len(names) > len(listing.images):
        return False
    return len(names) <= len({parts[:-1] for parts in listing.images})


def _read(
    path: Path, records: Records, columns: Columns, matcher: Matcher, *, labeled: bool
) -> FolderTable:
    reading, path_column = columns.reading, columns.pick_path()
    has_labels = find_columns(records.header, "label", reading) or columns.find_one_hot(path_column)
    name = parse_split(path.stem)
    has_more = columns.read_splits([path_column]) or find_columns(records.header, "group", reading)
    if not (labeled or name or has_more):
        return FolderTable(path, columns, [])
    entries = records.make_entries(reading, labeled=labeled and bool(has_labels), matcher=matcher)
    # `train.csv` and `test_labels.csv` name their splits. `train_test_split.csv` does not.
    if name and not parse_split(name.rest):
        split = Split(name.kind, str(path))
        entries = [replace(entry, split=entry.split or split) for entry in entries]
    return FolderTable(path, columns, entries)


def _folders_are_classes(said: Sequence[tuple[object, object]], entries: Sequence[Entry]) -> bool:
    """Tell from pairs of a table's label and a folder's name whether the two name the same."""
    pairs = [(str(ours), theirs) for ours, theirs in said if None not in (ours, theirs)]
    if pairs:
        return sum(ours == theirs for ours, theirs in pairs) >= _LEAST_AGREEMENT * len(pairs)
    return not {str(ours) for ours, _ in said}.isdisjoint(entry.label for entry in entries)


def normalise_path(name: str) -> str:
    """Spell a path in the one way by which two mentions of it can be compared."""
    return os.path.normcase(os.path.abspath(name))  # noqa: PTH100 (links keep their names)
