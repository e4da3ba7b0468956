import hashlib
import json
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import safetensors.torch
import torch
from samples import scratched_plates, stripes, write_backbone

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
        monkeypatch.setattr(Path, "write_bytes", fail)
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


def test_one_changed_bit_of_the_weights_is_found(copy):
    content = bytearray((copy / "weights.safetensors").read_bytes())
    content[-100] ^= 1
    (copy / "weights.safetensors").write_bytes(content)
    with pytest.raises(FewlabelError, match="not the file that was saved"):
        fewlabel.load(copy)


def test_any_wrong_value_in_the_description_is_named(copy):
    whole = json.loads((copy / "model.json").read_text())
    (branch,) = whole["branches"]
    places = [
        (whole, key)
        for key in (
            "format",
            "classes",
            "branches",
            "preprocessing",
            "settings",
            "shares",
            "image_shape",
        )
    ]
    places += [
        (part, key) for part in (branch, branch["network"], whole["preprocessing"]) for key in part
    ]
    for part, key in places:
        # Any text can name an encoder.
        for value in ("x", [1], float("nan"))[key == "encoder" :]:
            with patch.dict(part, {key: value}):
                (copy / "model.json").write_text(json.dumps(whole))
            with pytest.raises(FewlabelError, match=r"damaged|Upgrade"):
                fewlabel.load(copy)


def fixed_images():
    y, x = np.indices((16, 16))
    return np.stack([y % 8 * 25, x % 8 * 25, x + y + 100])[..., None].repeat(3, 3).astype(np.uint8)


def test_a_model_of_format_4_opens_whole():
    model, (images, labels) = fewlabel.load(Path(__file__).with_name("format-4")), stripes(8)
    expected = [[-1.245, -3.714, -0.374], [-2.861, -1.678, -0.28], [-3.691, -5.468, -0.03]]
    np.testing.assert_allclose(np.log(model.predict_proba(fixed_images())), expected, atol=0.01)
    assert [row.unfamiliar for row in model.predict_rows(fixed_images())] == [True, False, False]
    assert model.shares_ == pytest.approx([0.74, 0.13, 0.13], abs=1e-3)
    assert (model.model_.confusion.trace(), model.model_.image_shape) == (24, (16, 16))
    assert model.evaluate(images[:, ::-1], labels).near_copies == 24


def test_a_model_of_format_3_opens_whole(monkeypatch):
    """It has all three encoders, and the last of these images takes its early exit."""
    monkeypatch.setattr("fewlabel.inference.runtime.has_native_bfloat16", lambda device: False)
    model = fewlabel.load(Path(__file__).with_name("format-3"))
    expected = [
        [0.0, -22.326, -28.031],
        [0.0, -22.704, -23.555],
        [-7.891, -7.715, -0.001],
    ]
    np.testing.assert_allclose(np.log(model.predict_proba(fixed_images())), expected, atol=0.01)
    assert (model.estimate_.images, len(model.model_.seen.labeled)) == (24, 24)


def test_a_model_of_format_2_opens_whole():
    model = fewlabel.load(Path(__file__).with_name("format-2"))
    expected = [
        [0.01399, 0.98083, 0.00518],
        [0.01439, 0.97990, 0.00571],
        [0.00756, 0.72808, 0.26435],
    ]
    np.testing.assert_allclose(model.predict_proba(fixed_images()), expected, atol=1e-4)
    assert model.estimate_.images == 30


def test_a_model_of_format_1_opens_whole():
    """The folder is as it was saved. Never make it anew: every later version must open it."""
    model = fewlabel.load(Path(__file__).with_name("format-1"))
    preprocessing = model.model_.preprocessing
    assert model.classes_.tolist() == ["across", "down", "plain"]
    assert (preprocessing.size, preprocessing.bands, preprocessing.dtype, preprocessing.stack) == (
        16,
        3,
        "uint8",
        "max",
    )
    expected = [
        [0.00995, 0.01513, 0.97492],
        [0.02921, 0.95195, 0.01884],
        [0.00475, 0.02307, 0.97218],
    ]
    np.testing.assert_allclose(model.predict_proba(fixed_images()), expected, atol=1e-4)
    assert (len(model.model_.seen.labeled), len(model.model_.seen.unlabeled)) == (24, 3)
    assert model.evaluate(*stripes(5, seed=1)).accuracy == 1


def test_a_marks_model_of_format_2_opens_whole_and_can_be_started_from():
    folder, (images, labels) = (
        Path(__file__).with_name("format-2-marks"),
        scratched_plates(24, 0, size=64),
    )
    found = fewlabel.load(folder).predict_proba(images[:3])[:, 1]
    np.testing.assert_allclose(found, [0.78948, 0.29878, 0.42884], atol=1e-4)
    again = fewlabel.Classifier(init=folder, steps=2, verbose=False).fit(images, labels)
    assert again.model_.settings["weights"] == {"defects": 1}
    assert np.array_equal(again.transform(images), fewlabel.load(folder).transform(images))


@pytest.mark.parametrize(
    ("architecture", "arguments"), [("test_resnet", {}), ("test_vit", {"img_size": 32})]
)
def test_a_backbone_of_format_2_opens_whole_and_can_be_started_from(
    architecture, arguments, tmp_path
):
    """The smallest backbone is too large to keep, so this writes one as version 0.3.0 did."""
    network = write_backbone(tmp_path / "net", architecture, num_classes=0, **arguments)
    tensors = {f"network.layers.0.model.{name}": x for name, x in network.state_dict().items()}
    for name, value in (("mean", 0.4), ("deviation", 0.2)):
        tensors[f"network.layers.0.{name}"] = torch.full((3, 1, 1), value)
    tensors |= {f"seen.{name}": torch.arange(0) for name in ("labeled", "unlabeled")}
    weights = safetensors.torch.save(tensors)
    description = json.loads((Path(__file__).with_name("format-2") / "model.json").read_text())
    description["preprocessing"]["size"] = 16
    description |= {
        "classes": [],
        "settings": {},
        "network": {"notation": f"timm:{architecture}", "size": 32},
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
    }
    (tmp_path / "model.json").write_text(json.dumps(description))
    (tmp_path / "weights.safetensors").write_bytes(weights)

    images, labels = stripes(4)
    pixels = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    expected = network((torch.nn.functional.interpolate(pixels, 32, mode="bicubic") - 0.4) / 0.2)
    np.testing.assert_allclose(
        fewlabel.load(tmp_path).transform(images), expected.detach(), atol=1e-4
    )
    again = fewlabel.Classifier(init=tmp_path, steps=2, verbose=False).fit(images, labels)
    np.testing.assert_allclose(again.transform(images), expected.detach(), atol=1e-4)
