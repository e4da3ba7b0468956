"""`explain` and `similar`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import noise, stripes, write_backbone, write_classes, write_image

import fewlabel
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.fit.encoders.pretrained import load_backbone
from fewlabel.inference.head import Head
from fewlabel.inference.heat_maps import compute_heat_maps
from fewlabel.inference.model import Model
from fewlabel.models.ensemble import Branch, Ensemble


def draw_spots(count, seed):
    """Wide images, of which every other has a bright spot, and the spots' centres."""
    images = 100 + noise(count, 40, 64, 3, seed=seed, high=30)
    centres = np.random.default_rng(seed).integers((8, 8), (32, 56), (count, 2))
    for image, (y, x) in zip(images[1::2], centres[1::2], strict=True):
        image[y - 3 : y + 3, x - 3 : x + 3] = 250
    return images, np.arange(count) % 2, centres


@pytest.mark.parametrize("options", [{}, {"turns": True}, {"method": "marks"}], ids=str)
def test_the_peak_lies_on_the_spot_that_makes_the_class(options):
    model = fewlabel.Classifier(init="none", steps=24, crop=1, verbose=False, **options)
    model.fit(*draw_spots(16, 0)[:2])
    images, labels, centres = draw_spots(20, 1)
    found = model.explain(images)
    assert [each.label for each in found] == model.predict(images).tolist() == labels.tolist()
    peaks = [np.unravel_index(each.heat.argmax(), (40, 64)) for each in found]
    reach = 12 if "method" in options else 6  # the detector's map has a cell for 16 px
    assert np.mean(np.abs(peaks - centres)[1::2].max(axis=1) <= reach) >= 0.9


@pytest.mark.parametrize("depths", [(), (1.0,)], ids=["pooled", "patches"])
@pytest.mark.parametrize("architecture", ["test_vit", "test_resnet"])
def test_a_backbones_peak_lies_on_the_spot(architecture, depths, tmp_path):
    write_backbone(tmp_path / "net", architecture)
    backbone, size = load_backbone(tmp_path / "net", bands=5, size=160, depths=depths)
    network = Ensemble([Branch("backbone", backbone, source=160, size=size)]).eval()
    pixels = np.full((2, 160, 160, 5), 100, np.uint8)
    pixels[1, 16:48, 112:144] = 250
    features = network(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255).detach()
    head = Head(network.width, 2).eval()
    head.load_linear(features - features.mean(dim=0), torch.zeros(2), features)
    model = Model(preprocessing=Preprocessing(size=160, bands=5), network=network, head=head)
    heat = compute_heat_maps(model, pixels, np.array([0, 1]), torch.device("cpu"))[1]
    assert np.unravel_index(heat.argmax(), heat.shape) == pytest.approx((16, 64), abs=12)


@pytest.mark.parametrize("folder", ["format-1", "format-2", "format-2-marks", "format-3"])
def test_older_models_are_explained(folder):
    model, images = fewlabel.load(Path(__file__).with_name(folder)), stripes(2, size=24)[0]
    found = model.explain(images)
    assert [each.label for each in found] == model.predict(images).tolist()
    assert {each.heat.shape for each in found} == {(24, 24)}
    assert np.ptp(found[2].heat) > 0


def test_the_folder_and_its_page(run, page, model, tmp_path):
    write_image(tmp_path / "in" / "<b>#1.png", np.tile(stripes(1)[0][0], (1, 2, 1)))
    write_image(tmp_path / "in" / "a" / "<b>#1.png", stripes(1)[0][1])
    (tmp_path / "in" / "cut.png").write_bytes(b"cut")
    explain = ["explain", model, tmp_path / "in", "--out", tmp_path / "out"]
    code, _, err = run(*explain)
    assert (code, "cut.png" in err) == (0, True)
    rows = json.loads((tmp_path / "out" / "explanations.json").read_text())
    assert [Image.open(tmp_path / "out" / r["heat_map"]).size for r in rows] == [(32, 16), (16, 16)]
    page.goto((tmp_path / "out" / "index.html").as_uri())
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth)")
    assert page.locator("h2").all_inner_texts() == ["across", "down"]
    assert "<b>#1.png" in page.inner_text("figcaption >> nth=0")
    assert "already exists" in run(*explain)[0]
    assert run(*explain, "--overwrite")[0] == 0
    assert not [*tmp_path.glob("*backup*")]
    (tmp_path / "out" / "notes.txt").write_text("mine")
    assert "notes.txt" in run(*explain, "--overwrite")[0]


def test_similar_finds_the_examples_kind_with_no_classes(run, tmp_path):
    folder = write_classes(tmp_path / "all", each=12, seed=6)
    fewlabel.Embedder(init="none", steps=4, verbose=False).fit(folder).save(tmp_path / "features")
    like = folder / "down" / "12.png", folder / "down" / "13.png"
    command = ["similar", tmp_path / "features", folder, "--like", *like, "--count", 8]
    assert run(*command, "--out", tmp_path / "like.csv")[0] == 0
    rows = [*csv.DictReader((tmp_path / "like.csv").read_text().splitlines())]
    assert [Path(row["path"]).parent.name for row in rows] == ["down"] * 8
    assert not {tmp_path / row["path"] for row in rows} & set(like)
    scores = [float(row["similarity"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    assert Image.open(tmp_path / "like.png").width > 1000
    matches = fewlabel.load(tmp_path / "features").similar(folder, like, 99)
    assert len(matches) == 34
    assert [match.similarity for match in matches[:8]] == pytest.approx(scores, abs=1e-4)


def test_the_index_is_reused_until_a_file_changes(classifier, tmp_path, monkeypatch):
    folder, example = write_classes(tmp_path / "all", each=4, seed=6), stripes(1, seed=9)[0][:1]
    embed, counts = Model.embed, []
    monkeypatch.setattr(
        Model, "embed", lambda m, e, *rest: counts.append(len(e)) or embed(m, e, *rest)
    )
    assert classifier.similar(folder, example, 3) == classifier.similar(folder, example, 3)
    assert counts == [1, 12, 1]
    write_image(folder / "plain" / "8.png", example[0])
    (best,) = classifier.similar(folder, example, 1)
    assert (Path(best.path).name, best.similarity) == ("8.png", pytest.approx(1, abs=1e-3))
    for seed in 1, 2:  # pictures in memory have no file to tell a change by
        pictures = [Image.fromarray(x) for x in np.roll([*stripes(2)[0], *example], seed, axis=0)]
        assert classifier.similar(pictures, example, 1)[0].index == seed - 1
