"""Read and write CSV and xlsx tables of image paths and labels."""

import csv
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from fewlabel.config import DEFAULT_READING, Reading
from fewlabel.data.images import Entry
from fewlabel.data.listing import IMAGE_SUFFIXES, check_unpacked_size, zipped_size
from fewlabel.data.records import Records, candidates
from fewlabel.errors import FewlabelError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_LATER_ROW = re.compile(rf"\n.*({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b", re.IGNORECASE)

Row = list[str]


def read_table(table: Path, reading: Reading = DEFAULT_READING, *, labeled: bool) -> list[Entry]:
    """The images that `table` lists. Its labels are read only if `labeled`."""
    is_workbook = table.suffix.lower() == ".xlsx"
    rows, header_at = _with_header(table, (_sheets if is_workbook else _splittings)(table), reading)
    header, records = rows[header_at], {}
    for number, row in enumerate(rows[header_at + 1 :], start=header_at + 2):
        if any(row[len(header) :]) and not is_workbook:
            raise FewlabelError(
                f"{table}, row {number}: more cells than the header has. "
                "Put a name that holds the separator in double quotes."
            )
        if not is_workbook and any(map(_LATER_ROW.search, row)):
            raise FewlabelError(f"{table}, row {number}: an open quote takes in the next rows.")
        if any(row) and row != header:
            records[number] = [*map(_unguarded, row), *[""] * (len(header) - len(row))]
    return Records(str(table), table.parent, header, records).entries(reading, labeled=labeled)


def check_replaceable(table: Path, *, predictions: bool) -> None:
    """Refuse to write over a table with labels, unless they are `predictions` of fewlabel's."""
    try:
        rows, place = _with_header(table, _splittings(table), DEFAULT_READING)
    except FewlabelError as error:
        if isinstance(error.__cause__, UnicodeDecodeError):
            raise FewlabelError(f"{table} may hold labels. Choose another name.") from error
        return
    if predictions and "confidence" in rows[place]:
        return
    columns = candidates(rows[place], "label", DEFAULT_READING)
    if any(any(row[column : column + 1]) for row in rows[place + 1 :] for column in columns):
        raise FewlabelError(f"{table} holds labels, so it is never replaced. Choose another name.")


def write_table(table: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Write a CSV file in which a spreadsheet takes no cell for a formula."""
    delimiter = "\t" if table.suffix.lower() == ".tsv" else ","
    with table.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(header)
        writer.writerows(
            [f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in rows
        )


def format_paths(table: Path, names: Iterable[str]) -> list[str]:
    """Paths as `table` gives them: relative for images in or below its folder, else absolute."""
    inside, here = os.path.join(table.absolute().parent, ""), str(Path.cwd())
    return [os.path.join(here, name).removeprefix(inside) for name in names]


def _is_formula(cell: str) -> bool:
    return bool(_FORMULA.match(cell)) and not _NUMBER.fullmatch(cell)


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _with_header(
    table: Path, readings: Iterable[list[Row]], reading: Reading
) -> tuple[list[Row], int]:
    """The reading of the file that has a header, and its place: it may stand below a title."""

    def likeness(row: Row) -> int:
        path, label = (bool(candidates(row, role, reading)) for role in ("path", "label"))
        return 2 * path + label

    scored = [(rows, [*map(likeness, rows[:30]), 0]) for rows in readings]
    best = max(max(scores) for _, scores in scored)
    found = [(rows, scores.index(best)) for rows, scores in scored if best in scores]
    if best and found[1:] and table.suffix.lower() == ".xlsx":
        raise FewlabelError(f"{table} lists images in {len(found)} sheets. Give each its own file.")
    if not best:
        raise FewlabelError(
            f"{table} has no column of image paths. Start it with the header path,label, "
            "or name its columns with --path-column and --label-column."
        )
    return found[0]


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
        check_unpacked_size(table, zipped_size(table), "Save it as CSV.")
        with closing(openpyxl.load_workbook(table, read_only=True, data_only=True)) as workbook:
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # or one formatted cell far out would lengthen every row
                yield [["" if x is None else str(x).strip() for x in row] for row in sheet.values]
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError) as error:
        raise FewlabelError(
            f"{table} is damaged, or not an xlsx workbook. Save it again."
        ) from error
