"""Read and write tables of image paths and labels."""

import csv
import io
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from unicodedata import normalize

from fewlabel.data.images import Entry, class_name, spelled_two_ways
from fewlabel.errors import FewlabelError, some

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")

# Headers, without capitals, spaces or punctuation. fewlabel's own comes first, and wins.
_PATH_HEADERS = (
    *("path", "file", "filename", "filepath", "fname", "image", "img"),
    *("imagepath", "imagefile", "imagename", "imagefilename", "imgpath"),
)
_LABEL_HEADERS = ("label", "labels", "class", "classname", "category", "target")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")

Row = list[str]


def read_table(table: Path, *, labeled: bool) -> list[Entry]:
    """The images that `table` lists. Its labels are read only if `labeled`."""
    rows, header_at = _rows_and_header(table)
    header = rows[header_at]
    path_column = _column(table, header, _PATH_HEADERS)
    label_column = _column(table, header, _LABEL_HEADERS) if labeled else None

    entries: dict[int, Entry] = {}
    for number, row in enumerate(rows[header_at + 1 :], start=header_at + 2):
        if any(row[len(header) :]):
            raise FewlabelError(
                f"{table}, row {number}: more cells than the header has. "
                "Put a name that holds the separator in double quotes."
            )
        cells = row + [""] * len(header)
        name = _unguarded(cells[path_column])
        label = "" if label_column is None else class_name(_unguarded(cells[label_column]))
        if label and not name:
            raise FewlabelError(f"{table}, row {number}: the label {label!r} has no path.")
        if name and row != header:
            path = _file_named(table.parent, name)
            entries[number] = Entry(path, str(path), label or None)

    if not entries:
        raise FewlabelError(f"{table} lists no images below its header.")
    _check_files(table, entries)
    _check_labels(table, entries)
    return list(entries.values())


def write_table(table: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Write a CSV file in which a spreadsheet takes no cell for a formula."""
    delimiter = "\t" if table.suffix.lower() == ".tsv" else ","
    with table.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(header)
        writer.writerows(
            [f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in rows
        )


def paths_for(table: Path, names: Iterable[str]) -> list[str]:
    """Paths as `table` gives them: relative for images in or below its folder, else absolute."""
    inside = os.path.join(table.absolute().parent, "")  # noqa: PTH118 (keeps the last separator)
    return [str(Path(name).absolute()).removeprefix(inside) for name in names]


def _is_formula(cell: str) -> bool:
    return bool(_FORMULA.match(cell)) and not _NUMBER.fullmatch(cell)


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _rows_and_header(table: Path) -> tuple[list[Row], int]:
    """The reading of the file that has a header, which may stand below a title."""
    best: tuple[int, list[Row], int] = (0, [], 0)
    for rows in _sheets(table) if table.suffix.lower() == ".xlsx" else _splittings(table):
        for place, row in enumerate(rows[:30]):
            keys = {_header_key(cell) for cell in row}
            if keys & set(_PATH_HEADERS):
                score = 2 if keys & set(_LABEL_HEADERS) else 1
                best = max(best, (score, rows, place), key=lambda reading: reading[0])
    if not best[0]:
        raise FewlabelError(
            f"{table} has no column of image paths. Start it with the header: path,label"
        )
    return best[1:]


def _splittings(table: Path) -> Iterator[list[Row]]:
    try:
        text = table.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            yield [[cell.strip() for cell in row] for row in reader]
    except UnicodeDecodeError as error:
        raise FewlabelError(f"{table} is not UTF-8 text. Save it as CSV UTF-8, or xlsx.") from error
    except csv.Error as error:
        raise FewlabelError(f"{table} is not a valid table ({error}). Check its quotes.") from error


def _sheets(table: Path) -> Iterator[list[Row]]:
    import openpyxl

    try:
        workbook = openpyxl.load_workbook(table, data_only=True)
    except (zipfile.BadZipFile, KeyError) as error:
        raise FewlabelError(f"{table} is not an xlsx workbook. Save it again.") from error
    for sheet in workbook.worksheets:
        yield [["" if cell is None else str(cell).strip() for cell in row] for row in sheet.values]


def _header_key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).casefold()


def _column(table: Path, header: Row, names: tuple[str, ...]) -> int:
    keys = [_header_key(cell) for cell in header]
    wanted = names[:1] if names[0] in keys else names
    columns = [column for column, key in enumerate(keys) if key in wanted]
    if len(columns) == 1:
        return columns[0]
    if columns:
        problem = f"{' and '.join(repr(header[c]) for c in columns)} could each be the {names[0]}"
    else:
        problem = f"none of the columns ({some(header, most=10)}) is the {names[0]}"
    raise FewlabelError(f"{table}: {problem}. Name the right column, and no other, {names[0]!r}.")


def _file_named(folder: Path, name: str) -> Path:
    """A table made on another system may use backslashes, or spell accents as separate letters."""
    name = name.replace("\\", "/")
    spellings = (
        [] if name.isascii() else [name, *(normalize(form, name) for form in ("NFC", "NFD"))]
    )
    return next(filter(os.path.exists, (folder / each for each in spellings)), folder / name)


def _check_files(table: Path, entries: dict[int, Entry]) -> None:
    missing = [
        f"row {number} ({entry.name!r})"
        for number, entry in entries.items()
        if not os.path.isfile(entry.name)  # noqa: PTH113 (Path.is_file raises on overlong names)
    ]
    if missing:
        raise FewlabelError(
            f"{table} lists files that do not exist: {some(missing)}. "
            "Paths are absolute, or relative to the table's folder."
        )


def _check_labels(table: Path, entries: dict[int, Entry]) -> None:
    first_rows: dict[str, int] = {}
    labels_of: dict[str, dict[str, int]] = defaultdict(dict)
    for number, entry in entries.items():
        if isinstance(entry.label, str):
            if "\n" in entry.label:
                raise FewlabelError(
                    f"{table}, row {number}: the label has a line break, or an open quote."
                )
            first_rows.setdefault(entry.label, number)
            labels_of[os.path.normpath(entry.name)].setdefault(entry.label, number)

    def listed(rows: dict[str, int]) -> str:
        return " and ".join(f"{label!r} (row {number})" for label, number in rows.items())

    for name, rows in labels_of.items():
        if len(rows) > 1:
            raise FewlabelError(f"{table} gives {name} the labels {listed(rows)}. Keep one.")
    for group in spelled_two_ways(first_rows):
        raise FewlabelError(
            f"{table}: {listed({label: first_rows[label] for label in group})} differ in spelling "
            "alone. Spell them alike if they are one class, or else rename one."
        )
