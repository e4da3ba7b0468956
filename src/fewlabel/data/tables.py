"""Read and write tables of image paths and labels: CSV and other text, xlsx and JSON Lines."""

import csv
import io
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from fewlabel.config import DEFAULT_READING, Reading
from fewlabel.data.columns import find_columns, find_id_columns
from fewlabel.data.images import Entry
from fewlabel.data.listing import IMAGE_SUFFIXES, check_unpacked_size, measure_zip
from fewlabel.data.matching import is_image_name
from fewlabel.data.records import Records
from fewlabel.data.splits import parse_plain_split
from fewlabel.errors import FewlabelError

# In order of trust. A few accents are too little to tell the many 8-bit code pages apart.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# Any bytes decode in a code page, but no Western word has four accented letters in a row.
_OTHER_ALPHABET = re.compile(r"[^\x00-\x7f]{4}")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_ENDING = "|".join(map(re.escape, IMAGE_SUFFIXES))
_LATER_ROW = re.compile(rf"\n.*({_ENDING})\b", re.IGNORECASE)
_NAME_AND_REST = re.compile(rf"(.*?(?:{_ENDING})|\S*)(?:\s+(.*))?", re.IGNORECASE)
_ROWS_SEARCHED = 30

Row = list[str]


def read_table(table: Path, reading: Reading = DEFAULT_READING, *, labeled: bool) -> list[Entry]:
    """Read the images that `table` lists. Its labels are read only if `labeled`."""
    return load_table(table, reading).make_entries(reading, labeled=labeled)


def load_table(table: Path, reading: Reading, content: bytes | None = None) -> Records:
    """Load a table's header and rows from its file, or from `content` if it is in an archive."""
    content, suffix = table.read_bytes() if content is None else content, table.suffix.lower()
    if suffix == ".jsonl":
        return _load_json_lines(table, _decode_text(table, content))
    is_text = suffix != ".xlsx"
    parses = _parse_text(table, content) if is_text else _parse_sheets(table, content)
    rows, header, start = _find_header(table, [*parses], reading)
    records = {}
    for number, row in enumerate(rows[start:], start=start + 1):
        if is_text and any(row[len(header) :]):
            raise FewlabelError(
                f"{table}, row {number}: more cells than the header has. "
                "Put a name that holds the separator in double quotes."
            )
        if is_text and any(map(_LATER_ROW.search, row)):
            raise FewlabelError(f"{table}, row {number}: an open quote takes in the next rows.")
        if any(row) and row != header:
            records[number] = [*map(_unescape, row), *[""] * (len(header) - len(row))]
    return Records(str(table), table.parent, [*map(_unescape, header)], records)


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]], delimiter: str = ",") -> str:
    """Format a table as CSV, with no cell that a spreadsheet would take for a formula."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(
        [f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in chain([header], rows)
    )
    return text.getvalue()


def write_table(table: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Write `format_table` to a file that Excel opens with the right letters."""
    text = format_table(header, rows, "\t" if table.suffix.lower() == ".tsv" else ",")
    # Excel needs a byte-order mark to read UTF-8. Plain ASCII is spared it, for simpler readers.
    encoding = "utf-8" if text.isascii() else "utf-8-sig"
    table.write_bytes(text.encode(encoding, errors="backslashreplace"))


def write_records(table: Path, records: Sequence[Any]) -> None:
    """Write dataclasses as a table, with a column for each field."""

    def format_value(value: object) -> str:
        return "" if value is None else f"{value:.6f}" if isinstance(value, float) else str(value)

    rows = ([*map(format_value, vars(record).values())] for record in records)
    write_table(table, [*vars(records[0])], rows)


def format_paths(table: Path, names: Iterable[str]) -> list[str]:
    """Format paths for `table`, with forward slashes: relative below its folder, else absolute."""
    here = os.getcwd()  # noqa: PTH109 (a Path for each of many names is slow)
    inside = os.path.join(os.path.dirname(os.path.join(here, table)), "")  # noqa: PTH120
    top = inside.replace(os.sep, "/")
    return [os.path.join(here, name).replace(os.sep, "/").removeprefix(top) for name in names]


def _is_formula(cell: str) -> bool:
    return bool(_FORMULA.match(cell)) and not _NUMBER.fullmatch(cell)


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _find_header(
    table: Path, parses: Sequence[list[Row]], reading: Reading
) -> tuple[list[Row], Row, int]:
    """Pick the sheet or separator that gives a table. Return its rows, header and first record."""
    scored = [(_score_header(rows, reading), rows) for rows in parses]
    (best, place), rows = max(scored, key=lambda each: each[0][0], default=((0, 0), []))
    equals = sum(score == best for (score, _), _ in scored)
    if best and equals > 1 and table.suffix.lower() == ".xlsx":
        raise FewlabelError(f"{table} lists images in {equals} sheets. Give each its own file.")
    if not best:
        raise FewlabelError(
            f"{table} has no column of image paths. Start it with the header path,label, "
            "or name its columns with --path-column and --label-column."
        )
    if any(map(is_image_name, rows[place])) or not _is_header(rows, place, reading):
        return rows, _make_header(rows[place:], reading), place
    return rows, rows[place], place + 1


def _score_header(rows: Sequence[Row], reading: Reading) -> tuple[float, int]:
    """Find the row, perhaps below a title, that is most like a header or else a first record."""
    best = (0.0, 0)
    for place, row in enumerate(rows[:_ROWS_SEARCHED]):
        if any(map(is_image_name, row)):
            # A header of unknown words stands right above the first record, and is as wide.
            above = next((at for at in reversed(range(place)) if any(rows[at])), place)
            width = sum(map(bool, row))
            start = above if sum(map(bool, rows[above])) >= width else place
            return best if best[0] > 1 else (1 + min(width, 9) / 10, start)
        path, label = (bool(find_columns(row, role, reading)) for role in ("path", "label"))
        has_ids = bool(find_id_columns(row)) and (len(row) > 1 or place == 0)
        score: float = 4 * path + 2 * (has_ids and not path) + label
        if not score and place == 0 and len(row) in (1, 2) and len(rows) > 1:
            score = len(row) / 10 * all(re.fullmatch(r"\S*[\d/]\S*", x[0]) for x in rows[:5] if x)
        if score > best[0]:
            best = (score, place)
    return best


def _is_header(rows: Sequence[Row], place: int, reading: Reading) -> bool:
    row = rows[place]
    is_known = find_id_columns(row) or any(find_columns(row, r, reading) for r in ("path", "label"))
    return bool(is_known) or any(is_image_name(x) for below in rows[place:][:5] for x in below)


def _make_header(rows: Sequence[Row], reading: Reading) -> Row:
    """Name the columns of a table that has no header, by their content or else their number."""
    width = max(map(len, rows[:_ROWS_SEARCHED]))
    cells = [{row[at] for row in rows if row[at : at + 1]} - {""} for at in range(width)]
    header = [str(number) for number in range(1, width + 1)]
    path = next((at for at, cell in enumerate(rows[0]) if is_image_name(cell)), 0)
    others = [at for at in range(width) if at != path and cells[at]]
    if others[1:]:
        others = [at for at in others if not all(map(parse_plain_split, cells[at]))]
    if not reading.path_column:
        header[path] = "path"
    if len(others) == 1 and not reading.label_column:
        header[others[0]] = "label"
    return header


def _decode_text(table: Path, content: bytes) -> str:
    from charset_normalizer import from_bytes

    # A list of file names is no prose, so its likeness to a language must not count.
    fits = from_bytes(content, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    found = min(fits, key=lambda fit: _ENCODINGS.index(fit.encoding), default=None)
    if found is None or (found.encoding == "cp1252" and _OTHER_ALPHABET.search(str(found))):
        raise FewlabelError(f"{table} is not text in a known encoding. Save it as CSV UTF-8.")
    return str(found)


def _parse_text(table: Path, content: bytes) -> Iterator[list[Row]]:
    """Parse the text with each separator in turn."""
    text = _decode_text(table, content)
    try:
        for delimiter in ",;\t|":
            lines = io.StringIO(text, newline=None)
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            yield [[cell.strip() for cell in row] for row in reader]
    except csv.Error as error:
        raise FewlabelError(f"{table} is not a valid table ({error}). Check its quotes.") from error
    if table.suffix.lower() == ".txt":  # a name, spaces, and a label
        pairs = (_NAME_AND_REST.fullmatch(line.strip()) for line in text.splitlines())
        yield [[cell for cell in pair.groups() if cell] if pair else [] for pair in pairs]


def _parse_sheets(table: Path, content: bytes) -> Iterator[list[Row]]:
    import openpyxl

    file = io.BytesIO(content)
    try:
        check_unpacked_size(table, measure_zip(file), "Save it as CSV.")
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook:
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # or one formatted cell far out would lengthen every row
                yield [[*map(_format_cell, row)] for row in sheet.rows]
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError) as error:
        raise FewlabelError(
            f"{table} is damaged, or not an xlsx workbook. Save it again."
        ) from error


def _format_cell(cell: Any) -> str:
    """Give a cell as Excel shows it: the number 7 in the format 000 is `007`."""
    if type(cell.value) is int and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value).strip()


def _load_json_lines(table: Path, text: str) -> Records:
    objects = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            try:
                objects[number] = {**json.loads(line)}
            except (ValueError, TypeError) as error:
                raise FewlabelError(
                    f"{table}, row {number}: not a JSON object. Put one on each line."
                ) from error
    return Records.from_dicts(str(table), table.parent, objects)
