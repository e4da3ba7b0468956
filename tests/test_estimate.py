import numpy as np
import pytest
import torch
from samples import noise, stripes
from scipy.stats import binomtest

import fewlabel
from fewlabel.fit import near_copies
from fewlabel.fit.labels import Labels
from fewlabel.fit.stacking import Teacher
from fewlabel.fit.validation import estimate_accuracy
from fewlabel.inference.estimate import Estimate, compute_wilson_interval, weigh_against_selection


@pytest.mark.parametrize(("right", "count"), [(0, 10), (7, 10), (220, 250), (50, 50)])
def test_wilsons_interval_against_scipy(right, count):
    expected = binomtest(right, count).proportion_ci(0.9, "wilson")
    assert compute_wilson_interval(right / count, count) == pytest.approx(expected, abs=1e-3)


def test_the_interval_is_at_most_half_again_as_wide_as_wilsons():
    rows = np.arange(200)
    estimate = Estimate.from_predictions(rows < 150, rows // 100, rows, np.ones(200))
    low, high = compute_wilson_interval(0.75, 200)
    assert (estimate.accuracy, estimate.balanced_accuracy) == (0.75, 0.75)
    assert estimate.low == pytest.approx(low)
    assert high < estimate.high <= low + 1.5 * (high - low)


def test_images_that_err_together_count_as_their_group():
    rows = np.arange(200)
    estimate = Estimate.from_predictions(rows < 150, rows % 2, rows // 10, np.ones(200))
    assert estimate.low == pytest.approx(compute_wilson_interval(0.75, 20)[0])


def test_labels_chosen_for_being_hard_are_weighted_back():
    rng = np.random.default_rng(0)
    unlabeled, usual = rng.random((2, 3000))
    assert (weigh_against_selection(usual, unlabeled) == 1).all()
    assert (weigh_against_selection(usual, unlabeled[:0]) == 1).all()
    hard = np.concatenate([usual[:1000], usual[1000:] / 3])
    weights, rows = weigh_against_selection(hard, unlabeled), np.arange(3000)
    estimate = Estimate.from_predictions(rng.random(3000) < hard, rows % 2, rows, weights)
    assert estimate.accuracy == pytest.approx(0.5, abs=0.04)


def test_folds_keep_groups_whole_and_share_out_each_class():
    rows = np.arange(60)
    folds = Labels([0, 1], rows, (rows >= 48).astype(int), rows // 2).assign_folds(
        3, np.random.default_rng(0)
    )
    assert (folds[::2] == folds[1::2]).all()
    assert np.bincount(folds[48:]).tolist() == [4, 4, 4]


@pytest.mark.parametrize("unlabeled", [None, noise(60, 8, 8, 3, seed=1)])
def test_memorised_labels_flatter_neither_the_estimate_nor_the_confidence(unlabeled):
    images, labels = noise(90, 8, 8, 3), np.arange(90) % 3
    model = fewlabel.Classifier(init="none", steps=60, verbose=False).fit(images, labels, unlabeled)
    assert model.score(images, labels) > 0.8
    assert model.estimate_.accuracy < 0.5
    assert model.predict_proba(noise(200, 8, 8, 3, seed=2)).max(axis=1).mean() < 0.5


def test_a_class_is_never_scored_by_its_own_group(monkeypatch):
    slides = np.arange(120) // 6
    images = noise(20, 8, 8, 3, high=240)[slides] + noise(120, 8, 8, 3, high=8, seed=1)
    model = fewlabel.Classifier(init="none", steps=20, verbose=False)
    assert model.fit(images, slides % 2).estimate_.accuracy < 0.8  # they are near-copies
    monkeypatch.setattr(near_copies, "find_near_copies", lambda *_: np.empty((2, 0), int))
    assert model.fit(images, slides % 2).estimate_.accuracy > 0.9
    assert model.fit(images, slides % 2, groups=slides).estimate_.accuracy < 0.8


def test_the_estimate_is_saved_with_the_model(classifier, model):
    assert fewlabel.load(model).estimate_ == classifier.estimate_
    assert classifier.estimate_.images == 24


@pytest.mark.parametrize(("each", "groups"), [(4, None), (8, ["one"] * 24)])
def test_too_few_labels_give_no_estimate(each, groups, capsys):
    model = fewlabel.Classifier(init="none", steps=2).fit(*stripes(each), groups=groups)
    assert model.estimate_ is None
    assert "too few labels to tell" in capsys.readouterr().err


def test_labels_that_the_starting_model_has_learned_are_not_scored(model):
    again = fewlabel.Classifier(init=model, steps=2, verbose=False)
    images, labels = map(np.concatenate, zip(stripes(8), stripes(6, seed=3), strict=True))
    assert again.fit(images, labels).estimate_.images == 18
    assert again.set_params(size=20).fit(images, labels).estimate_ is None


def test_a_class_in_one_group_is_named_and_not_counted_as_wrong(capsys):
    model = fewlabel.Classifier(init="none", steps=20).fit(
        *stripes(8), groups=[0] * 8 + [*range(1, 17)]
    )
    assert model.estimate_.images == 16
    assert "leaves out 'across'" in capsys.readouterr().err


def test_a_sample_of_the_labels_is_weighted_to_the_shares_of_all():
    rows = np.arange(20)
    always_first = torch.tensor([[1.0, 0.0]] * 20)
    teacher = Teacher(
        Labels([0, 1], rows, rows % 2, rows), always_first, rows[:0], always_first[:0], {}
    )
    assert estimate_accuracy(teacher, np.array([900, 100])).accuracy == pytest.approx(0.9)
