"""The one rule for results. Windows is simulated here, not run."""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fewlabel
from fewlabel import FewlabelError
from fewlabel.inference.model_folder import prepare_model_folder
from fewlabel.outputs import OutputFile, OutputFolder, locate_cache
from fewlabel.papers.figures import ImageGrid
from fewlabel.papers.results import Result, read_manifest

OLD_MODEL = Path(__file__).with_name("format-2")


def write(path, text, **options):
    with OutputFile(path, **options).write() as draft:
        draft.write_text(text)


def read_all(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def test_only_an_unchanged_result_is_destroyed(tmp_path, capsys):
    table = tmp_path / "p.csv"
    write(table, "first", overwrite=False)
    with pytest.raises(FewlabelError, match="--overwrite"):
        write(table, "second", overwrite=False)
    write(table, "second", overwrite=True)
    assert (read_all(tmp_path), capsys.readouterr().err) == ({"p.csv": b"second"}, "")
    for edit in ("mine", "mine too"):
        table.write_text(edit)
        write(table, "third", overwrite=True)
    kept = {"p.backup-1.csv": b"mine", "p.backup-2.csv": b"mine too"}
    assert read_all(tmp_path) == kept | {"p.csv": b"third"}
    assert "kept as p.backup-2.csv" in capsys.readouterr().err
    assert set(read_all(locate_cache() / "written").values()) == {b""}


def test_without_a_ledger_the_rule_is_only_more_careful(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWLABEL_CACHE", str(tmp_path / "p.csv" / "impossible"))
    (tmp_path / "p.csv").touch()
    for text in ("first", "second"):
        write(tmp_path / "p.csv", text, overwrite=True)
    assert read_all(tmp_path) == {"p.backup-1.csv": b"first", "p.csv": b"second"}


def test_an_input_is_refused_by_any_of_its_names(tmp_path):
    write(tmp_path / "p.csv", "ours", overwrite=False)
    (tmp_path / "link.csv").symlink_to(tmp_path / "p.csv")
    with pytest.raises(FewlabelError, match="also the input"):
        OutputFile(tmp_path / "p.csv", overwrite=True, reads=[None, [str(tmp_path / "link.csv")]])


def test_a_file_that_appears_during_the_work_costs_neither_file(tmp_path):
    output = OutputFile(tmp_path / "p.csv", overwrite=False)
    (tmp_path / "p.csv").write_text("mine")
    with pytest.raises(FewlabelError, match=r"kept as .*p\.new-1\.csv"), output.write() as draft:
        draft.write_text("result")
    assert read_all(tmp_path) == {"p.csv": b"mine", "p.new-1.csv": b"result"}


@pytest.mark.parametrize("edited", [False, True])
def test_a_table_that_is_open_in_excel_costs_neither_file(tmp_path, monkeypatch, edited):
    table = tmp_path / "p.csv"
    write(table, "old", overwrite=False)
    table.write_text(old := "edited" if edited else "old")

    def refuse_if_open(move):
        def refuse(source, target):
            if table in (Path(source), Path(target)):
                raise PermissionError(13, "The file is used by another process")
            move(source, target)

        return refuse

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, refuse_if_open(getattr(os, name)))
    with pytest.raises(FewlabelError, match=r"open in another program.*p\.new-1\.csv"):
        write(table, "new", overwrite=True)
    assert read_all(tmp_path) == {"p.csv": old.encode(), "p.new-1.csv": b"new"}


def test_a_draft_lies_in_a_folder_with_ordinary_permissions(tmp_path):
    """On Windows, what is made in an owner-only folder stays owner-only after a rename."""
    (tmp_path / "plain").mkdir()
    with OutputFolder(tmp_path / "out").write() as draft:
        draft.mkdir()
        modes = {stat.S_IMODE(f.stat().st_mode) for f in (draft, draft.parent, tmp_path / "plain")}
    assert len(modes) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="lists open files through /proc")
def test_no_command_moves_or_removes_a_file_that_it_has_open(run, data, tmp_path, monkeypatch):
    moved_while_open = []

    def watch(operation):
        def watched(*paths, **options):
            held = [Path(os.path.realpath(fd)) for fd in Path("/proc/self/fd").iterdir()]
            for path in map(Path, paths):
                if path.is_relative_to(tmp_path) and any(f.is_relative_to(path) for f in held):
                    moved_while_open.append(path)
            operation(*paths, **options)

        return watched

    for name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(os, name, watch(getattr(os, name)))
    model = tmp_path / "model"
    for _ in range(2):
        fit = ["fit", data / "train", "--out", model, "--steps", 1, "--init", "none"]
        assert run(*fit, "--overwrite")[0] == 0
        for command, name in (("predict", "p.csv"), ("embed", "e.npz")):
            assert run(command, model, data, "--out", tmp_path / name, "--overwrite")[0] == 0
    assert moved_while_open == []
    names = ["e.npz", "model", "model.metrics.jsonl", "model.report.html", "p.csv"]
    assert sorted(path.name for path in tmp_path.iterdir()) == names


def test_a_model_proves_itself_and_an_edited_one_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWLABEL_CACHE", str(tmp_path / "no ledger"))
    model, folder = fewlabel.load(OLD_MODEL), tmp_path / "out" / "model"
    shutil.copytree(OLD_MODEL, folder)
    for _ in range(2):
        model.save(folder, overwrite=True)
    assert list(folder.parent.iterdir()) == [folder]

    renamed = (folder / "model.json").read_text().replace("    2\n", '    "smooth"\n')
    for number, (name, text) in enumerate(
        {"model.json": renamed, "weights.safetensors": "x"}.items()
    ):
        (folder / name).write_text(text)
        model.save(folder, overwrite=True)
        assert (folder.with_name(f"model.backup-{number + 1}") / name).read_text() == text


@pytest.mark.parametrize("description", [{"format": "layers-model"}, [], "text"])
def test_another_tools_model_is_refused(tmp_path, description):
    (tmp_path / "model.json").write_text(json.dumps(description))
    (tmp_path / "weights.safetensors").write_text("theirs")
    with pytest.raises(FewlabelError, match="not fewlabel's to replace"):
        prepare_model_folder(tmp_path, overwrite=True)


@pytest.mark.parametrize(
    "command",
    [
        ["predict", OLD_MODEL, "--out", "out.csv"],
        ["embed", OLD_MODEL, "--out", "out.npz"],
        ["evaluate", OLD_MODEL, "--report", "out.html"],
        ["preview", "--out", "out.png"],
    ],
)
def test_every_command_keeps_a_file_of_the_users(run, data, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path(command[-1]).write_text("path,label,confidence,error")
    assert "already exists" in run(*command, data / "test")[0]
    assert run(*command, data / "test", "--overwrite")[0] == 0
    assert [file.read_text() for file in tmp_path.glob("out.*.*")] == [
        "path,label,confidence,error"
    ]


def test_a_report_needs_no_flag_and_an_edited_one_is_kept(run, data, tmp_path):
    evaluate = ["evaluate", OLD_MODEL, data, "--report", page := tmp_path / "r.html"]
    assert run(*evaluate)[0] == run(*evaluate)[0] == 0
    assert list(tmp_path.iterdir()) == [page]
    page.write_bytes(edited := page.read_bytes() + b"my notes")
    assert run(*evaluate)[0] == 0
    assert (tmp_path / "r.backup-1.html").read_bytes() == edited


def test_suggest_keeps_labels_under_any_header(run, data, tmp_path):
    table = tmp_path / "t.csv"
    suggest = ["suggest", OLD_MODEL, data, "--count", 2, "--out", table, "--overwrite"]
    for text in ("path,finding\na.png,cat", "path,label\na.png,,note", "path,label\na.png,cat,"):
        table.write_text(text)
        assert "holds labels" in run(*suggest)[0]
    table.write_text('path,label\r\n"a,b.png",\r\n')
    assert run(*suggest)[0] == 0


def test_closed_pipes_cost_neither_the_model_nor_its_report(data, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    model = tmp_path / "model"
    fit = ["fit", data / "train", "--out", model, "--steps", "1", "--init", "none"]
    evaluate = ["evaluate", model, data, "--report", tmp_path / "test.html"]
    script = f"""
from fewlabel.cli import main
for arguments in {[[*map(str, command)] for command in (fit, evaluate)]}:
    try:
        main(arguments)
    except SystemExit as stop:
        assert stop.code == 0
"""
    with open(writer) as closed:
        subprocess.run([sys.executable, "-c", script], stdout=closed, stderr=closed, check=True)
    assert len(list(tmp_path.glob("*.html"))) == 2


def test_an_experiments_results_follow_the_rule(tmp_path):
    model, out = fewlabel.load(OLD_MODEL).model_, tmp_path / "results"
    figure = [ImageGrid(caption="", images=np.zeros((1, 3, 8, 8), np.float32), columns=1)]
    result = Result(title="t", method="m", rows=[{"a": 1}], figure=figure, model=model)
    for _ in range(2):
        result.write(OutputFolder(out, read_manifest, overwrite=True))
    assert list(tmp_path.iterdir()) == [out]
    (out / "results.md").write_text("my notes")
    result.write(OutputFolder(out, read_manifest, overwrite=True))
    assert (tmp_path / "results.backup-1" / "results.md").read_text() == "my notes"
    (out / "model" / "notes.txt").write_text("mine")
    with pytest.raises(FewlabelError, match=r"to replace \(model/notes.txt\)"):
        OutputFolder(out, read_manifest, overwrite=True)
