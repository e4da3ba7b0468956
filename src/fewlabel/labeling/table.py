"""The table of labels that the app keeps on disk, and that other programs may change too."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fewlabel.config import Reading
from fewlabel.data.columns import find_columns
from fewlabel.data.folder_tables import normalise_path
from fewlabel.data.images import Entry, normalise_name
from fewlabel.data.labels import HOW_LABELED
from fewlabel.data.records import Records
from fewlabel.data.tables import format_paths, format_table, load_table, write_table
from fewlabel.errors import FewlabelError, format_list
from fewlabel.outputs import OutputFile, write_atomically


class Mark(NamedTuple):
    """An image's label, and how it was given. Either may be empty."""

    label: str = ""
    how: str = ""


class LabelTable:
    """A CSV file of labels, whose other rows and columns are kept.

    `marks` has every row's, by its key. `keys` has those of the `entries`, in order.
    """

    marks: dict[str, Mark]
    _rows: list[list[str]]
    _places: dict[str, list[int]]  # each key's rows
    _label: int
    _how: int
    _is_plain: bool

    def __init__(self, path: Path, entries: Sequence[Entry], reading: Reading) -> None:
        self.path, self._reading = path, reading
        self.keys = [normalise_path(entry.name) for entry in entries]
        self._entries = dict(zip(self.keys, entries, strict=True))
        self._output = OutputFile(path, overwrite=True)
        self._known_keys: dict[str, str] = {}
        self._load(path.read_bytes() if path.exists() else b"")

    def refresh(self) -> bool:
        """Read the file again if another program has changed it, and tell whether one has."""
        # If it is gone or emptied, the next action writes it again from memory.
        content = self.path.read_bytes() if self.path.exists() else b""
        if changed := bool(content) and content != self._content:
            self._load(content)
        return changed

    def update(self, marks: Mapping[str, Mark]) -> None:
        """Write these marks to the disk, and only then take them over."""
        rows, places = list(self._rows), dict(self._places)
        for key, mark in marks.items():
            if key not in places:
                places[key] = [len(rows)]
                rows.append(self._make_row(key))
            for place in places[key]:
                row = rows[place] = list(rows[place])
                row[self._label], row[self._how] = mark
        # A table in another dialect, or with a title, is kept as a backup when first rewritten.
        with write_atomically(self.path) if self._is_plain else self._output.write() as draft:
            write_table(draft, self._header, rows)
            content = draft.read_bytes()
        self._rows, self._places, self._content, self._is_plain = rows, places, content, True
        self.marks |= marks

    def _load(self, content: bytes) -> None:
        reading, is_plain = self._reading, True
        records = Records(str(self.path), self.path.parent, [reading.path_column or "path"], {})
        if content.strip():
            records = load_table(self.path, reading, content)
            again = format_table(records.header, records.rows.values())
            is_plain = again.splitlines() == content.decode("utf-8-sig", "replace").splitlines()
        columns, header = records.make_columns(reading), list(records.header)
        path = columns.pick_path()
        if columns.find_one_hot(path) or {"confidence", "error"} <= {*header}:
            raise FewlabelError(
                f"{self.path} holds predictions, or a column for each class. Name a new table, or "
                "one with the columns path and label."
            )

        def find_or_add(found: list[int], name: str) -> int:
            header.extend([] if found else [name])
            return found[0] if found else len(header) - 1

        has_labels = find_columns(header, "label", reading)
        taken = {path, *find_columns(header, "group", reading), *columns.read_splits([path])}
        others = [
            name for at, name in enumerate(header) if at not in taken and any(columns.cells[at])
        ]
        if others and not (has_labels or reading.label_column):
            raise FewlabelError(
                f"{self.path} has no column label, but {format_list(others)} may hold labels. Name "
                "that column, or a new one, with --label-column NAME (in Python, label_column=)."
            )
        label = find_or_add(
            [columns.pick_label()] if has_labels else [], reading.label_column or "label"
        )
        how = find_or_add(
            [at for at, name in enumerate(header) if name == HOW_LABELED], HOW_LABELED
        )
        group = None
        if any(entry.group is not None for entry in self._entries.values()):
            found = columns.pick_group([path, label], required=False)
            group = find_or_add([] if found is None else [found], reading.group_column or "group")

        rows = [[*row, *[""] * (len(header) - len(row))] for row in records.rows.values()]
        matcher = records.make_matcher(reading)
        places: dict[str, list[int]] = {}
        marks: dict[str, Mark] = {}
        for place, row in enumerate(rows):
            if (name := row[path]) not in self._known_keys:
                files = matcher.find(name) if name else []
                self._known_keys[name] = normalise_path(files[0].name) if len(files) == 1 else name
            key = self._known_keys[name] or f"row {place}"
            places.setdefault(key, []).append(place)
            if not marks.get(key, Mark()).label:
                marks[key] = Mark(normalise_name(row[label]), row[how])

        # Only now, so that a table that cannot be read changes nothing.
        self._header, self._rows, self._content, self._is_plain = header, rows, content, is_plain
        self._path, self._label, self._how, self._group = path, label, how, group
        self._places, self.marks = places, marks

    def _make_row(self, key: str) -> list[str]:
        entry, row = self._entries[key], [""] * len(self._header)
        # With --image-folder, a relative path would be looked for there.
        start = Path(os.devnull, "table") if self._reading.image_folder else self.path
        (row[self._path],) = format_paths(start, [entry.name])
        if self._group is not None and entry.group is not None:
            row[self._group] = str(entry.group)
        return row
