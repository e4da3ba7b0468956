import csv
import json

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from fewlabel.inference.thresholds import average_precision, choose_classes, operating_point


@pytest.mark.parametrize("seed", range(10))
def test_average_precision_and_thresholds_against_plain_references(seed):
    rng = np.random.default_rng(seed)
    wanted = np.arange(200) < 20
    scores = (rng.random(200) ** np.where(wanted, 1, 4)).round(2).astype(np.float32)  # with ties
    assert average_precision(scores, wanted) == pytest.approx(
        average_precision_score(wanted, scores)
    )
    for recall in (0.05, 0.55, 0.95, 1):
        highest = max(level for level in scores if (scores[wanted] >= level).mean() >= recall)
        point = operating_point(scores, wanted, recall)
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
    assert f"{point['threshold']:g}" in run("evaluate", model, data, "--recall", 0.6)[1]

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
