"""Work out which columns of a table hold the images, labels, groups and splits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from fewlabel.config import Reading
from fewlabel.data.matching import is_image_name
from fewlabel.data.splits import Kind, parse_plain_split, parse_split_value, split_words
from fewlabel.errors import FewlabelError, format_list

Role = Literal["path", "label", "group", "split"]

# Headers without capitals, spaces or punctuation, in tiers. The first tier with a match counts.
_HEADERS: dict[Role, list[str]] = {
    "path": [
        "path",
        "file filename filepath fname image img "
        + "imagepath imagefile imagename imagefilename imgpath",
        "imageid imgid fileid imgname imageurl url filenames images paths files",
    ],
    "label": ["label", "labels class classname category target", "choice labelname classid"],
    "group": [f"{name} {name}id" for name in ("group", "patient", "subject", "slide", "batch")],
    "split": ["split splits set subset partition datasplit"],
}
_ID_HEADERS = ("id", "idcode", "name")
# These name splits in some tables, and in others such things as a phase of the cell cycle.
_LOOSE_SPLIT_HEADERS = re.compile("split|set$|phase|stage|mode|usage|use|fold|partition|purpose")
_TRUTH = dict.fromkeys(("1", "1.0", "true", "yes", "y", "t"), True)
_TRUTH |= dict.fromkeys(("0", "0.0", "false", "no", "n", "f", ""), False)


def find_columns(header: Sequence[str], role: Role, reading: Reading) -> list[int]:
    """Find the columns whose headers could mean `role`."""
    chosen = getattr(reading, f"{role}_column")
    if chosen in header:
        return [header.index(chosen)]
    keys = [_reduce(cell) for cell in header]
    for tier in [_reduce(chosen)] if chosen else _HEADERS[role]:
        if found := [at for name in tier.split() for at, key in enumerate(keys) if key == name]:
            return found
    return []


def find_id_columns(header: Sequence[str]) -> list[int]:
    """Find the columns such as `id`, which name the images if no other column does."""
    return [column for column, cell in enumerate(header) if _reduce(cell) in _ID_HEADERS]


@dataclass(frozen=True)
class Columns:
    """A table's cells, column by column. Messages call the table `name`."""

    name: str
    header: Sequence[str]
    cells: Sequence[Sequence[Any]]
    reading: Reading

    def pick_path(self) -> int:
        """Pick the column of images: by its header, or else as the one that holds file names."""
        found = find_columns(self.header, "path", self.reading)
        if len(found) != 1 and not self.reading.path_column:
            among = found or range(len(self.header))
            named = [column for column in among if any(map(is_image_name, self.cells[column][:20]))]
            found = named or found or find_id_columns(self.header) or [0] * (len(self.header) == 1)
        return self._require_one("path", found)

    def pick_label(self) -> int:
        """Pick the column of labels, or say which option names it."""
        return self._require_one("label", find_columns(self.header, "label", self.reading))

    def pick_group(self, taken: Sequence[int], *, required: bool) -> int | None:
        """Pick the column of groups. Of several, the widest counts: a patient before a slide."""
        header = ["" if column in taken else cell for column, cell in enumerate(self.header)]
        if self.reading.group_column:
            found = find_columns(self.header, "group", self.reading)
            return self._require_one("group", found) if found or required else None
        return next(iter(find_columns(header, "group", self.reading)), None)

    def find_one_hot(self, path: int) -> list[int]:
        """Find the columns of 0 and 1 that stand for one class each, if no column has labels."""
        if self.reading.label_column or find_columns(self.header, "label", self.reading):
            return []
        found = [c for c, name in enumerate(self.header) if c != path and name and self._is_flag(c)]
        rows = zip(*(self.read_flags(column) for column in found), strict=True)
        if any(sum(row) > 1 for row in rows):  # so a column such as `test` is no class
            found = [column for column in found if not self._parse_flag_header(column)]
        return found if len(found) > 1 else []

    def read_flags(self, column: int) -> list[bool]:
        """Read a column of true and false."""
        return [_TRUTH[format_cell(cell).casefold()] for cell in self.cells[column]]

    def read_splits(self, taken: Sequence[int]) -> dict[int, list[Kind | None]]:
        """Read every column that tells of splits. None stands for an empty cell."""
        chosen = self.reading.split_column
        named = find_columns(self.header, "split", self.reading)
        if chosen:
            columns = [] if chosen == "none" else named
        else:
            others = (column for column in range(len(self.header)) if column not in taken)
            columns = [column for column in others if column in named or self._has_splits(column)]
        return {column: self._read_split(column) for column in columns}

    def require_split(self) -> None:
        """Stop if the column that the user named for the splits is not there."""
        if self.reading.split_column not in (None, "none"):
            self._require_one("split", find_columns(self.header, "split", self.reading))

    def _has_splits(self, column: int) -> bool:
        if self._parse_flag_header(column):
            return True
        values = {cell for cell in self.cells[column] if isinstance(cell, str)}
        if _LOOSE_SPLIT_HEADERS.search(_reduce(self.header[column])):
            return any(parse_split_value(value) not in (None, "unknown") for value in values)
        kinds = {parse_plain_split(value) for value in values} if len(values) < 10 else set()
        return "train" in kinds and bool(kinds & {"test", "validation"})

    def _read_split(self, column: int) -> list[Kind | None]:
        if kind := self._parse_flag_header(column):
            other: Kind = "test" if kind == "train" else "train"
            return [kind if flag else other for flag in self.read_flags(column)]
        return [parse_split_value(format_cell(cell)) for cell in self.cells[column]]

    def _parse_flag_header(self, column: int) -> Kind | None:
        """Find the split of a column such as `is_valid`. A bare `valid` may be a quality check."""
        words = [word.casefold() for word in split_words(self.header[column])]
        kind = parse_plain_split(" ".join(w for w in words if w not in ("is", "in", "for", "use")))
        is_meant = words != ["valid"] or self.reading.split_column
        return kind if kind and is_meant and self._is_flag(column) else None

    def _is_flag(self, column: int) -> bool:
        cells = self.cells[column]
        return all(format_cell(cell).casefold() in _TRUTH for cell in cells) and any(
            map(format_cell, cells)
        )

    def _require_one(self, role: Role, columns: Sequence[int]) -> int:
        if len(columns) == 1:
            return columns[0]
        if columns:
            names = " and ".join(repr(self.header[column]) for column in columns)
            problem = f"{names} could each be the {role}"
        else:
            wanted = getattr(self.reading, f"{role}_column")
            problem = f"none of the columns ({format_list(self.header, most=10)}) is "
            problem += repr(wanted) if wanted else f"the {role}"
        raise FewlabelError(
            f"{self.name}: {problem}. Pick one with --{role}-column NAME "
            f"(in Python, {role}_column=)."
        )


def format_cell(cell: object) -> str:
    """Give a cell as text, and a missing one as empty."""
    return "" if cell is None else cell.strip() if isinstance(cell, str) else str(cell)


def _reduce(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).casefold()
