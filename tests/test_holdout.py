"""Held-out images are never trained on, whichever way they come in."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from samples import noise, write_files

from fewlabel import FewlabelError
from fewlabel.config import Reading
from fewlabel.data.sources import (
    drop_repeats,
    find_candidates,
    find_images,
    find_labeled,
    find_training_data,
)
from fewlabel.progress import QUIET

NAMES = ["0.png", "1.png", "2.png", "3.png"]


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path / "data", *NAMES))


def make_frame(**columns):
    return pd.DataFrame({"path": NAMES, "label": [*"abab"], **columns})


def trained(data, y=None, unlabeled=None, groups=None, **options):
    entries = find_training_data(data, y, unlabeled, QUIET, Reading(**options), groups)
    return [Path(entry.name).name for entry in drop_repeats(entries)]


def scored(data, y=None):
    return [Path(entry.name).name for entry in find_labeled(data, y, "test", QUIET)]


@pytest.mark.parametrize(
    ("header", "train", "held_out"),
    [
        *[("split", "train", word) for word in ("dev", "Hold-out", "test1", "val2017", "x", "")],
        ("split", "", "test"),
        ("split", "ｔｒａｉｎ", "test"),  # noqa: RUF001
        ("Partition", "Training", "not_train"),
        ("phase", "train", "eval"),
        ("Usage", "Training", "PublicTest"),
        ("which", "train", "test"),
        ("is_valid", False, True),
        ("is_training_image", 1, 0),
    ],
)
def test_a_split_column_is_heeded_on_every_way_in(header, train, held_out):
    frame = make_frame(**{header: [train, train, held_out, held_out]})
    frame.to_csv("labels.csv")
    archive = shutil.make_archive("../data", "zip")
    for data in (frame, "labels.csv", ".", archive, frame.to_dict("records")):
        assert trained(data) == sorted({*trained(data, unlabeled=NAMES)}) == NAMES[:2]
        assert scored(data) == NAMES[2:]
        assert len(find_images(data, QUIET)) == 4
        assert trained(data, [*"wxyz"]) == NAMES[:2]
        assert scored(data, [*"wxyz"]) == NAMES[2:]
        assert len(find_images(data, QUIET, "train")) == 2


def test_a_column_without_a_training_value_is_asked_about():
    frame = make_frame(partition=[0, 0, 1, 2])
    with pytest.raises(FewlabelError, match=r"whose partition is 0.*--split-column none"):
        trained(frame)
    assert trained(frame, split_column="none") == NAMES
    assert trained(make_frame(phase=["G1", "S", "G2", "M"], valid=[1, 1, 0, 1])) == NAMES


def test_a_held_out_image_is_recognised_in_any_form(tmp_path):
    frame, pool = make_frame(split=["train", "train", "train", "test"]), tmp_path / "pool"
    pool.mkdir()
    Image.fromarray(noise(16, 16, 3, seed=9)).save(pool / "new.png")
    shutil.copy("3.png", pool / "copy.png")
    (pool / "hard.png").hardlink_to("3.png")
    archive = shutil.make_archive(pool, "tar", pool)
    (pool / "soft.png").symlink_to(Path("3.png").absolute())
    for unlabeled in (pool, archive):
        assert trained(frame, unlabeled=unlabeled) == [*NAMES[:3], "new.png"]
    arrays = np.stack([noise(16, 16, 3, seed=seed) for seed in (3, 9)])
    for unlabeled in (arrays, arrays.transpose(0, 3, 1, 2), [*map(Image.fromarray, arrays)]):
        assert trained(frame, unlabeled=unlabeled) == [*NAMES[:3], "images[1]"]
    frame.to_csv("first.csv")
    make_frame().to_csv("second.csv")
    assert trained(["second.csv", "first.csv"]) == NAMES[:3]
    places, known = find_candidates(NAMES[::-1], "first.csv", QUIET)
    assert ([*places.values()], len(known)) == ([1, 2, 3], 3)


@pytest.mark.parametrize("key", ["{split}_{role}", "{role}_{split}"])
@pytest.mark.parametrize("roles", [("images", "labels"), ("x", "y")])
def test_an_array_file_in_splits(key, roles):
    images, arrays = noise(6, 16, 16, 3, seed=20), {}
    for split, rows in {"train": [0, 1], "val": [2, 3], "test": [4, 5]}.items():
        arrays[key.format(split=split, role=roles[0])] = images[rows]
        arrays[key.format(split=split, role=roles[1])] = np.array(rows)[:, None]
    np.savez("a.npz", **arrays)
    Image.fromarray(images[5]).save("copy.png")
    entries = find_training_data("a.npz", None, [*images[1:], "copy.png"], QUIET)
    assert [entry.label for entry in entries] == [0, 1, None]
    assert [entry.label for entry in find_labeled("a.npz", None, "test", QUIET)] == [4, 5]


def test_groups_survive_every_way_in():
    frame = make_frame(split=["train", "test", "train", "train"], patient=[*"pqrr"])
    bare = frame.drop(columns="patient")
    frame.to_csv("with.csv")
    bare.to_csv("without.csv")
    for data, y, groups in [
        (frame, [*"xyxy"], None),
        (bare, None, [*"pqrr"]),
        (bare, None, [*"prr"]),
        (["without.csv", "with.csv"], None, None),
        (["with.csv", "without.csv"], None, None),
    ]:
        entries = drop_repeats(find_training_data(data, y, NAMES, QUIET, groups=groups))
        assert [entry.group for entry in entries] == [*"prr"]


@pytest.mark.parametrize("read", [trained, scored])
def test_a_patient_on_both_sides_is_named(read, capsys):
    read(make_frame(split=["train", "train", "test", "test"], patient=["P1", "P2", "p2", "P3"]))
    assert "share 1 group: p2." in capsys.readouterr().err


def test_split_folders_and_table_names_count_in_tables_too(tmp_path):
    root = write_files(tmp_path / "set", "train/0.png", "train/1.png", "test/2.png", "3.png")
    (root / "labels.csv").write_text("path,label\ntrain/0.png,a\ntrain/1.png,b\ntest/2.png,a\n")
    assert trained(root / "labels.csv") == NAMES[:2]
    Path("train.csv").write_text("path,label\n0.png,a\n1.png,b\n")
    Path("test.txt").write_text("2.png a\n3.png b\n")
    assert (trained("."), scored(".")) == (NAMES[:2], NAMES[2:])
    assert len(find_images(".", QUIET, "train")) == 2
