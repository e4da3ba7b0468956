"""The backbone's precision, cache and early exit, and the small model of --prefer speed."""

import time
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from samples import noise, stripes, write_backbone

import fewlabel
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.fit import stacking
from fewlabel.fit.early_exit import fit_early_exit
from fewlabel.fit.encoders.pretrained import load_backbone
from fewlabel.fit.encoders.scratch import ScratchEncoder
from fewlabel.inference import runtime
from fewlabel.inference.head import Head
from fewlabel.models.backbone import Backbone
from fewlabel.models.ensemble import Branch

PREPROCESSING = Preprocessing(size=32, bands=3)
PIXELS = torch.from_numpy(noise(9, 32, 32, 3))


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWLABEL_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def branch(tmp_path):
    write_backbone(tmp_path / "net", "test_vit", depth=2)
    network, size = load_backbone(tmp_path / "net", bands=3, size=32, depths=(1.0,))
    return Branch("backbone", network, source=32, size=size)


@pytest.fixture
def computed(monkeypatch):
    """The sizes of the batches that any backbone is given."""
    forward, sizes = Backbone.forward, []
    monkeypatch.setattr(Backbone, "forward", lambda net, x: sizes.append(len(x)) or forward(net, x))
    return sizes


def compute(branch, pixels=PIXELS, preprocessing=PREPROCESSING):
    return runtime.compute_features(branch, pixels, preprocessing)


def test_only_new_images_are_computed(branch, computed):
    expected = runtime.compute_outputs(branch, PIXELS, PREPROCESSING)
    compute(branch, PIXELS[2:7])
    computed.clear()
    torch.testing.assert_close(compute(branch, PIXELS.flip(0)), expected.flip(0))
    assert sum(computed) == 4


@pytest.mark.parametrize("change", ["weights", "scale", "precision", "damage", "no cache"])
def test_cached_features_are_not_used_after_a_change(
    branch, computed, change, tmp_path, monkeypatch
):
    monkeypatch.setattr(runtime, "has_native_bfloat16", lambda device: True)
    compute(branch)
    computed.clear()
    if change == "weights":
        branch.network.model.norm.weight.data[0] += 1
    if change == "damage":
        (file,) = (tmp_path / "cache").glob("*.features")
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes(content)
    if change == "no cache":
        monkeypatch.setenv("FEWLABEL_CACHE_GB", "0")
    branch.network.reduced_precision = change == "precision"
    compute(
        branch, PIXELS, Preprocessing(size=32, bands=3, high=99 if change == "scale" else 255.0)
    )
    assert sum(computed) == len(PIXELS)


def test_bfloat16_stays_near_float32_in_any_batch(branch, monkeypatch):
    monkeypatch.setattr(runtime, "has_native_bfloat16", lambda device: True)
    exact = compute(branch)
    branch.network.reduced_precision = True
    for found in (compute(branch), torch.cat([compute(branch, one) for one in PIXELS.split(1)])):
        assert not torch.equal(found, exact)
        assert torch.cosine_similarity(found, exact).min() > 0.999
    assert all(block.attn.fused_attn for block in branch.network.model.blocks)


@pytest.mark.usefixtures("tiny_default_backbone")
def test_predict_reuses_the_features_of_the_pool(computed, monkeypatch, tmp_path):
    monkeypatch.setattr(stacking, "_LEAST_GAIN", -np.inf)
    pool = stripes(20, seed=1)[0]
    model = fewlabel.Classifier(steps=2, device="cpu", verbose=False).fit(*stripes(3), pool)
    computed.clear()
    model.predict(pool)
    model.save(tmp_path / "model")
    fewlabel.load(tmp_path / "model", device="cpu").predict(pool)
    assert model.model_.network.get_branch("backbone")
    assert computed == []


@pytest.mark.usefixtures("tiny_default_backbone")
def test_sure_images_skip_the_backbone_and_every_way_out_agrees(computed, monkeypatch, tmp_path):
    monkeypatch.setattr(stacking, "_LEAST_GAIN", -np.inf)
    monkeypatch.setattr(runtime, "has_native_bfloat16", lambda device: False)
    trained = fewlabel.Classifier(steps=20, device="cpu", verbose=False)
    trained.fit(*stripes(5), stripes(100, seed=1)[0]).save(tmp_path / "model")
    model, (images, labels) = fewlabel.load(tmp_path / "model"), stripes(10, seed=2)
    images = np.concatenate([images, images[:5] // 2 + images[10:15] // 2])  # of two classes
    computed.clear()
    found = model.predict_proba(images)
    assert 5 <= sum(computed) < 15
    assert model.score(images[:30], labels) == 1
    np.testing.assert_allclose(model.predict_proba(images[:1]), found[:1], atol=1e-4)
    np.testing.assert_allclose(
        model.model_.classify_features(model.transform(images)), found, atol=1e-4
    )
    model.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {"images": images})[0], found, atol=1e-4)


@pytest.mark.parametrize("rare", [0, 6])
def test_a_rare_class_that_only_the_backbone_sees_is_never_answered_early(rare):
    sides = [SimpleNamespace(is_slow=slow, network=SimpleNamespace(width=1)) for slow in (1, 0)]
    network, head = SimpleNamespace(branches=sides, width=2), Head(2, 2).eval()
    pool = torch.randn(3000, 2, generator=torch.Generator().manual_seed(0)).clamp(-3, 3)
    pool[:rare, 0] = 100
    head.load_linear(torch.tensor([[0.0, 0.0], [1.0, 1.0]]), torch.tensor([10.0, 0.0]), pool)
    head.early_exit = fit_early_exit(network, head, pool)
    assert (head.early_exit is None) == (rare == 0)
    assert head(pool).argmax(dim=1).sum() == rare


@pytest.mark.usefixtures("tiny_default_backbone")
def test_prefer_speed_saves_a_student_of_the_backbone_without_it(computed, monkeypatch, tmp_path):
    monkeypatch.setattr(stacking, "_LEAST_GAIN", -np.inf)
    fine_tune, taught = ScratchEncoder.fine_tune, []
    monkeypatch.setattr(
        ScratchEncoder, "fine_tune", lambda *given: taught.append(given[2]) or fine_tune(*given)
    )
    (pool, _), (images, labels) = stripes(20, seed=1), stripes(5, seed=2)
    model = fewlabel.Classifier(prefer="speed", steps=20, verbose=False).fit(*stripes(6), pool)
    assert sum(computed) >= len(pool)
    assert len(taught[0]) > 18 + len(pool) / 2
    model.save(tmp_path / "model")
    assert (tmp_path / "model" / "weights.safetensors").stat().st_size < 5e6
    assert model.model_.settings["weights"] == {"scratch": 1}
    assert fewlabel.load(tmp_path / "model").score(images, labels) == 1

    model.export(tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images})
    np.testing.assert_allclose(found, model.predict_proba(images), atol=1e-4)


def test_prefer_speed_adds_a_small_network_to_a_backbone_alone(tmp_path):
    write_backbone(tmp_path / "net", "test_vit", depth=2)
    options = {"size": 32, "steps": 2, "verbose": False}
    fewlabel.Embedder(init=tmp_path / "net", **options).fit(PIXELS.numpy()).save(tmp_path / "first")
    model = fewlabel.Classifier(init=tmp_path / "first", prefer="speed", **options).fit(*stripes(3))
    assert model.model_.settings["weights"] == {"scratch": 1}


@pytest.mark.usefixtures("tiny_default_backbone")
def test_cached_features_do_not_hide_that_the_larger_size_takes_too_long(monkeypatch):
    clock, forward = [0.0], Backbone.forward

    def take_a_second_each(network, images):
        clock[0] += len(images)
        return forward(network, images)

    monkeypatch.setattr(stacking, "_LEAST_GAIN", -np.inf)
    monkeypatch.setattr(Backbone, "forward", take_a_second_each)
    now = SimpleNamespace(monotonic=lambda: clock[0] + start)
    monkeypatch.setattr("fewlabel.fit.encoders.backbone.time", now)
    for _ in range(2):
        clock[0], start = 0.0, time.monotonic() - 20
        model = fewlabel.Classifier(minutes=0.02, verbose=False).fit(PIXELS.numpy(), [0, 1, 2] * 3)
        assert model.model_.network.get_branch("backbone").size == 112


def test_a_starting_model_keeps_its_network_within_the_size_limit(tmp_path):
    options, data = {"size": 160, "steps": 1, "verbose": False}, stripes(2)
    fewlabel.Embedder(init="none", method="contrast", **options).fit(data[0]).save(tmp_path / "m")
    model = fewlabel.Classifier(init=tmp_path / "m", **options).fit(*data)
    assert model.model_.network.get_branch("scratch").size == 128
