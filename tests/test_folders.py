import io
import shutil
import tarfile
import unicodedata
from pathlib import Path

import pytest
from samples import write_classes

from fewlabel import FewlabelError
from fewlabel.data import listing
from fewlabel.data.images import sort_classes
from fewlabel.data.sources import drop_repeats, find_images, find_labeled
from fewlabel.progress import QUIET


def tree(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def labels(root, purpose="train"):
    entries = find_labeled(root, None, purpose, QUIET)
    return {Path(entry.source).relative_to(root).as_posix(): entry.label for entry in entries}


def test_litter_is_never_an_image_or_a_class(tmp_path):
    litter = [".DS_Store", "a/._1.jpg", "__MACOSX/a/1.jpg", "a/Thumbs.db", "notes/readme.txt"]
    tree(tmp_path, "a/1.JPG", "b/deep/2.png", ".ipynb_checkpoints/3.png", *litter)
    assert labels(tmp_path) == {"a/1.JPG": "a", "b/deep/2.png": "b"}


def test_splits_and_wrappers_are_never_classes(tmp_path):
    splits = [f"set/{split}/{name}/1.png" for split in ("train", "val", "test") for name in "ab"]
    tree(tmp_path, *splits, "set/unlabeled/1.png")
    unlabeled = {"set/unlabeled/1.png": None}
    assert labels(tmp_path) == {"set/train/a/1.png": "a", "set/train/b/1.png": "b"} | unlabeled
    assert (
        labels(tmp_path, "test") == {"set/test/a/1.png": "a", "set/test/b/1.png": "b"} | unlabeled
    )


def test_train_can_be_a_class_but_test_is_never_trained_on(tmp_path, capsys):
    tree(tmp_path, "bus/1.png", "train/1.png", "test/1.png", "loose.png")
    assert labels(tmp_path) == {"bus/1.png": "bus", "train/1.png": "train", "loose.png": None}
    assert f"Left out 1 image in {tmp_path / 'test'}" in capsys.readouterr().err
    assert len(find_images(tmp_path, QUIET, "train")) == 3
    assert len(find_images(tmp_path, QUIET)) == 4


def test_class_names_stay_text_in_natural_order(tmp_path):
    names = ["1", "2", "007", "10", "NA", "é t", "猫"]
    tree(tmp_path, *(f"{unicodedata.normalize('NFD', name)}/a.png" for name in names))
    assert sort_classes(labels(tmp_path).values()) == names


def test_classes_that_differ_in_capitals_are_refused():
    with pytest.raises(FewlabelError, match="'Cat' and 'cat'"):
        sort_classes(["cat", "Cat", "dog"])


def test_links_are_followed_once(tmp_path):
    root = tree(tmp_path / "root", "b/1.png")
    (root / "linked").symlink_to(tree(tmp_path / "elsewhere", "2.png"))
    (root / "a").symlink_to(root / "b")
    (root / "b" / "loop").symlink_to(root)
    (root / "b" / "see").symlink_to(tree(root / "c", "3.png"))
    (root / "b" / "itself").symlink_to("itself")
    assert labels(root) == {"b/1.png": "b", "c/3.png": "c", "linked/2.png": "linked"}


def test_a_file_given_twice_counts_once_and_keeps_its_label(tmp_path):
    tree(tmp_path, "a/1.png", "b/2.png")
    entries = find_images(tmp_path, QUIET) + find_labeled(tmp_path, None, "train", QUIET)
    assert [entry.label for entry in drop_repeats(entries)] == ["a", "b"]
    relabeled = find_labeled(tmp_path / "a", ["c"], "train", QUIET)
    with pytest.raises(FewlabelError, match="two labels, 'a' and 'c'"):
        drop_repeats(entries + relabeled)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_reads_as_its_folder(tmp_path, kind):
    folder = write_classes(tmp_path / "set" / "train", each=4).parent
    (folder / "train" / "down" / "same.png").hardlink_to(folder / "train" / "down" / "4.png")
    tree(folder, "__MACOSX/train/down/._1.png", "test/down/1.png", "train/é/.hidden.png")
    archive = Path(shutil.make_archive(tmp_path / "a", kind, folder))
    unpacked, packed = (find_labeled(root, None, "train", QUIET) for root in (folder, archive))
    assert [(Path(e.source).read_bytes(), e.label) for e in unpacked] == [
        (e.source, e.label) for e in packed
    ]
    assert packed[0].name == str(archive / "train" / "across" / "0.png")


def test_a_damaged_or_huge_archive_is_refused(tmp_path, monkeypatch):
    archive = Path(shutil.make_archive(tmp_path / "a", "zip", write_classes(tmp_path / "set", 1)))
    monkeypatch.setattr(listing, "MOST_UNPACKED_BYTES", 100)
    with pytest.raises(FewlabelError, match="Unpack it"):
        find_images(archive, QUIET)
    archive.write_bytes(archive.read_bytes()[:-50])
    with pytest.raises(FewlabelError, match="Cannot read the archive"):
        find_images(archive, QUIET)


def test_held_out_folders_at_any_depth_are_only_for_scoring(tmp_path):
    tree(
        tmp_path, *(f"{name}/{split}/1.png" for name in "ab" for split in ("train", "test", "val"))
    )
    tree(tmp_path, "unlabeled/test/1.png")
    assert labels(tmp_path) == {"a/train/1.png": "a", "b/train/1.png": "b"}
    assert [name for name, label in labels(tmp_path, "test").items() if label] == [
        "a/test/1.png",
        "b/test/1.png",
    ]
    assert len(find_images(tmp_path, QUIET, "train")) == 2


def test_valid_is_a_split_beside_train_and_a_class_beside_invalid(tmp_path):
    tree(tmp_path, "train/valid/1.png", "train/invalid/1.png", "valid/valid/1.png")
    assert labels(tmp_path) == {"train/valid/1.png": "valid", "train/invalid/1.png": "invalid"}
    assert len(find_images(tmp_path, QUIET, "train")) == 2


def test_nothing_in_an_archive_leads_outside_it(tmp_path):
    (tmp_path / "private.png").write_bytes(b"private")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name in ("../up.png", str(tmp_path / "absolute.png")):
            member = tarfile.TarInfo(name)
            member.size = 6
            tar.addfile(member, io.BytesIO(b"inside"))
        for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE):
            link = tarfile.TarInfo(f"z{kind.decode()}.png")
            link.type, link.linkname = kind, str(tmp_path / "private.png")
            tar.addfile(link)
    entries = find_images(tmp_path / "a.tar", QUIET)
    assert sorted(entry.source for entry in entries) == [b"", b"", b"inside", b"inside"]
    assert all(Path(entry.name).resolve().is_relative_to(tmp_path / "a.tar") for entry in entries)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tar", "private.png"]


@pytest.mark.parametrize("splits", [("training_set", "Test Set"), ("seg_train", "seg_test")])
def test_other_names_of_splits(tmp_path, splits):
    tree(tmp_path, *(f"{split}/{name}/1.png" for split in splits for name in ("cup", "test_tube")))
    for split, purpose in zip(splits, ("train", "test"), strict=True):
        assert labels(tmp_path, purpose) == {f"{split}/{x}/1.png": x for x in ("cup", "test_tube")}


def test_a_test_split_without_labels(tmp_path):
    tree(tmp_path, "train/a/1.png", "test/unlabeled/1.png")
    assert labels(tmp_path, "test") == {"test/unlabeled/1.png": None}
