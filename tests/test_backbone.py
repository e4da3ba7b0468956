"""--init with a backbone from timm, from a folder, so that nothing is downloaded."""

import json

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from samples import noise, stripes

import fewlabel
from fewlabel.config import Options
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.fit.start import start_from

X, Y = stripes(6, size=32)


def start(init):
    return start_from(Options(init=init))


def saved(architecture, folder):
    torch.manual_seed(0)
    model = timm.create_model(architecture).eval()
    folder.mkdir()
    settings = model.pretrained_cfg | {"mean": [0.1, 0.2, 0.3], "std": [0.5, 0.4, 0.3]}
    (folder / "config.json").write_text(
        json.dumps({"architecture": architecture, "pretrained_cfg": settings})
    )
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    return model


def test_the_features_are_timms_own(tmp_path):
    reference, images = saved("test_resnet", tmp_path / "net"), torch.rand(2, 3, 32, 32)
    network = start(tmp_path / "net").model(Preprocessing(size=32, bands=3), 32).network
    mean, deviation = torch.tensor([[0.1, 0.2, 0.3], [0.5, 0.4, 0.3]])[..., None, None]
    reference.reset_classifier(0)
    torch.testing.assert_close(network(images), reference((images - mean) / deviation))


@pytest.mark.parametrize("architecture", ["test_vit", "test_resnet"])
def test_the_saved_classifier_needs_no_other_folder(architecture, tmp_path):
    saved(architecture, tmp_path / "net")
    model = fewlabel.Classifier(init=tmp_path / "net", steps=2, verbose=False)
    model.fit(X, Y, unlabeled=stripes(17, seed=1, size=32)[0]).save(tmp_path / "model")
    (tmp_path / "net" / "model.safetensors").unlink()
    loaded = fewlabel.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-5)
    assert loaded.score(X, Y) > 0.9
    assert loaded.estimate_.images == len(X)
    assert tmp_path.name not in (tmp_path / "model" / "model.json").read_text()


@pytest.mark.parametrize("bands", [1, 5])
def test_pretraining_adapts_it_to_any_bands(bands, tmp_path):
    saved("test_vit", tmp_path / "net")
    images = noise(8, 32, 32, bands, dtype=np.uint16)
    short, longer = (
        fewlabel.Embedder(init=tmp_path / "net", size=32, steps=steps, verbose=False).fit(images)
        for steps in (1, 3)
    )
    assert not np.allclose(short.transform(images), longer.transform(images))


def test_a_mistyped_folder_is_not_asked_of_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for name in ("runs/model", "model"):
        with pytest.raises(fewlabel.FewlabelError, match="no such folder"):
            start(name)


def test_a_folder_that_timm_cannot_load_is_named(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(fewlabel.FewlabelError, match=r"no model\.safetensors"):
        start(tmp_path)
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(fewlabel.FewlabelError, match="nor a backbone that timm can load"):
        start(tmp_path)


def test_what_a_backbone_cannot_do_is_refused(tmp_path):
    saved("test_vit", tmp_path / "net")
    for options, message in [
        ({"init": tmp_path / "net", "size": 40}, "at --size 40"),
        ({"init": tmp_path / "net", "method": "marks"}, "cannot learn from marks"),
        ({"network": "timm:test_vit"}, "would have no weights"),
    ]:
        with pytest.raises(fewlabel.FewlabelError, match=message):
            fewlabel.Classifier(steps=1, verbose=False, **options).fit(X, Y)
