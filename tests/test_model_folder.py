import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch

import fewlabel
from fewlabel import FewlabelError


@pytest.fixture
def copy(model, tmp_path):
    return shutil.copytree(model, tmp_path / "model")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_a_model_holds_two_files_and_no_path(model, data, tmp_path):
    fewlabel.Classifier(steps=1, init=model, verbose=False).fit(data).save(tmp_path)
    assert sorted(map(str, contents(tmp_path))) == ["model.json", "weights.safetensors"]
    assert "/" not in (tmp_path / "model.json").read_text()


def test_only_a_model_is_ever_replaced_and_only_when_asked(classifier, copy):
    with pytest.raises(FewlabelError, match="already exists"):
        classifier.save(copy)
    (copy / "model.json").write_text("{}")
    classifier.save(copy, overwrite=True)
    assert list(fewlabel.load(copy).classes_) == list(classifier.classes_)
    assert list(copy.parent.iterdir()) == [copy]

    (copy / "notes.txt").write_text("mine")
    with pytest.raises(FewlabelError, match=r"not fewlabel's to replace \(notes.txt\)"):
        classifier.save(copy, overwrite=True)
    assert (copy / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("step", ["writing", "renaming"])
def test_a_failed_save_leaves_the_old_model_whole(classifier, copy, monkeypatch, step):
    before, rename = contents(copy.parent), Path.rename

    def fail(*arguments):
        raise OSError("disk full")

    def fail_on_the_draft(path, target):
        return fail() if path.parent.name.startswith(".fewlabel") else rename(path, target)

    if step == "writing":
        monkeypatch.setattr(safetensors.torch, "save", fail)
    else:
        monkeypatch.setattr(Path, "rename", fail_on_the_draft)
    with pytest.raises(OSError, match="disk full"):
        classifier.save(copy, overwrite=True)
    assert contents(copy.parent) == before


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
def test_a_damaged_model_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-20])
    with pytest.raises(FewlabelError, match="is damaged"):
        fewlabel.load(copy)


def test_a_newer_format_asks_for_an_upgrade(copy):
    (copy / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(FewlabelError, match=r"format 99.*Upgrade"):
        fewlabel.load(copy)
