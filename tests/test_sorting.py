import shutil
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import pytest
from samples import stripes, write_image

from fewlabel import Classifier, FewlabelError
from fewlabel.inference.sorting import plan_targets

X, Y = stripes(1, seed=1)


@pytest.fixture
def images(tmp_path):
    for name, image in {"a/1.png": X[0], "b/1.png": X[0], "2.png": X[1]}.items():
        write_image(tmp_path / "in" / name, image)
    (tmp_path / "in" / "bad.png").touch()
    return tmp_path / "in"


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.png")
    }


@pytest.mark.parametrize("how", ["copy", "link", "archive"])
def test_each_image_goes_to_its_class_and_none_is_lost(run, model, images, tmp_path, how):
    source = shutil.make_archive(tmp_path / "a", "zip", images) if how == "archive" else images
    before, folder = files_in(images), tmp_path / "sorted"
    predict = ["predict", model, source, "--out", folder / "p.csv", "--sort-into", folder]
    assert run(*predict, *["--link"] * (how == "link"))[0] == 0
    expected = {"across/a/1.png": "a/1.png", "across/b/1.png": "b/1.png", "down/2.png": "2.png"}
    assert files_in(folder) == {name: before[old] for name, old in expected.items()}
    assert (folder / "down" / "2.png").is_symlink() == (how == "link")
    assert "not fewlabel's to replace" in run(*predict, "--overwrite")[0]
    assert files_in(images) == before


def test_a_class_name_never_leads_outside_the_folder(images, tmp_path):
    model = Classifier(init="none", steps=20, verbose=False).fit(
        stripes(8)[0], np.repeat(["..", "/a", "c"], 8)
    )
    model.predict_rows(images, sort_into=tmp_path / "sorted")
    assert sorted(path.name for path in (tmp_path / "sorted").iterdir()) == ["%2E%2E", "%2Fa"]
    with pytest.raises(FewlabelError, match="not a file of its own"):
        model.predict_rows(X, sort_into=tmp_path / "other")


def plan(kind, labeled):
    return [t.as_posix() for t in plan_targets([*map(kind, labeled)], [*labeled.values()])]


def test_names_that_windows_reserves_are_escaped():
    labeled = {"/in/NUL.png": "CON", "/in/a./b.png": "nul.txt", "/in/console.png": "com1"}
    expected = ["%43ON/%4EUL.png", "%6Eul.txt/a%2E/b.png", "%63om1/console.png"]
    assert plan(PurePosixPath, labeled) == expected


def test_names_that_some_systems_take_for_one_stay_apart():
    labeled = {"/in/a.png": "cat", "/in/A.png": "cat", "/in/b.png": "Cat"}
    labeled |= {"/in/\u00e9.png": "a/b", "/in/e\u0301.png": "a/b", "/in/c.png": "a%2Fb"}
    assert plan(PurePosixPath, labeled) == [
        *("cat/a.png", "cat/A (2).png", "Cat (2)/b.png"),
        *("a%2Fb/\u00e9.png", "a%2Fb/e\u0301 (2).png", "a%2Fb (2)/c.png"),
    ]


def test_images_on_several_drives_get_a_folder_for_each():
    labeled = dict.fromkeys(["C:/in/a.png", "D:/in/a.png", "//nas/lab/a.png"], "x")
    assert plan(PureWindowsPath, labeled) == ["x/C/in/a.png", "x/D/in/a.png", "x/nas lab/a.png"]


def test_links_that_are_not_allowed_are_refused_at_once(classifier, images, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(22, "A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    with pytest.raises(FewlabelError, match="Leave out --link"):
        classifier.predict_rows(images, sort_into=tmp_path / "sorted", link=True)
    assert list(tmp_path.iterdir()) == [images]
