import csv
import json

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from fewlabel.inference.thresholds import (
    choose_classes,
    compute_average_precision,
    count_contested,
    find_operating_point,
)


@pytest.mark.parametrize("seed", range(10))
def test_average_precision_and_thresholds_against_plain_references(seed):
    rng = np.random.default_rng(seed)
    wanted = np.arange(200) < 20
    scores = (rng.random(200) ** np.where(wanted, 1, 4)).round(2).astype(np.float32)  # with ties
    assert compute_average_precision(scores, wanted) == pytest.approx(
        average_precision_score(wanted, scores)
    )
    for recall in (0.05, 0.55, 0.95, 1):
        highest = max(level for level in scores if (scores[wanted] >= level).mean() >= recall)
        point = find_operating_point(scores, wanted, recall)
        assert np.array_equal(scores >= point.threshold, scores >= highest)
        assert point.recall >= recall
        assert point.precision == wanted[scores >= highest].mean()


def test_a_threshold_both_gives_and_withholds_its_class():
    probabilities = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6], [0.5, 0.45, 0.05]])
    assert choose_classes(probabilities, {}).tolist() == [0, 2, 0]
    assert choose_classes(probabilities, {2: 0.1}).tolist() == [2, 2, 0]
    assert choose_classes(probabilities, {0: 0.6}).tolist() == [0, 2, 1]
    assert choose_classes(probabilities, {1: 0.15, 2: 0.05}).tolist() == [1, 2, 1]


def test_predict_applies_the_threshold_that_evaluate_found(run, model, classifier, data, tmp_path):
    scores = json.loads(run("evaluate", model, data, "--json", "--recall", 0.6)[1])
    point = scores["per_class"]["down"]["at_recall"]
    assert scores["per_class"]["down"]["average_precision"] == 1
    assert f"{point['threshold']}" in run("evaluate", model, data, "--recall", 0.6)[1]

    predict = ["predict", model, data / "test", "--out", tmp_path / "p.csv", "--threshold"]
    assert "no class 'up'" in run(*predict, "up=0.1")[0]
    assert "from 0 to 1" in run(*predict, "down=10")[0]
    assert "like scratch=0.2" in run(*predict, "0.1")[0]
    assert run(*predict, f"down={point['threshold']}", "--probabilities")[0] == 0
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    labels = [row["label"] for row in rows]
    assert 0.6 <= labels.count("down") / 5 == point["recall"]
    assert labels == classifier.predict(data / "test", {"down": point["threshold"]}).tolist()
    shares = [[float(row[f"probability_{name}"]) for name in classifier.classes_] for row in rows]
    np.testing.assert_allclose(shares, classifier.predict_proba(data / "test"), rtol=1e-3)


@pytest.mark.parametrize("centre", [-120, -30, 0, 9, 15, 30])
def test_a_threshold_passes_the_same_images_when_they_are_scored_again(centre):
    rng = np.random.default_rng(0)
    wanted = np.arange(200) < 40
    logits = centre + rng.normal(size=200) + wanted
    scores, again = (
        (1 / (1 + np.exp(-x))).astype(np.float32)
        for x in (logits, logits + rng.uniform(-5e-5, 5e-5, 200))
    )
    for recall in (0.1, 0.5, 0.95, 1):
        point = find_operating_point(scores, wanted, recall)
        found = choose_classes(np.c_[again, 1 - again], {0: float(repr(point.threshold))}) == 0
        assert found[wanted].mean() == point.recall >= recall
        assert wanted[found].mean() == point.precision
        if -100 < centre < 10:  # where float32 still tells the images apart
            assert point.recall <= recall + 0.05


def test_images_that_reach_several_thresholds_are_counted():
    probabilities = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6], [0.5, 0.45, 0.05]])
    assert count_contested(probabilities, {1: 0.15, 2: 0.06}) == 2
    assert count_contested(probabilities, {}) == 0
