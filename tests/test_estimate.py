import numpy as np
import pytest
from samples import cut, make_scenes, noise, stripes
from scipy.stats import binomtest

import fewlabel
from fewlabel.fit.labels import Labels
from fewlabel.inference.estimate import Estimate, compute_wilson_interval, weigh_against_selection
from fewlabel.models import near_copies


@pytest.mark.parametrize(("right", "count"), [(0, 10), (7, 10), (220, 250), (50, 50)])
def test_wilsons_interval_against_scipy(right, count):
    expected = binomtest(right, count).proportion_ci(0.95, "wilson")
    assert compute_wilson_interval(right / count, count) == pytest.approx(expected, abs=1e-3)


def test_the_estimate_is_balanced_with_wilsons_interval():
    rows = np.arange(200)
    estimate = Estimate.from_predictions(rows < 150, rows // 100, rows, np.ones(200))
    assert (estimate.accuracy, estimate.level) == pytest.approx((0.75, 0.95))
    assert (estimate.low, estimate.high) == pytest.approx(compute_wilson_interval(0.75, 200))
    always_common = Estimate.from_predictions(rows < 190, rows // 190, rows, np.ones(200))
    assert always_common.accuracy == pytest.approx(0.5)
    assert "balanced accuracy 50.0%, with a 95% interval" in str(always_common)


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


def test_near_copies_of_what_the_starting_model_has_learned_are_not_scored(tmp_path):
    scenes, labels = make_scenes(40), np.arange(40) % 2
    options = {"steps": 2, "size": 32, "verbose": False}
    first = fewlabel.Classifier(init="none", **options).fit([*map(cut, scenes[:20])], labels[:20])
    first.save(tmp_path / "first")
    moved = [cut(scene, 2, 7)[:, ::-1] for scene in scenes]
    again = fewlabel.Classifier(init=tmp_path / "first", **options).fit(moved, labels)
    assert again.estimate_.images == 20


def test_pseudo_labels_do_not_leak_a_held_out_label():
    """Each label is random, and its image has near twins in the pool, which take its label."""
    scenes, labels = make_scenes(40), np.random.default_rng(0).permutation(40) % 2
    pool = [cut(scene, top, 4) for scene in scenes for top in (3, 5, 6)]
    model = fewlabel.Classifier(init="none", steps=12, size=32, verbose=False)
    assert model.fit([*map(cut, scenes)], labels, pool).score(pool, labels.repeat(3)) > 0.8
    assert model.estimate_.low < 0.5


def test_many_classes_are_all_estimated():
    colours = np.random.default_rng(0).integers(20, 230, (120, 1, 1, 3))
    labels = np.arange(120).repeat(13)
    images = [
        (colours[labels] + noise(1560, 8, 8, 3, high=20, seed=s)).astype("u1") for s in (0, 1)
    ]
    model = fewlabel.Classifier(init="none", steps=4, verbose=False).fit(images[0], labels)
    assert model.model_.confusion.sum(axis=1).min() >= 7
    assert model.estimate_.accuracy == pytest.approx(model.score(images[1], labels), abs=0.05)


def test_labels_that_were_confirmed_in_bulk_are_learned_but_not_scored(data, tmp_path):
    files = sorted((data / "train").glob("*/*.png"))
    rows = [f"{f},{f.parent.name},{'in bulk' * (at % 4 == 0)}" for at, f in enumerate(files)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,how_labeled", *rows]))
    model = fewlabel.Classifier(init="none", steps=2, verbose=False).fit(tmp_path / "labels.csv")
    assert (model.estimate_.images, len(model.model_.seen.labeled)) == (18, 24)
