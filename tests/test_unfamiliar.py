"""The column `unfamiliar`, the rest of `predict`'s table, and the correction for rare classes."""

import csv
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from samples import cut, make_scenes, stripes, write_image
from scipy.spatial.distance import cdist

import fewlabel
from fewlabel.models.gaussians import ClassGaussians


def flag(model, images):
    return np.array([row.unfamiliar for row in model.predict_rows(images)])


def test_the_distance_against_a_plain_mahalanobis():
    torch.manual_seed(0)
    labels = torch.arange(200) % 2
    features = torch.randn(200, 6) @ torch.randn(6, 6) + 3 * labels[:, None]
    fitted = ClassGaussians.fit(features, labels, 3)
    points = (features * fitted.scale).numpy()
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    means = np.stack([points[labels == c].mean(axis=0) for c in (0, 1)])
    covariance = np.cov((points - means[labels]).T)
    floor = 3 * covariance.trace() / 6
    inverse = np.linalg.inv(covariance / floor + np.eye(6))
    expected = cdist(points, means, "mahalanobis", VI=inverse).min(axis=1)
    np.testing.assert_allclose(fitted(features)[:, 0].exp(), expected, atol=3e-3)


@pytest.mark.parametrize("pool", [None, stripes(60, seed=1)[0]], ids=["labels alone", "pool"])
def test_strange_and_blank_images_are_flagged_and_few_others(pool, tmp_path, capsys):
    model = fewlabel.Classifier(init="none", steps=40, verbose=False).fit(*stripes(15), pool)
    model.save(tmp_path / "model")
    model = fewlabel.load(tmp_path / "model")
    assert flag(model, stripes(60, seed=2)[0]).mean() < 0.15
    assert "unfamiliar" not in capsys.readouterr().err
    assert flag(model, [*map(cut, make_scenes(20))]).mean() > 0.9
    assert "Has the microscope" in capsys.readouterr().err
    assert flag(model, [np.full((16, 16, 3), level, np.uint8) for level in (0, 255)]).all()


def test_a_blank_frame_is_flagged_with_or_without_noise_whatever_its_features():
    images, labels = stripes(10)
    model = fewlabel.Classifier(init="none", steps=2, verbose=False).fit(images[:20], labels[:20])
    model.model_.novelty.threshold.fill_(torch.inf)
    assert flag(model, [*images[20:], np.full((16, 16, 3), 128, np.uint8)]).all()
    assert not flag(model, stripes(10, seed=1)[0][:20]).any()


def test_near_copies_in_the_pool_do_not_make_new_images_unfamiliar():
    scenes = make_scenes(120)
    pool = [cut(scene, top, 4) for scene in scenes[20:60] for top in (3, 4, 5, 6)]
    model = fewlabel.Classifier(init="none", steps=4, size=32, verbose=False)
    model.fit([*map(cut, scenes[:20])], np.arange(20) % 2, pool)
    assert flag(model, [*map(cut, scenes[60:])]).mean() < 0.2


def test_blank_images_are_familiar_if_they_are_a_class():
    images, labels = stripes(10)
    images[labels == "plain"] = np.arange(120, 130)[:, None, None, None]
    model = fewlabel.Classifier(init="none", steps=10, verbose=False).fit(images, labels)
    assert not flag(model, [np.full((16, 16, 3), 125, np.uint8)]).any()


def test_the_report_shows_a_class_that_nobody_labeled(page, tmp_path):
    pool = np.concatenate([stripes(60, seed=1)[0], make_scenes(4)[:, :16, :16].astype(np.uint8)])
    pool[-4:, ::2, ::2] = 255
    model = fewlabel.Classifier(init="none", steps=30, verbose=False).fit(*stripes(6), pool)
    model.report(tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    first = page.locator("#unfamiliar figure").evaluate_all("all => all.map(x => x.title)")[:6]
    assert set(first) > {f"images[{row}]" for row in range(180, 184)}


def test_predict_keeps_the_other_columns_and_prints(run, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(tmp_path / "a.png", stripes(1, seed=3)[0][0])
    (tmp_path / "b.png").write_bytes(b"")
    Path("in.csv").write_text('well;file;label;=dose;=dose\n007;a.png;x;"1;\n5";=2\n;b.png;;;\n')
    code, out, _ = run("predict", model, "in.csv", "--out", "-")
    header, first, second = csv.reader(out.splitlines(keepends=True))
    own = ["path", "label", "confidence", "error", "unfamiliar"]
    assert (code, header) == (0, [*own, "well", "input_label", "'=dose", "'=dose_5"])
    assert first[:2] + first[4:] == ["a.png", "across", "false", "007", "x", "1;\n5", "'=2"]
    assert second == ["b.png", "", "", "the file is empty", *[""] * 5]
    assert sorted(map(str, Path().iterdir())) == ["a.png", "b.png", "in.csv"]

    older = Path(__file__).with_name("format-3")
    assert run("predict", older, "a.png", "--out", "-")[1].endswith(",,\n")


def test_a_rare_class_keeps_its_label_and_gets_an_honest_confidence(tmp_path):
    def draw(labels, seed):
        rng = np.random.default_rng(seed)
        levels = rng.normal(105 + 40 * labels, 14)[:, None, None, None]
        return (levels + rng.normal(0, 4, (len(labels), 8, 8, 3))).clip(0, 255).astype(np.uint8)

    labels, truth = np.arange(200) % 2, (np.arange(2100) % 21 == 0).astype(int)
    model = fewlabel.Classifier(init="none", steps=30, colour=0, verbose=False)
    model.fit(draw(labels, 0), labels, draw(truth, 1)).save(tmp_path / "model")
    model, images = fewlabel.load(tmp_path / "model"), draw(truth, 2)
    rows = model.predict_rows(images)
    said, confidence = (np.array([getattr(r, x) for r in rows]) for x in ("label", "confidence"))
    assert model.shares_[1] == pytest.approx(1 / 21, abs=0.03)
    assert said[truth == 1].mean() > 0.7
    assert confidence[said == 1].mean() == pytest.approx(truth[said == 1].mean(), abs=0.15)

    probabilities = model.predict_proba(images)
    assert np.array_equal((probabilities / model.shares_).argmax(axis=1), said)
    assert np.array_equal(model.predict(images, {1: 0.5}), probabilities[:, 1] >= 0.5)
    assert model.score(images, truth) == np.mean(said == truth)
    model.export(tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images})
    np.testing.assert_allclose(found, probabilities, atol=1e-4)
