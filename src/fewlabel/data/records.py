"""From the rows of any kind of table to images with labels."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

from fewlabel.config import Reading
from fewlabel.data.arrays import image_source, label_of
from fewlabel.data.images import Entry, Label, class_name, spelled_two_ways
from fewlabel.data.listing import ARCHIVE_SUFFIXES
from fewlabel.data.splits import split_name
from fewlabel.errors import FewlabelError, format_list

# Headers, without capitals, spaces or punctuation. fewlabel's own comes first, and wins.
_HEADERS = {
    "path": (
        *("path", "file", "filename", "filepath", "fname", "image", "img"),
        *("imagepath", "imagefile", "imagename", "imagefilename", "imgpath"),
    ),
    "label": ("label", "labels", "class", "classname", "category", "target"),
    "group": tuple(
        name + ending
        for name in ("group", "patient", "subject", "slide", "batch")
        for ending in ("", "id")
    ),
}
_SPLIT_HEADERS = ("split", "set", "subset")
_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")


def candidates(header: Sequence[str], role: str, reading: Reading) -> list[int]:
    """The columns that could be meant as the `role`: path, label or group."""
    chosen = getattr(reading, f"{role}_column")
    keys, wanted = [_key(cell) for cell in header], (_key(chosen),) if chosen else _HEADERS[role]
    if chosen in header:
        return [header.index(chosen)]
    if wanted[0] in keys:
        wanted = wanted[:1]
    return [column for name in wanted for column, key in enumerate(keys) if key == name]


@dataclass(frozen=True)
class Records:
    """`rows` are by the numbers that the user sees, and relative paths start from `folder`.

    An image's cell holds a path, or the image itself. Messages call the table `name`.
    """

    name: str
    folder: Path
    header: Sequence[str]
    rows: Mapping[int, Sequence[Any]]

    def entries(self, reading: Reading, *, labeled: bool) -> list[Entry]:
        """The images. Their labels and groups are read only if `labeled`."""
        alone = len(self.header) == 1 and not reading.path_column
        path_column = 0 if alone else self._column("path", reading)
        label_column = group_column = None
        if labeled:
            label_column = self._column("label", reading)
            # Of several, the first is the widest, as a patient is beside a slide.
            groups = [c for c in candidates(self.header, "group", reading) if c != label_column]
            group_column = self._column("group", reading) if reading.group_column else None
            group_column = next(iter(groups), group_column)

        splits = (c for c, name in enumerate(self.header) if _key(name) in _SPLIT_HEADERS)
        split_column = next((c for c in splits if c != label_column), None)

        entries: dict[int, Entry] = {}
        for number, row in self.rows.items():
            label, group = (_value(row, column) for column in (label_column, group_column))
            about = (label, group, split_name(str(_value(row, split_column) or "")))
            image = row[path_column]
            if isinstance(image, Mapping):  # as the Hugging Face hub stores an image
                image = image.get("bytes") or image.get("path")
            if _is_blank(image):
                if label is not None:
                    raise FewlabelError(
                        f"{self.name}, row {number}: the label {label!r} has no path."
                    )
            elif isinstance(image, str | os.PathLike | int):
                path = str(_file_named(self.folder, str(image)))
                entries[number] = Entry(path, path, *about)
            else:
                entries[number] = Entry(image_source(image), f"{self.name}[{number}]", *about)
        if not entries:
            raise FewlabelError(f"{self.name} lists no images below its header.")
        self._check_files(entries)
        self._check_labels(entries)
        return list(entries.values())

    def _column(self, role: str, reading: Reading) -> int:
        columns = candidates(self.header, role, reading)
        if len(columns) == 1:
            return columns[0]
        if columns:
            problem = (
                f"{' and '.join(repr(self.header[c]) for c in columns)} could each be the {role}"
            )
        else:
            wanted = getattr(reading, f"{role}_column")
            problem = f"none of the columns ({format_list(self.header, most=10)}) is "
            problem += repr(wanted) if wanted else f"the {role}"
        raise FewlabelError(
            f"{self.name}: {problem}. Pick one with --{role}-column NAME "
            f"(in Python, {role}_column=)."
        )

    def _check_files(self, entries: dict[int, Entry]) -> None:
        missing = [
            f"row {number} ({entry.name!r})"
            for number, entry in entries.items()
            if isinstance(entry.source, str) and not holding_file(entry.name)
        ]
        if missing:
            raise FewlabelError(
                f"{self.name} lists files that do not exist: {format_list(missing)}. "
                f"Paths are absolute, or relative to {self.folder.absolute()}."
            )

    def _check_labels(self, entries: dict[int, Entry]) -> None:
        first_rows: dict[Label, int] = {}
        labels_of: dict[str, dict[Label, int]] = defaultdict(dict)
        for number, entry in entries.items():
            if "\n" in str(entry.label):
                raise FewlabelError(
                    f"{self.name}, row {number}: the label has a line break, or an open quote."
                )
            if entry.label in _SPREADSHEET_ERRORS:
                raise FewlabelError(
                    f"{self.name}, row {number}: the label is the formula error {entry.label}. "
                    "Give a class, or leave it empty."
                )
            if entry.label is not None:
                first_rows.setdefault(entry.label, number)
                labels_of[os.path.normpath(entry.name)].setdefault(entry.label, number)

        def listed(labels: Iterable[Label], rows: dict[Label, int]) -> str:
            return " and ".join(f"{label!r} (row {rows[label]})" for label in labels)

        for name, rows in labels_of.items():
            if len(rows) > 1:
                raise FewlabelError(
                    f"{self.name} gives {name} the labels {listed(rows, rows)}. Keep one."
                )
        for group in spelled_two_ways(label for label in first_rows if isinstance(label, str)):
            raise FewlabelError(
                f"{self.name}: {listed(group, first_rows)} differ in spelling alone. "
                "Spell them alike if they are one class, or else rename one."
            )


def holding_file(name: str) -> str | None:
    """The file that an image's name leads to: itself, or that of `a.npy[3]` or `a.zip/3.png`."""
    is_file = os.path.isfile  # Path.is_file raises on overlong names
    if is_file(name):
        return name
    archives = [str(up) for up in Path(name).parents if up.name.lower().endswith(ARCHIVE_SUFFIXES)]
    return next(filter(is_file, [re.sub(r"\[\d+\]$", "", name), *archives]), None)


def _key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).casefold()


def _value(row: Sequence[Any], column: int | None) -> Label | None:
    cell = None if column is None else row[column]
    return label_of(class_name(cell) if isinstance(cell, str) else cell)


def _is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell)


def _file_named(folder: Path, name: str) -> Path:
    """A table made on another system may use backslashes, or spell accents as separate letters."""
    name = name.replace("\\", "/")
    spellings = (
        [] if name.isascii() else [name, *(normalize(form, name) for form in ("NFC", "NFD"))]
    )
    return next(filter(os.path.exists, (folder / each for each in spellings)), folder / name)
