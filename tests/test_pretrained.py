"""Fetching a backbone. The hub's client is a stand-in, except in the last test."""

import shutil
import threading
import time

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from samples import stripes, write_backbone
from torch.nn import functional

import fewlabel
from fewlabel.fit.encoders import pretrained
from fewlabel.fit.encoders.pretrained import DEFAULT_BACKBONE, fetch_backbone
from fewlabel.inference import runtime
from fewlabel.progress import QUIET

X, Y = stripes(4)


class Hub:
    """Stands in for the hub's client, with an empty cache. It serves the files in `source`."""

    def __init__(self, folder):
        self.source, self.cache = folder / "source", folder / DEFAULT_BACKBONE.revision
        self.calls, self.downloads, self.before_download = [], [], lambda file: None
        self.cache.mkdir()

    def look_in_cache(self, name, file, revision):
        self.calls.append(file)
        return str(self.cache / file) if (self.cache / file).exists() else None

    def download(self, name, file, revision, headers):
        self.calls.append(file)
        self.before_download(file)
        self.downloads.append((name, file, revision))
        return shutil.copy(self.source / file, self.cache)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path)
    write_backbone(hub.source, "test_vit", depth=1)
    monkeypatch.setattr(pretrained, "fetch_backbone", fetch_backbone)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", hub.look_in_cache)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub.download)
    return hub


def fit(**options):
    return fewlabel.Classifier(steps=2, **options).fit(X, Y)


def refuse(file):
    raise ConnectionError("no route")


def test_the_first_use_says_what_it_downloads_and_the_second_downloads_nothing(hub, capsys):
    assert "backbone" in fit().model_.settings["weights"]
    told = capsys.readouterr().err
    assert all(fact in told for fact in (DEFAULT_BACKBONE.name, "88 MB", "Apache 2.0"))
    files = "config.json", "model.safetensors"
    assert hub.downloads == [(DEFAULT_BACKBONE.name, f, DEFAULT_BACKBONE.revision) for f in files]
    hub.before_download = refuse
    assert "backbone" in fit().model_.settings["weights"]
    assert "ownload" not in capsys.readouterr().err


@pytest.mark.parametrize("failing", ["config.json", "model.safetensors"])
def test_if_the_download_fails_fit_warns_and_trains_from_scratch(hub, capsys, failing):
    hub.before_download = lambda file: file == failing and refuse(file)
    model = fit(verbose=False)
    assert "no route). Training from scratch" in capsys.readouterr().err
    assert np.array_equal(model.predict_proba(X), fit(init="none").predict_proba(X))


def test_a_hub_that_never_answers_is_not_waited_for(hub, capsys, monkeypatch):
    assert pretrained._SECONDS_TO_ANSWER < 10
    monkeypatch.setattr(pretrained, "_SECONDS_TO_ANSWER", 0.05)
    ended = threading.Event()
    hub.before_download = lambda file: (ended.wait(60), refuse(file))
    try:
        started, model = time.monotonic(), fit(verbose=False)
    finally:
        ended.set()
    assert time.monotonic() - started < 60
    assert "does not answer). Training from scratch" in capsys.readouterr().err
    assert model.model_.settings["weights"] == {"scratch": 1}


def test_a_named_backbone_that_cannot_be_fetched_is_an_error(hub):
    hub.before_download = refuse
    with pytest.raises(fewlabel.FewlabelError, match=r"Cannot download .*timm/other.*no route"):
        fit(init="timm/other")


def test_init_none_never_calls_the_client(hub, run, data, tmp_path):
    for command in ("fit", "pretrain"):
        assert (
            run(command, data, "--out", tmp_path / command, "--init", "none", "--steps", 1)[0] == 0
        )
    assert hub.calls == []


def test_the_real_default_backbone_gives_timms_features(monkeypatch):
    """This downloads 88 MB, unless the hub's cache has them."""
    folder = fetch_backbone(DEFAULT_BACKBONE, QUIET)
    monkeypatch.setattr(pretrained, "fetch_backbone", fetch_backbone)
    model = fit(verbose=False)
    branch = model.model_.network.get_branch("backbone")
    assert model.score(*stripes(1, seed=1)) == 1

    reference = timm.create_model(
        f"local-dir:{folder}", pretrained=True, num_classes=0, img_size=branch.size
    ).eval()
    mean, deviation = (torch.tensor(reference.pretrained_cfg[key]) for key in ("mean", "std"))
    images = ((torch.from_numpy(X[::4]) / 255 - mean) / deviation).permute(0, 3, 1, 2)
    images = functional.interpolate(images, branch.size, mode="bicubic")
    with torch.no_grad():
        expected = [reference(images)]
        for patches in reference.get_intermediate_layers(images, [5, 8, 11], norm=True)[::-1]:
            expected += [patches.mean(dim=1), patches.amax(dim=1)]
    found = model.transform(X[::4])[:, : 7 * 384]
    assert torch.cosine_similarity(torch.from_numpy(found), torch.cat(expected, 1)).min() > 0.999
    monkeypatch.setattr(runtime, "has_native_bfloat16", lambda device: False)
    found = model.transform(X[::4])[:, : 7 * 384]
    np.testing.assert_allclose(found, torch.cat(expected, dim=1), atol=2e-3)
