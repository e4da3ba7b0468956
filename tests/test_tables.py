import csv
import ntpath
import random
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import openpyxl
import pytest

from fewlabel import FewlabelError
from fewlabel.config import Reading
from fewlabel.data import tables
from fewlabel.data.tables import format_paths, read_table, write_table

CLEAN = [("in/a.png", "NA"), ("in/b.png", "007"), ("in/c.png", None)]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for name, _ in CLEAN:
        (tmp_path / name).touch()
    return tmp_path


def rows(table, **columns):
    entries = read_table(table, Reading(**columns), labeled=True)
    return [(Path(e.source).relative_to(table.parent).as_posix(), e.label) for e in entries]


def rows_of(folder, content, **columns):
    (folder / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return rows(folder / "t.csv", **columns)


@pytest.mark.parametrize(
    "content",
    [
        "path,label\nin/a.png,NA\nin/b.png,007\nin/c.png,\n",
        "\ufeffpath;label\r\nin/a.png;NA\r\n\r\n;\r\nin/b.png;007\r\nin/c.png",
        "Filename\tClass\nin\\a.png\tNA\nin\\b.png\t007\nin\\c.png\t\n",
        'Mine, all\n\nid, Image , category\n1, in/a.png , NA\n2, "in/b.png",007\n3,in/c.png,',
        "label,class,path,image\nNA,1,in/a.png,x\n007,2,in/b.png,x\n,3,in/c.png,x\n",
        "in/a.png,NA\nin/b.png,007\nin/c.png,\n",
        "Title\n\nNA;in/a.png\n007;in/b.png\n;in/c.png\n",
        "filename, NA, 007\nin/a.png, 1, 0\nin/b.png, 0, 1\nin/c.png, 0, 0\n",
        "id,label\na,NA\nb,007\nc,\n",
        "Photo,label\nA.PNG,NA\nC:\\old\\in\\b.png,007\nc.png,\n",
        "image,choice\n/upload/1/0a1b2c3d-a.png,NA\n/files/?d=in%2Fb.png,007\ns3://x/c.png?v=1,\n",
        "path,label\nin/a.png,NA\npath,label\nin/b.png,007\nin/c.png,\n",
    ],
)
def test_however_it_was_saved_a_table_reads_as_the_clean_one(folder, content):
    assert rows_of(folder, content) == CLEAN


@pytest.mark.parametrize(("on_disk", "in_table"), [("\u00e9", "e\u0301"), ("e\u0301", "\u00e9")])
def test_accents_match_however_they_are_spelled(folder, on_disk, in_table):
    (folder / f"{on_disk}.png").touch()
    ((name, label),) = rows_of(folder, f"path,label\n{in_table}.png,{in_table}\n")
    assert (folder / name).exists()
    assert label == "\u00e9"


def test_xlsx(folder):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet("labels")
    for row in [("My images",), ("File name", "Class"), *CLEAN, ("in/c.png", 5)]:
        sheet.append(row)
    sheet["F3"] = "a note"
    sheet["XFD9000"].number_format = "0.0"
    workbook.save(folder / "t.xlsx")
    assert rows(folder / "t.xlsx") == [*CLEAN, ("in/c.png", "5")]
    workbook.copy_worksheet(sheet)
    workbook.save(folder / "t.xlsx")
    with pytest.raises(FewlabelError, match="in 2 sheets"):
        rows(folder / "t.xlsx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no column of image paths"),
        ("Notes\nSee the lab book.\n", "no column of image paths"),
        ("path,a,b\nin/a.png,1,0\nin/b.png,1,1\n", "row 3: a and b are each marked"),
        ("path,label\n", "lists no images"),
        ("path,kind\nin/a.png,x\n", r"none of the columns \(path, kind\)"),
        ("path,class,category\nin/a.png,x,y\n", "'class' and 'category'.* --label-column"),
        ("path,label\nin/a.png,Cat\nin/b.png,cat\n", r"'Cat' \(row 2\) and 'cat' \(row 3\)"),
        ("path,label\nin/a.png,x\n./in/a.png,y\n", r"'x' \(row 2\) and 'y' \(row 3\)"),
        ("path,label\n\nin/z.png,x\n", "do not exist: row 3"),
        ("path,label\n,x\n", "row 2: the label 'x' has no path"),
        ("path,label\nin/a.png,red, ripe\n", "row 2: more cells"),
        ('path,label\nin/a.png,"x\nin/b.png,y\n', "row 2: .*open quote"),
        ('path,label,notes\nin/a.png,x,"blurry\nin/b.png,y,\n', "row 2: an open quote"),
        ("path,label\nin/a.png,#N/A\n", "row 2: .* formula error"),
        (b"path,label\nin/a.png,\x81\n", "not text in a known encoding"),
    ],
)
def test_a_fault_is_named(folder, content, message):
    with pytest.raises(FewlabelError, match=message):
        rows_of(folder, content)


def test_formulas_are_written_as_text_and_numbers_as_numbers(folder):
    write_table(folder / "t.csv", ["x"], [["=1+1", "@a", "-x", "-1", "+2.5", "'a", "<b>"]])
    with (folder / "t.csv").open() as file:
        assert list(csv.reader(file))[1] == ["'=1+1", "'@a", "'-x", "-1", "+2.5", "'a", "<b>"]


def test_any_label_is_read_back_unchanged(folder):
    rng = random.Random(0)
    for _ in range(300):
        label = "".join(rng.choices("=+-@'\",;|1aé", k=rng.randint(1, 5)))
        write_table(folder / "t.csv", ["path", "label"], [["in/a.png", label]])
        assert rows(folder / "t.csv") == [("in/a.png", label)]


def test_written_paths_are_relative_only_below_the_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = format_paths(tmp_path / "out" / "t.csv", ["out/x/a.png", "outer/b.png"])
    assert paths == ["x/a.png", str(tmp_path / "outer" / "b.png")]


def test_options_pick_the_columns(folder):
    content = "Title\nfile;Photo;label;Species\nx;in/a.png;x;NA\nx;in/b.png;x;007\nx;in/c.png;x;\n"
    assert rows_of(folder, content, path_column="photo", label_column="Species") == CLEAN
    with pytest.raises(FewlabelError, match=r"none of the columns .* is 'kind'"):
        rows_of(folder, content, label_column="kind")


@pytest.mark.parametrize(
    ("header", "option", "expected"),
    [
        ("group,slide", None, "1"),
        ("slide,Patient ID", None, "2"),
        ("group,day", "day", "2"),
        ("x,y", None, None),
    ],
)
def test_the_column_of_groups(folder, header, option, expected):
    (folder / "t.csv").write_text(f"path,label,{header}\nin/a.png,x,1,2\n")
    (entry,) = read_table(folder / "t.csv", Reading(group_column=option), labeled=True)
    assert entry.group == expected


def test_any_mix_of_layouts_reads_as_the_clean_table(folder):
    rng = random.Random(0)
    for _ in range(200):
        columns = rng.sample(range(4), 4)
        header = [rng.choice(["path", "Filename", " Image "]), rng.choice(["label", "Class"])]
        lines = [[*header, "id", "notes"]]
        for name, label in CLEAN:
            path = rng.choice([name, name.replace("/", "\\"), f" {name} ", folder / name])
            lines.append([path, label, rng.random(), "".join(rng.choices(',;|\t"\nx', k=4))])
        with (folder / "t.csv").open("w", encoding=rng.choice(["utf-8", "utf-8-sig"])) as file:
            writer = csv.writer(
                file,
                delimiter=rng.choice(",;\t"),
                lineterminator=rng.choice(["\n", "\r\n"]),
                quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            )
            writer.writerows([["My images, 2026"], []] * rng.randint(0, 1))
            for line in lines:
                writer.writerows([[line[at] for at in columns], *[[]] * rng.randint(0, 2)])
        assert rows(folder / "t.csv") == CLEAN, (folder / "t.csv").read_bytes()


def test_any_damage_gives_real_files_or_a_message(folder):
    rng, outcomes = random.Random(0), set()
    for _ in range(500):
        content = bytearray(b"path,label\nin/a.png,NA\nin/b.png,007\nin/c.png,\n")
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content))
            content[at : at + rng.randint(0, 2)] = rng.choices(
                b'",;\n\r\0\xff /', k=rng.randint(0, 2)
            )
        try:
            outcomes.add(
                all((folder / name).is_file() for name, _ in rows_of(folder, bytes(content)))
            )
        except FewlabelError:
            outcomes.add("message")
    assert outcomes == {True, "message"}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("count", [1, 3, 40])
def test_accents_survive_each_of_excels_encodings(folder, encoding, count):
    labels = ["é", "chêne", "Größe", "à côté", "ÅÄÖ", "œuf", "5 µm"]
    for label in labels + ["猫", "кошка"] * (encoding != "cp1252"):
        content = "path;label\r\n" + f"in/a.png;{label}\r\n" * count
        assert rows_of(folder, content.encode(encoding)) == [("in/a.png", label)] * count


def test_text_with_spaces_and_json_lines(folder):
    (folder / "t.txt").write_text("in/a.png NA\nin/b.png  007\nin/c.png\n")
    (folder / "t.jsonl").write_text(
        '{"file_name": "in/a.png", "label": "NA"}\n\n{"label": ["007"], "file_name": "in/b.png"}\n'
        '{"file_name": "in/c.png"}\n'
    )
    assert rows(folder / "t.txt") == rows(folder / "t.jsonl") == CLEAN


def test_a_name_that_fits_two_files_needs_the_folder(folder):
    (folder / "other").mkdir()
    (folder / "other" / "a.png").touch()
    with pytest.raises(FewlabelError, match=r"row 2: 'a' could be .* --image-folder"):
        rows_of(folder, "id,label\na,x\n")
    assert rows_of(folder, "id,label\na,x\n", image_folder=folder / "other") == [
        ("other/a.png", "x")
    ]


@pytest.mark.parametrize("name", ["other/b.png", "gone/a.png", "copy_b.png"])
def test_a_missing_file_is_never_replaced_by_its_namesake(folder, name):
    (folder / "other").mkdir()
    with pytest.raises(FewlabelError, match=r"do not exist: .*row 3"):
        rows_of(folder, f"path,label\nin/a.png,x\n{name},x\n")


def test_accents_may_be_stored_differently_in_each_part_of_a_path(folder):
    (folder / "e\u0301" / "\u00e8").mkdir(parents=True)
    (file := folder / "e\u0301" / "\u00e8" / "o\u0302.png").touch()
    (folder / "in" / "t.csv").write_bytes("path\n../\u00e9/e\u0300/\u00f4.png\n".encode())
    (entry,) = read_table(folder / "in" / "t.csv", labeled=False)
    assert file.samefile(entry.source)


def test_excel_is_told_that_accents_are_utf_8(folder):
    write_table(folder / "t.csv", ["path", "label"], [["in/a.png", "猫 é"]])
    assert (folder / "t.csv").read_bytes().startswith(b"\xef\xbb\xbfpath,")
    assert rows(folder / "t.csv") == [("in/a.png", "猫 é")]


def test_paths_written_on_simulated_windows_have_forward_slashes(monkeypatch):
    windows = SimpleNamespace(path=ntpath, sep="\\", getcwd=lambda: r"C:\lab")
    monkeypatch.setattr(tables, "os", windows)
    names = [r"out\x\a.png", r"C:\lab\out\b.png", r"D:\c.png"]
    assert format_paths(PureWindowsPath(r"out\t.csv"), names) == ["x/a.png", "b.png", "D:/c.png"]


@pytest.mark.parametrize(("encoding", "label"), [("cp1251", "собака"), ("cp936", "合格")])
def test_another_alphabets_code_page_is_refused_and_not_garbled(folder, encoding, label):
    with pytest.raises(FewlabelError, match="Save it as CSV UTF-8"):
        rows_of(folder, f"path,label\nin/a.png,{label}\n".encode(encoding))
