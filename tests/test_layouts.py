"""Folders as other tools lay them out."""

import pickle
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from samples import noise, write_files, write_image

from fewlabel import FewlabelError
from fewlabel.config import Reading
from fewlabel.data.decode import decode
from fewlabel.data.sources import find_images, find_labeled
from fewlabel.progress import QUIET


def count(root, purpose="train", **options):
    return Counter(e.label for e in find_labeled(root, None, purpose, QUIET, Reading(**options)))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        *[
            ("train", name)
            for name in ("dev", "eval", "hold-out", "test1", "partial-test", "valid")
        ],
        ("train2017", "val2017"),
        ("cats_train", "cats_test"),
        ("TrainSet", "TestSet"),
        ("cats", "cats_test"),
        ("x/Training/images", "x/Testing/images"),
        ("", "final_test"),
    ],
)
def test_splits_by_any_usual_name(tmp_path, train, test):
    names = [Path(train, x, f"{n}.png") for x in "ab" for n in (1, 2)]
    write_files(tmp_path, *names, *(Path(test, x, "1.png") for x in "ab"))
    assert count(tmp_path) == {"a": 2, "b": 2}
    assert count(tmp_path, "test") == {"a": 1, "b": 1}
    assert len(find_images(tmp_path, QUIET, "train")) == 4


@pytest.mark.parametrize(
    "classes",
    [
        "test_tube cup", "test_tube train bus", "valid invalid", "valid invalid train",
        "freight_train toy_train", "toy_train test_tube", "covid_test blood_test", "contest latest",
        "mask no_mask", "label bottle", "-1 0 1",
    ],
)  # fmt: skip
@pytest.mark.parametrize("name", ["{}/1.png", "train/{}/1.png", "{}/cam1/1.png"])
def test_ordinary_classes_are_not_splits_or_masks(tmp_path, classes, name):
    write_files(tmp_path, *map(name.format, classes.split()))
    assert count(tmp_path) == Counter(classes.split())


def test_a_class_with_its_split_in_its_name(tmp_path):
    write_files(tmp_path, *(f"{x}_{split}/1.png" for x in "ab" for split in ("train", "test")))
    assert count(tmp_path) == count(tmp_path, "test") == {"a": 1, "b": 1}


def test_train_with_subfolders_beside_other_classes_is_asked_about(tmp_path):
    write_files(tmp_path, *(f"{x}/cam{n}/1.png" for x in ("bus", "train") for n in (1, 2)))
    with pytest.raises(FewlabelError, match=r"bus, train, or else cam1, cam2.*--label-pattern"):
        count(tmp_path)
    assert count(tmp_path, label_pattern="^([^/]+)/") == {"bus": 2, "train": 2}


@pytest.mark.parametrize("name", ["no_label", "_unlabeled", "Unlabelled images"])
def test_folders_without_labels(tmp_path, name):
    write_files(tmp_path, "a/1.png", "b/1.png", f"{name}/1.png")
    assert count(tmp_path) == {"a": 1, "b": 1, None: 1}


def test_labels_and_groups_in_file_names(tmp_path):
    write_files(tmp_path, "train/elm.P1.jpg", "train/oak.P2.jpg", "test1/1.jpg")
    assert count(tmp_path) == {None: 2}
    reading = Reading(label_pattern="^([a-z]+)", group_pattern=r"P\d")
    entries = find_labeled(tmp_path, None, "train", QUIET, reading)
    assert [(e.label, e.group) for e in entries] == [("elm", "P1"), ("oak", "P2")]
    with pytest.raises(FewlabelError, match="no regular expression"):
        Reading(label_pattern="(")


@pytest.mark.parametrize(
    ("table", "content"),
    [
        ("set/metadata.csv", "file_name,label\npart0/007.png,elm\npart1/8.png,oak\n"),
        (
            "set/metadata.jsonl",
            '{"file_name":"007.png","label":"elm"}\n{"file_name":"8.png","label":"oak"}',
        ),
        ("set/_classes.csv", "filename, elm, oak\n007.png, 1, 0\n8.png, 0, 1\n"),
        ("mine.csv", "id,label\n7,elm\n8,oak\n"),
        ("meta/list.txt", "7,elm\n8,oak\n"),
    ],
)
def test_a_table_in_a_folder_or_archive_gives_the_labels(tmp_path, table, content):
    root = write_files(tmp_path / "root", "set/part0/007.png", "set/part1/8.png", "set/part1/9.png")
    (root / table).parent.mkdir(exist_ok=True)
    (root / table).write_text(content)
    (root / "readme.txt").write_text("Photos of trees.\n")
    for data in (root, shutil.make_archive(root, "zip", root)):
        assert count(data) == {"elm": 1, "oak": 1, None: 1}


def test_other_tables_leave_class_folders_as_they_are(tmp_path):
    write_files(tmp_path, "a/1.png", "a/2.png", "b/3.png", "unlabeled/4.png")
    (tmp_path / "out.csv").write_text("path,label,confidence,error\na/1.png,b,0.6,\n")
    (tmp_path / "next.csv").write_text("path,label\nunlabeled/4.png,\n")
    (tmp_path / "metadata.csv").write_text("file,patient\na/1.png,P1\n")
    (tmp_path / "labels.csv").write_text("ClassId,Name\n0,a\n1,b\n")
    (tmp_path / "labels.txt").write_text("1 a\n2 b\n")
    assert count(tmp_path) == {"a": 2, "b": 1, None: 1}
    assert find_labeled(tmp_path, None, "train", QUIET)[0].group == "P1"
    (tmp_path / "next.csv").write_text("path,label\nunlabeled/4.png,b\n")
    assert count(tmp_path) == {"a": 2, "b": 2}
    (tmp_path / "again.csv").write_text("path,label\nunlabeled/4.png,a\n")
    with pytest.raises(FewlabelError, match="Give the path of the table"):
        count(tmp_path)


def test_labels_under_an_unknown_header_are_asked_about(tmp_path):
    write_files(tmp_path, *(names := [f"part{n // 2}/{n}.png" for n in range(4)]))
    rows = "".join(f"{name},{kind}\n" for name, kind in zip(names, "abab", strict=True))
    (tmp_path / "metadata.csv").write_text("file_name,finding\n" + rows)
    with pytest.raises(FewlabelError, match="--label-column"):
        count(tmp_path)
    assert count(tmp_path, label_column="finding") == {"a": 2, "b": 2}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}/1.png", "{}/1_mask.png"),
        ("{}/1.jpg", "{}/GT-1.png"),
        ("{}/1.jpg", "{}/1.png"),
        ("{}/1.png", "ground_truth/{}/1_mask.png"),
        ("{}/1.png", "masks/{}/1.png"),
        ("{}/images/1.png", "{}/masks/1.png"),
        ("images/{}/1.png", "annotations/{}/1.png"),
    ],
)
def test_masks_are_named_and_left_out(tmp_path, image, mask, capsys):
    write_files(tmp_path, *map(image.format, "ab"))
    for label in "ab":
        write_image(tmp_path / mask.format(label), 255 * noise(16, 16, high=2))
    assert count(tmp_path) == {"a": 1, "b": 1}
    assert "Left out 2 masks" in capsys.readouterr().err
    assert [e.name for e in find_images(tmp_path, QUIET)] == [
        str(tmp_path / image.format(label)) for label in "ab"
    ]


@pytest.mark.parametrize(
    "names",
    [
        "A1_s1_w1 A1_s1_w2", "r01c01f01-ch1sk1 r01c01f01-ch2sk1", "x_DAPI x_GFP", "C1-x C2-x",
        "T31_B02 T31_B08", "x_blue x_red",
    ],
)  # fmt: skip
def test_files_of_channels_are_joined_by_the_option_that_the_message_gives(tmp_path, names):
    planes = noise(2, 2, 16, 16, dtype=np.uint16, high=4096)
    for label, image in zip("ab", planes, strict=True):
        for name, plane in zip(names.split(), image, strict=True):
            write_image(tmp_path / label / f"{name}.tif", plane)
    with pytest.raises(FewlabelError, match="--channel-pattern") as error:
        count(tmp_path)
    assert count(tmp_path, channel_pattern="none") == {"a": 2, "b": 2}
    reading = Reading().adapt_to(
        {"options": {"channel_pattern": str(error.value).split('"')[1]}}, 2
    )
    entries = find_labeled(tmp_path, None, "train", QUIET, reading)
    assert [entry.label for entry in entries] == ["a", "b"]
    (alone,) = find_images(entries[1].name, QUIET, None, reading)
    for entry in (entries[1], alone):
        pixels = decode(pickle.loads(pickle.dumps(entry.source)), 16)
        assert np.array_equal(pixels, np.dstack(planes[1]))


def test_an_image_that_lacks_a_channel_is_named(tmp_path):
    write_files(tmp_path, "a_w1.png", "a_w2.png", "b_w2.png")
    entries = find_images(tmp_path, QUIET, None, Reading(channel_pattern="_w(.)"))
    with pytest.raises(FewlabelError, match="has the channels 2, and the others 1, 2"):
        decode(entries[1].source, 16)


def test_fit_and_predict_join_channels_alike(tmp_path, run):
    for seed, name in enumerate(f"{x}.{n}_w{w}.png" for x in "ab" for n in (1, 2) for w in (1, 2)):
        write_image(tmp_path / "in" / name, noise(16, 16, seed=seed))
    options = "--channel-pattern", "_w(.)", "--label-pattern", "^([a-z])", "--init", "none"
    assert not run("fit", tmp_path / "in", "--out", tmp_path / "m", "--steps", 2, *options)[0]
    assert "on 4 images" in run("evaluate", tmp_path / "m", tmp_path / "in")[1]
    run("predict", tmp_path / "m", tmp_path / "in", "--out", tmp_path / "p.csv")
    assert len((tmp_path / "p.csv").read_text().splitlines()) == 1 + 4


@pytest.mark.parametrize("encoding", ["cp437", "utf-8"])
def test_zip_names_without_the_utf_8_mark(tmp_path, encoding):
    name = "chêne".encode(encoding)
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as zipped:
        zipped.writestr("#" * len(name) + "/1.png", b"image")
    archive.write_bytes(archive.read_bytes().replace(b"#" * len(name), name))
    assert count(archive) == {"chêne": 1}
