"""Backbones from timm. They are tiny and come from a folder, so that nothing is downloaded."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from samples import noise, stripes, write_backbone

import fewlabel
from fewlabel.fit import stacking
from fewlabel.fit.encoders.pretrained import load_backbone

X, Y = stripes(6, size=32)
MEAN, DEVIATION = torch.tensor([[0.1, 0.2, 0.3], [0.5, 0.4, 0.3]])[..., None, None]
CONFIGS = [
    ("test_vit", {"depth": 4}),
    ("test_vit", {"depth": 3, "global_pool": "avg"}),
    ("test_resnet", {}),
    ("test_resnet", {"layers": [1, 2, 1, 1], "global_pool": "max"}),
]


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbones") / "vit"
    write_backbone(folder, "test_vit", depth=2)
    return folder


@pytest.fixture
def keep_all_encoders(monkeypatch):
    monkeypatch.setattr(stacking, "_LEAST_GAIN", -np.inf)


def fit(images=X, labels=Y, **options):
    return fewlabel.Classifier(**{"steps": 2, "verbose": False} | options).fit(images, labels)


def list_branches(estimator):
    return [branch.encoder for branch in estimator.model_.network.branches]


@pytest.mark.parametrize(("architecture", "arguments"), CONFIGS)
def test_a_saved_model_computes_what_timm_does(architecture, arguments, tmp_path):
    reference = write_backbone(tmp_path / "net", architecture, **arguments)
    images, labels = stripes(2, size=160)
    fit(images, labels, init=tmp_path / "net", size=160).save(tmp_path / "model")
    pixels = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        maps = reference.forward_features((pixels - MEAN) / DEVIATION)
        expected = reference.forward_head(maps, pre_logits=True)
    found = fewlabel.load(tmp_path / "model").transform(images)
    np.testing.assert_allclose(found[:, : expected.shape[1]], expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_transformers_pooled_layers_against_its_blocks(tmp_path):
    model, images = (
        write_backbone(tmp_path / "net", "test_vit", depth=4),
        torch.rand(2, 3, 160, 160),
    )
    backbone, _ = load_backbone(tmp_path / "net", bands=3, size=160, depths=(0.5, 0.75, 1.0))
    outputs = []
    for block in model.blocks:
        block.register_forward_hook(lambda _, given, tokens: outputs.append(model.norm(tokens)))
    model((images - MEAN) / DEVIATION)
    expected = [outputs[3][:, 0]]
    for layer in (3, 2, 1):
        expected += [outputs[layer][:, 1:].mean(dim=1), outputs[layer][:, 1:].amax(dim=1)]
    torch.testing.assert_close(backbone(images), torch.cat(expected, dim=1))
    assert (backbone.width, backbone.last_layer_width) == (7 * 64, 3 * 64)


@torch.no_grad()
def test_a_resnets_pooled_layers_against_its_stages(tmp_path):
    model, images = write_backbone(tmp_path / "net", "test_resnet"), torch.rand(2, 3, 64, 64)
    backbone, _ = load_backbone(tmp_path / "net", bands=3, size=64, depths=(0.6, 1.0))
    outputs = []
    for stage in (model.layer2, model.layer4):
        stage.register_forward_hook(lambda _, given, maps: outputs.append(maps))
    model.reset_classifier(0)
    expected = [model((images - MEAN) / DEVIATION)]
    for maps in reversed(outputs):
        expected += [maps.mean(dim=(2, 3)), maps.amax(dim=(2, 3))]
    torch.testing.assert_close(backbone(images), torch.cat(expected, dim=1))


@pytest.mark.usefixtures("keep_all_encoders")
@pytest.mark.parametrize("architecture", ["test_vit", "test_resnet"])
def test_the_saved_classifier_needs_no_other_folder(architecture, tmp_path):
    write_backbone(tmp_path / "net", architecture)
    model = fewlabel.Classifier(init=tmp_path / "net", size=64, steps=2, verbose=False)
    model.fit(X, Y, unlabeled=stripes(17, seed=1, size=32)[0]).save(tmp_path / "model")
    (tmp_path / "net" / "model.safetensors").unlink()
    loaded = fewlabel.load(tmp_path / "model")
    assert "backbone" in list_branches(loaded)
    np.testing.assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-5)
    assert loaded.score(X, Y) > 0.9
    assert loaded.estimate_.images == len(X)
    assert tmp_path.name not in (tmp_path / "model" / "model.json").read_text()


@pytest.mark.parametrize(
    ("bands", "dtype"),
    [
        (1, np.uint8),
        (1, np.uint16),
        (3, np.uint16),
        (2, np.uint8),
        (5, np.uint16),
        (13, np.float32),
    ],
)
def test_every_band_changes_the_features(bands, dtype, tiny_default_backbone):
    images = noise(6, 16, 16, bands, dtype=dtype)
    embedder = fewlabel.Embedder(steps=1, network="FC2", verbose=False).fit(images)
    changed = images[:1].repeat(bands + 1, axis=0)
    for band in range(bands):
        changed[1 + band, ..., band] = images[1, ..., band]
    width = embedder.model_.network.get_branch("backbone").network.width
    features = embedder.transform(changed)[:, :width]
    assert (np.abs(features[1:] - features[0]).max(axis=1) > 0.01).all()


@pytest.mark.parametrize("bands", [1, 5])
def test_pretraining_adapts_it_to_any_bands(bands, vit):
    images = noise(8, 32, 32, bands, dtype=np.uint16)
    short, longer = (
        fewlabel.Embedder(init=vit, size=32, steps=steps, verbose=False).fit(images)
        for steps in (1, 3)
    )
    assert not np.allclose(short.transform(images), longer.transform(images))


def test_fit_starts_from_what_pretrain_made_by_default(run, data, tmp_path, tiny_default_backbone):
    features, model = tmp_path / "features", tmp_path / "model"
    assert run("pretrain", data / "train", "--out", features, "--steps", 3)[0] == 0
    assert list_branches(fewlabel.load(features)) == ["backbone", "scratch"]
    (tiny_default_backbone / "model.safetensors").unlink()
    assert run("fit", data / "train", "--init", features, "--out", model, "--steps", 4)[0] == 0
    assert fewlabel.load(model).score(data / "test") == 1
    before, after = (
        fewlabel.load(folder).model_.network.get_branch("backbone").state_dict()
        for folder in (features, model)
    )
    torch.testing.assert_close(after, before, atol=0, rtol=0)


@pytest.mark.usefixtures("tiny_default_backbone", "keep_all_encoders")
def test_a_resumed_default_fit_ends_with_the_same_weights(run, interrupt_at, data, tmp_path):
    np.save(tmp_path / "more.npy", stripes(17, seed=5)[0])
    command = ["fit", data / "train", "--unlabeled", tmp_path / "more.npy", "--steps", 8]
    command += ["--network", "Std-C3(S2P1)@8-BN", "--out"]
    assert run(*command, tmp_path / "whole")[0] == 0
    interrupt_at(8)
    assert run(*command, tmp_path / "stopped")[0] == 130
    assert run(*command, tmp_path / "stopped", "--resume")[0] == 0
    assert list_branches(fewlabel.load(tmp_path / "stopped")) == ["backbone", "scratch"]
    whole, stopped = (path.read_bytes() for path in tmp_path.glob("*/weights.safetensors"))
    assert whole == stopped


@pytest.mark.usefixtures("tiny_default_backbone", "keep_all_encoders")
def test_a_model_of_all_three_encoders_is_saved_and_exported(tmp_path):
    images, labels = stripes(2, size=96)
    trained = fit(images, labels)
    trained.save(tmp_path / "model")
    model, expected = fewlabel.load(tmp_path / "model"), trained.predict_proba(images)
    assert list_branches(model) == ["backbone", "scratch", "defects"]
    np.testing.assert_allclose(model.predict_proba(images), expected, atol=1e-5)
    exact = model.to_module()(torch.from_numpy(images)).detach()
    np.testing.assert_allclose(exact, expected, atol=0.02)  # which may be from bfloat16
    model.export(tmp_path / "a.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"images": images})
    np.testing.assert_allclose(found, exact, atol=1e-4)


def test_a_models_arguments_cannot_make_timm_load_a_file(vit, tmp_path, monkeypatch):
    fit(init=vit, size=32).save(folder := tmp_path / "model")
    torch.save({}, other := tmp_path / "other.pth")
    whole, expected = (folder / "model.json").read_text(), fewlabel.load(folder).predict_proba(X)

    def fail(*arguments, **options):
        pytest.fail("timm was asked to load weights.")

    monkeypatch.setattr(torch, "load", fail)
    monkeypatch.setattr("timm.models._builder.load_pretrained", fail)
    for arguments in (
        {"checkpoint_path": str(other)},
        {"pretrained": True},
        {"pretrained": True, "pretrained_cfg_overlay": {"file": str(other)}},
    ):
        description = json.loads(whole)
        description["branches"][0]["network"]["arguments"] |= arguments
        (folder / "model.json").write_text(json.dumps(description))
        with pytest.raises(fewlabel.FewlabelError, match="is damaged"):
            fewlabel.load(folder)
    description = json.loads(whole)
    description["branches"][0]["network"]["arguments"]["pretrained_cfg_overlay"] = {
        "file": str(other)
    }
    (folder / "model.json").write_text(json.dumps(description))
    assert np.array_equal(fewlabel.load(folder).predict_proba(X), expected)


def test_a_mistyped_folder_is_not_asked_of_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for name in ("runs/model", "model"):
        with pytest.raises(fewlabel.FewlabelError, match="no such folder"):
            fit(init=name)


def test_a_folder_that_timm_cannot_load_is_named(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(fewlabel.FewlabelError, match=r"no model\.safetensors"):
        fit(init=tmp_path)
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(fewlabel.FewlabelError, match="nor a backbone that timm can load"):
        fit(init=tmp_path)


def test_a_size_between_patches_is_rounded(tmp_path):
    write_backbone(tmp_path / "net", "vit_tiny_patch16_224", depth=1, embed_dim=24)
    model = fit(*stripes(1), init=tmp_path / "net", size=45)
    assert model.model_.network.get_branch("backbone").size == 48


def test_what_a_backbone_cannot_do_is_refused(vit):
    with pytest.raises(fewlabel.FewlabelError, match="at 40 px"):
        fit(init=vit, size=40)
    with pytest.raises(fewlabel.FewlabelError, match="cannot learn from marks"):
        fewlabel.Embedder(init=vit, method="marks", steps=1, verbose=False).fit(X)
    with pytest.raises(fewlabel.FewlabelError, match="would have no weights"):
        fit(network="timm:test_vit")
