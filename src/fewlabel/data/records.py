"""Turn the rows of any kind of table into images with labels, groups and splits."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Self

from fewlabel.config import Reading
from fewlabel.data.arrays import make_source
from fewlabel.data.columns import Columns, find_columns, format_cell
from fewlabel.data.images import Entry, Label, find_spelling_clashes, normalise_name
from fewlabel.data.labels import convert_label
from fewlabel.data.matching import Matcher, count_shared_parts
from fewlabel.data.splits import (
    Kind,
    Split,
    find_deciding_folder,
    find_split_folders,
    parse_split,
)
from fewlabel.errors import FewlabelError, format_list

SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")
_ROWS_SAMPLED = 20
_NAME_THE_FOLDER = "Name the images' folder with --image-folder DIR (in Python, image_folder=)."


@dataclass(frozen=True)
class Records:
    """A table, which messages call `name`. `rows` go by the numbers that the user sees.

    An image's cell holds a path, or the image itself. Relative paths start from `folder`, or from
    the current folder if that is None.
    """

    name: str
    folder: Path | None
    header: Sequence[str]
    rows: Mapping[int, Sequence[Any]]

    @classmethod
    def from_dicts(
        cls, name: str, folder: Path | None, rows: Mapping[int, Mapping[Any, Any]]
    ) -> Self:
        """Make a table whose header has every key of any row."""
        keys = [*dict.fromkeys(key for row in rows.values() for key in row)]
        cells = {number: [row.get(key) for key in keys] for number, row in rows.items()}
        return cls(name, folder, [*map(str, keys)], cells)

    def make_columns(self, reading: Reading) -> Columns:
        """Arrange the cells by column."""
        cells = [[row[at] for row in self.rows.values()] for at in range(len(self.header))]
        return Columns(self.name, self.header, cells, reading)

    def make_entries(
        self, reading: Reading, *, labeled: bool, matcher: Matcher | None = None
    ) -> list[Entry]:
        """Make an entry for each row with an image. Labels are read only if `labeled`."""
        columns = self.make_columns(reading)
        path = columns.pick_path()
        one_hot, named = columns.find_one_hot(path), find_columns(self.header, "label", reading)
        labels: list[Label | None] = [None] * len(self.rows)
        if labeled and one_hot:
            labels = self._read_one_hot(columns, one_hot)
        elif labeled and (named or not reading.label_pattern):
            labels = _read_values(columns.cells[columns.pick_label()])
        taken = [path, *one_hot, *named]
        group = columns.pick_group(taken, required=labeled)
        groups = [None] * len(labels) if group is None else _read_values(columns.cells[group])
        if labeled:
            columns.require_split()
        filled = [
            any(row[at] not in (None, "") for at in (*named, *one_hot))
            for row in self.rows.values()
        ]
        splits = self._read_splits(columns, taken, filled)

        entries = self._find_images(
            columns.cells[path], splits, matcher or self.make_matcher(reading)
        )
        others = self._name_other_columns(columns, path)
        for number, label, name, split in zip(self.rows, labels, groups, splits, strict=True):
            if entry := entries.get(number):
                entry.label, entry.group, entry.split = label, name, split
                row = self.rows[number]
                entry.columns = {key: format_cell(row[at]) for key, at in others.items()} or None
            elif label is not None:
                raise FewlabelError(f"{self.name}, row {number}: the label {label!r} has no path.")
        if not entries:
            raise FewlabelError(f"{self.name} lists no images below its header.")
        if not any(splits) and reading.split_column != "none":
            _mark_split_folders([*entries.values()])
        self._check_labels(entries)
        return list(entries.values())

    def _name_other_columns(self, columns: Columns, path: int) -> dict[str, int]:
        """Give a distinct name to each column but the images', unless it is blank or binary."""
        found: dict[str, int] = {}
        for at, (name, cells) in enumerate(zip(self.header, columns.cells, strict=True)):
            is_binary = any(isinstance(cell, bytes | Mapping) for cell in cells[:_ROWS_SAMPLED])
            if at != path and not is_binary and (name or any(map(format_cell, cells))):
                found[name if name and name not in found else f"{name}_{at + 1}"] = at
        return found

    def make_matcher(self, reading: Reading) -> Matcher:
        """Make what finds the files that the table names."""
        folder = Path(reading.image_folder).expanduser() if reading.image_folder else self.folder
        if reading.image_folder and folder and not folder.exists():
            raise FewlabelError(f"No such folder: {folder}. Check --image-folder.")
        return Matcher(
            folder or Path(), search=folder is not None, channel_pattern=reading.channel_pattern
        )

    def _read_one_hot(self, columns: Columns, one_hot: Sequence[int]) -> list[Label | None]:
        labels: list[Label | None] = []
        names = [normalise_name(self.header[column]) for column in one_hot]
        for number, *flags in zip(self.rows, *map(columns.read_flags, one_hot), strict=True):
            marked = [name for name, flag in zip(names, flags, strict=True) if flag]
            if marked[1:]:
                raise FewlabelError(
                    f"{self.name}, row {number}: {' and '.join(marked)} are each marked, but an "
                    "image has one class. Keep one, or name a column with --label-column."
                )
            # Roboflow exports images without a class under the heading Unlabeled.
            labels.append(marked[0] if marked and marked[0].lower() != "unlabeled" else None)
        return labels

    def _read_splits(
        self, columns: Columns, taken: Sequence[int], has_label: Sequence[bool]
    ) -> list[Split | None]:
        """Read each row's split. Where several columns tell of it, any one can hold a row out."""
        splits: list[Split | None] = [None] * len(has_label)
        for column, kinds in columns.read_splits(taken).items():
            # Where some rows say `train`, a labeled row that says nothing is not known to be one.
            blank: Kind = "unknown" if "train" in kinds else "train"
            for row, (kind, cell) in enumerate(zip(kinds, columns.cells[column], strict=True)):
                earlier = splits[row]
                if (kind or has_label[row]) and (not earlier or earlier.kind == "train"):
                    value = "empty" if cell in (None, "") else cell
                    place = f"the rows of {self.name} whose {self.header[column]} is {value}"
                    splits[row] = Split(kind or blank, place)
        return splits

    def _find_images(
        self, cells: Sequence[Any], splits: Sequence[Split | None], matcher: Matcher
    ) -> dict[int, Entry]:
        entries: dict[int, Entry] = {}
        missing: list[str] = []
        spellings: dict[str, tuple[int, str]] = {}
        own_split = parse_split(Path(self.name).stem)
        for number, cell, split in zip(self.rows, cells, splits, strict=True):
            image = cell.get("bytes") or cell.get("path") if isinstance(cell, Mapping) else cell
            if not isinstance(image, str | os.PathLike | Real | None):
                entries[number] = Entry(make_source(image), f"{self.name}[{number}]")
            elif name := "" if image is None else str(image).strip():
                hint = split or own_split
                found = matcher.find(name, hint.kind if hint else None)
                if found[1:]:
                    raise FewlabelError(
                        f"{self.name}, row {number}: {name!r} could be "
                        f"{format_list((e.name for e in found), separator=' or ')}. "
                        f"{_NAME_THE_FOLDER}"
                    )
                if not found:
                    missing.append(f"row {number} ({name!r})")
                    continue
                entries[number] = found[0]
                first, other = spellings.setdefault(found[0].name, (number, name))
                if _have_different_folders(name, other):
                    missing.append(f"row {first} ({other!r}) or row {number} ({name!r})")
        if missing:
            raise FewlabelError(
                f"{self.name} lists files that do not exist: {format_list(missing)}. Paths are "
                f"absolute, or relative to {matcher.folder.absolute()}. {_NAME_THE_FOLDER}"
            )
        return entries

    def _check_labels(self, entries: dict[int, Entry]) -> None:
        first_rows: dict[Label, int] = {}
        labels_of: dict[str, dict[Label, int]] = defaultdict(dict)
        for number, entry in entries.items():
            if "\n" in str(entry.label):
                raise FewlabelError(
                    f"{self.name}, row {number}: the label has a line break, or an open quote."
                )
            if entry.label in SPREADSHEET_ERRORS:
                raise FewlabelError(
                    f"{self.name}, row {number}: the label is the formula error {entry.label}. "
                    "Give a class, or leave it empty."
                )
            if entry.label is not None:
                first_rows.setdefault(entry.label, number)
                labels_of[os.path.normpath(entry.name)].setdefault(entry.label, number)

        def format_rows(labels: Iterable[Label], rows: dict[Label, int]) -> str:
            return " and ".join(f"{label!r} (row {rows[label]})" for label in labels)

        for name, rows in labels_of.items():
            if len(rows) > 1:
                raise FewlabelError(
                    f"{self.name} gives {name} the labels {format_rows(rows, rows)}. Keep one."
                )
        for group in find_spelling_clashes(x for x in first_rows if isinstance(x, str)):
            raise FewlabelError(
                f"{self.name}: {format_rows(group, first_rows)} differ in spelling alone. "
                "Spell them alike if they are one class, or else rename one."
            )


def _read_values(cells: Sequence[Any]) -> list[Label | None]:
    """Read labels or groups alike from every format: as whole numbers if all are, else as text."""
    values = [convert_label(str(x) if hasattr(x, "isoformat") else _unwrap(x)) for x in cells]
    values = [int(x) if isinstance(x, float) and x.is_integer() else x for x in values]
    if all(isinstance(value, int | None) for value in values):
        return values
    # pandas writes whole numbers as 1.0 when their column has an empty cell or a fraction.
    return [None if x is None else re.sub(r"^(-?\d+)\.0$", r"\1", str(x)) for x in values]


def _unwrap(cell: Any) -> Any:
    """Take the label out of a list of one, as labelling tools export it."""
    return next(iter(cell), None) if isinstance(cell, list) and len(cell) < 2 else cell


def _have_different_folders(one: str, other: str) -> bool:
    """Tell whether two names, such as `a/1.png` and `b/1.png`, cannot mean one file."""
    if one == other:
        return False
    folders = [re.split(r"[\\/]+", normalise_name(x).casefold())[-2:-1] for x in (one, other)]
    return folders[0] != folders[1] and all(each and each[0].strip(".") for each in folders)


def _mark_split_folders(entries: Sequence[Entry]) -> None:
    """Take the splits from the paths, where some lead through `train/` and others `test/`."""
    paths = [os.path.dirname(entry.name) for entry in entries]  # noqa: PTH120 (Path is slow)
    folders = {path: Path(path).parts for path in set(paths)}
    top = count_shared_parts(folders.values())
    kinds = find_split_folders(parts[top:] for parts in folders.values())
    if "train" not in kinds.values():
        return
    for entry, path in zip(entries, paths, strict=True):
        found = find_deciding_folder(folders[path][top:], kinds)
        if found and found[-1] != entry.label:
            entry.split = Split(kinds[found], str(Path(*folders[path][:top], *found)))
