"""Tables in memory, Parquet, datasets and array files give what the plain arrays do."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow
import pytest
import torch
from PIL import Image
from pyarrow import parquet
from samples import CLASSES, stripes, write_image

from fewlabel import FewlabelError
from fewlabel.config import Reading
from fewlabel.data.sources import find_images, find_labeled, find_training_data
from fewlabel.fit.reading import group_labels, read_for_training
from fewlabel.progress import QUIET

X, Y = stripes(2)
INDICES = np.arange(6) // 2


def read(source, purpose="train", pixels=X, **columns):
    entries = find_labeled(source, None, purpose, QUIET, Reading(**columns))
    images = read_for_training(entries, QUIET, size=16)
    assert np.array_equal(images.pixels, pixels)
    return [entry.label for entry in images.entries]


def write_hub_table(path, images=X, labels=INDICES):
    files = [io.BytesIO() for _ in images]
    for image, file in zip(images, files, strict=True):
        Image.fromarray(image).save(file, "PNG")
    features = {"img": {"_type": "Image"}, "label": {"names": CLASSES, "_type": "ClassLabel"}}
    table = pyarrow.table(
        {
            "file": ["gone.png"] * len(files),
            "img": [{"bytes": file.getvalue(), "path": "gone.png"} for file in files],
            "label": labels,
        },
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    path.parent.mkdir(exist_ok=True)
    parquet.write_table(table, path)
    return path


def test_a_hub_table_has_named_classes_and_minus_one_for_none(tmp_path):
    file = write_hub_table(tmp_path / "a.parquet", labels=[*INDICES[:5], -1])
    assert read(file) == [*Y[:5], None]
    assert find_images(file, QUIET)[3].name == f"{file}[3]"
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(FewlabelError, match="not a valid Parquet file"):
        read(file)


@pytest.mark.parametrize("name", ["test-00000-of-00001", "x-test", "partial-test/0000", "dev"])
def test_of_a_folder_of_shards_the_test_split_is_never_trained_on(tmp_path, name):
    write_hub_table(tmp_path / "data" / "train-00000-of-00002.parquet", X[:4], INDICES[:4])
    write_hub_table(tmp_path / "data" / "train-00001-of-00002.parquet", X[4:], INDICES[4:])
    write_hub_table(tmp_path / "data" / f"{name}.parquet", ~X, [2] * 6)
    assert read(tmp_path) == [*Y]
    assert read(tmp_path, "test", ~X) == ["plain"] * 6


def test_pandas_tables_of_paths_or_of_images(tmp_path):
    paths = [write_image(tmp_path / f"{index}.png", image) for index, image in enumerate(X)]
    for images in (paths, [*map(str, paths)], [*X], [*map(Image.fromarray, X)]):
        frame = pd.DataFrame({"Class": pd.Categorical([*Y[:5], None]), "image": images})
        assert read(frame) == [*Y[:5], None]
    frame = pd.DataFrame({"photo": [path.name for path in paths], "kind": INDICES})
    frame.to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet", path_column="photo", label_column="kind") == [*INDICES]
    with pytest.raises(FewlabelError, match="path_column="):
        read(frame.assign(other=frame.photo))


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return {"image": Image.fromarray(X[index]), "label": INDICES[index]}


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return zip(map(Image.fromarray, X), INDICES, strict=True)


def test_pytorch_datasets():
    planar = torch.from_numpy(X).permute(0, 3, 1, 2)
    pairs = torch.utils.data.TensorDataset(planar, torch.from_numpy(INDICES))
    for dataset in (pairs, torch.utils.data.Subset(pairs, range(6)), [*pairs], Rows(), Stream()):
        labels = read(dataset)
        assert labels == [*INDICES]
        assert {type(label) for label in labels} == {int}
    assert read(torch.utils.data.TensorDataset(planar)) == [None] * 6


def test_array_files(tmp_path):
    np.savez(tmp_path / "a.npz", images=X, labels=Y, groups=INDICES)
    assert read(tmp_path / "a.npz") == [*Y]
    assert find_labeled(tmp_path / "a.npz", None, "train", QUIET)[5].group == 2
    np.savez(tmp_path / "a.npz", images=X, labels=Y.astype(object))
    with pytest.raises(FewlabelError, match="holds Python objects"):
        read(tmp_path / "a.npz")


def test_copies_and_groups_are_joined_into_one_side_of_any_split(capsys):
    groups = ["p1", "P1", None, "p2", None, None]
    entries = find_training_data(X[[0, 1, 1, 3, 4, 5]], Y, None, QUIET, groups=groups)
    labels = group_labels(read_for_training(entries, QUIET, size=16), QUIET)
    assert labels.groups.tolist() == [0, 0, 0, 1, 2, 3]
    assert "labels in images[1] (across) and images[2] (down)" in capsys.readouterr().err


def test_a_datasets_classes_get_their_names_and_a_bad_file_is_left_out(capsys):
    class Folder(torch.utils.data.Dataset):
        classes = CLASSES

        def __len__(self):
            return 7

        def __getitem__(self, index):
            if index == 6:
                raise OSError("cannot identify")
            return X[index], -1 if index == 5 else int(INDICES[index]), "a/path.png"

    assert read(torch.utils.data.Subset(Folder(), range(7))) == [*Y[:5], None]
    assert "images[6]: damaged" in capsys.readouterr().err


def test_a_column_of_splits_is_heeded():
    splits = ["train"] * 6 + ["Test"] * 6 + ["val"]
    frame = pd.DataFrame(
        {"image": [*X, *~X, X[0] // 2], "label": [*"a" * 6, *"b" * 7], "Split": splits}
    )
    assert (read(frame), read(frame, "test", ~X)) == (["a"] * 6, ["b"] * 6)
    assert len(find_images(frame, QUIET, "train")) == 6
    assert len(find_images(frame, QUIET)) == 13


def test_an_array_of_three_axes_is_read_by_its_labels_or_its_model():
    planar = np.zeros((3, 20, 20), np.uint8)
    assert [e.source.shape for e in find_labeled(planar, ["a"], "test", QUIET)] == [(3, 20, 20)]
    assert len(find_labeled(planar, [*"abc"], "train", QUIET)) == 3
    assert len(find_labeled(np.zeros((5, 4, 4)), [*"abcab"], "train", QUIET)) == 5
    for shape, bands, count in [
        ((3, 20, 20), 3, 1),
        ((3, 20, 20), 1, 3),
        ((4, 20, 20), 4, 1),
        ((4, 20, 20), 3, 4),
        ((1, 20, 20), 1, 1),
        ((20, 20, 6), 6, 1),
    ]:
        assert (
            len(find_images(np.zeros(shape), QUIET, None, Reading().adapt_to({}, bands))) == count
        )
    with pytest.raises(FewlabelError, match=r"one colour image or three grey ones.*array\[None\]"):
        find_images(planar, QUIET)


@pytest.mark.parametrize(
    ("y", "expected", "warning"),
    [
        ([0, 2, -1], [0, 2, None], "-1 is taken to mean no label"),
        ([0.0, 1.0, np.nan], [0, 1, None], ""),
        (["a", "e\u0301", "-1"], ["a", "\u00e9", None], "-1 is taken to mean no label"),
        ([-1, 1, 1], [-1, 1, 1], "-1 is taken for a class"),
        ([-2, -1, 0], [-2, -1, 0], "-1 is taken for a class"),
        (["NA", "a", None], ["NA", "a", None], "'NA' is taken for a class"),
    ],
)
def test_marks_for_no_label(y, expected, warning, capsys):
    assert [entry.label for entry in find_labeled(X[:3], y, "train", QUIET)] == expected
    assert warning in (said := capsys.readouterr().err)
    assert bool(said) == bool(warning)


@pytest.mark.parametrize("value", [0.5, np.inf])
def test_a_continuous_y_is_refused(value):
    with pytest.raises(ValueError, match="Unknown label type: continuous"):
        find_labeled(X[:3], [1.0, 2.0, value], "train", QUIET)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["007", " 7 ", None], ["007", "7", "None"]),
        ([1, 10, None], ["1", "10", "None"]),
        ([0.5, 1.0, 2.5], ["0.5", "1", "2.5"]),
        ([0, 1, -1], ["0", "1", "None"]),
    ],
)
def test_every_kind_of_table_gives_the_same_labels(tmp_path, labels, expected):
    paths = [str(write_image(tmp_path / f"{index}.png", X[index])) for index in range(3)]
    frame = pd.DataFrame({"path": paths * 2, "label": labels * 2})
    frame.to_csv(tmp_path / "t.csv")
    frame.to_excel(tmp_path / "t.xlsx")
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    files = [tmp_path / f"t.{ending}" for ending in ("csv", "xlsx", "parquet", "jsonl")]
    for table in (frame, *files, files):
        assert [*map(str, read(table, pixels=X[:3]))] == expected
