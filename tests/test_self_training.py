import numpy as np
import pytest
import torch
from samples import stripes

import fewlabel
from fewlabel.engine.distributed import SINGLE_PROCESS
from fewlabel.fit import folds
from fewlabel.fit.calibration import correct_prior, find_scale, fit_stacking_weights
from fewlabel.fit.cross_validation import HeldOut
from fewlabel.fit.labels import Labels
from fewlabel.fit.self_training import select_confident
from fewlabel.fit.validation import calibrate
from fewlabel.inference.head import Head
from fewlabel.models.neighbours import smooth_over_neighbours, whiten


def test_smoothing_against_dense_matrices():
    features = torch.randn(40, 6, generator=torch.Generator().manual_seed(0))
    points = whiten(features).numpy()
    links = np.zeros((40, 40))
    np.put_along_axis(links, np.argsort(-points @ points.T)[:, 1:9], 1, axis=1)
    walk = (links + links.T) / (links + links.T).sum(axis=1, keepdims=True)
    expected = points
    for _ in range(12):
        expected = 0.85 * walk @ expected + 0.15 * points
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(smooth_over_neighbours(features), expected, atol=1e-5)


def test_stacking_finds_the_temperature_and_ignores_a_useless_classifier():
    torch.manual_seed(0)
    scores = torch.randn(4000, 3, 2, dtype=torch.float64)
    labels = (2 * scores[..., 0]).softmax(dim=1).multinomial(1)[:, 0].numpy()
    assert fit_stacking_weights(scores, labels).tolist() == pytest.approx([2, 0], abs=0.15)


def test_a_scale_is_found_from_the_confidence_that_it_gives():
    scores = torch.randn(100, 4, generator=torch.Generator().manual_seed(0))
    confidence = (3 * scores).softmax(dim=1).amax(dim=1).mean()
    assert find_scale(scores, confidence) == pytest.approx(3, rel=1e-3)


def test_a_rare_and_doubtful_class_keeps_its_share_of_pseudo_labels():
    leads = torch.tensor([9, 8, 7, 6, 5, 4, -0.1, -0.2])
    assert select_confident(torch.stack([leads, 0 * leads], dim=1), 0.5).tolist() == [0, 1, 2, 7]


def test_a_rare_class_is_not_flooded_by_mistakes_from_a_common_one():
    rng = np.random.default_rng(0)
    rare = np.arange(4200) < 200
    leads = torch.from_numpy(2.5 * rng.normal(np.where(rare, 1.25, -1.25)))  # calibrated
    logits = torch.stack([0 * leads, leads], dim=1)
    before, after = (rare[x.argmax(dim=1) == 1].mean() for x in (logits, correct_prior(logits)))
    assert before < 0.35 < 0.65 < after


def test_with_a_starting_model_unlabeled_images_get_pseudo_labels(model, capsys):
    taught = fewlabel.Classifier(init=model, steps=10).fit(*stripes(2), stripes(30, seed=5)[0])
    assert "pseudo-labels" in capsys.readouterr().err
    assert "Pretraining" not in taught.model_.settings["steps"]
    assert taught.score(*stripes(10, seed=6)) == 1


def test_of_many_labels_one_fold_is_held_out_and_then_learned(monkeypatch, tmp_path):
    monkeypatch.setattr(folds, "_HELD_OUT_LABELS", 15)
    monkeypatch.setattr(folds, "_HELD_OUT_A_CLASS", 5)
    model = fewlabel.Classifier(init="none", steps=20, verbose=False).fit(
        *stripes(20), stripes(20, seed=5)[0]
    )
    assert model.estimate_.images == 15
    assert model.score(*stripes(10, seed=6)) == 1
    model.report(tmp_path / "report.html")
    assert "from 15 held-out labels" in (tmp_path / "report.html").read_text()


def test_a_resumed_self_training_ends_with_the_same_weights(run, interrupt_at, data, tmp_path):
    np.save(tmp_path / "more.npy", stripes(20, seed=5)[0])
    fit = [
        "fit",
        data / "train",
        "--unlabeled",
        tmp_path / "more.npy",
        "--init",
        "none",
        "--steps",
        8,
        "--out",
    ]
    assert run(*fit, tmp_path / "whole")[0] == 0
    steps = interrupt_at(8)
    assert run(*fit, tmp_path / "stopped")[0] == 130
    assert steps[-1] == "Learning the labels"
    assert run(*fit, tmp_path / "stopped", "--resume")[0] == 0
    whole, stopped = (path.read_bytes() for path in tmp_path.glob("*/weights.safetensors"))
    assert whole == stopped


@pytest.mark.parametrize("bias", [0, 3])
def test_calibration_removes_a_clear_bias_and_leaves_a_fair_head_alone(bias):
    rng, rows = np.random.default_rng(0), np.arange(90)
    logits = torch.from_numpy(2 * rng.normal(2 * np.eye(3)[rows % 3]) + [bias, 0, 0])
    head = Head(3, 3).eval()
    head.load_linear(torch.eye(3), torch.tensor([bias, 0.0, 0.0]), logits.float())
    held_out = HeldOut(Labels([0, 1, 2], rows, rows % 3, rows), logits, np.ones(90))
    after = calibrate(head, held_out, SINGLE_PROCESS)
    assert after.logits.softmax(dim=1).amax(dim=1).mean() == pytest.approx(
        after.right.mean(), abs=0.01
    )
    undecided = head(torch.zeros(1, 3)).softmax(dim=1)[0].tolist()
    assert undecided == pytest.approx([1 / 3] * 3, abs=0.2 if bias else 1e-5)
