"""Each part of `fit` does its work: these tests fail if it is turned off."""

import json

import numpy as np
import pytest
from samples import gratings, stripes
from scipy.stats import entropy

import fewlabel
from fewlabel.fit.encoders.scratch import ScratchEncoder

NETWORK = "Std-C3(S1P1)@16-MP2(S2)-BN-C3(S1P1)@32-BN-C3(S1P1)@16-BN"
SMALL = {"init": "none", "network": NETWORK, "size": 16, "verbose": False}


def test_training_learns_classes_that_random_features_miss():
    untrained, trained = (
        fewlabel.Classifier(steps=steps, colour=0, crop=1, **SMALL).fit(*gratings(100, seed=0))
        for steps in (1, 400)
    )
    assert untrained.score(*gratings(100, seed=1)) < 0.7
    assert trained.score(*gratings(100, seed=1)) > 0.85


def test_the_student_learns_each_pseudo_label_with_its_own_image(monkeypatch):
    (images, labels), (pool, truth) = stripes(2), stripes(40, seed=5)
    fine_tune, taught = ScratchEncoder.fine_tune, []

    def record(encoder, run, labels, sample_weight):
        taught.append(labels)
        fine_tune(encoder, run, labels, sample_weight)

    monkeypatch.setattr(ScratchEncoder, "fine_tune", record)
    model = fewlabel.Classifier(steps=40, **SMALL).fit(images, labels, pool)
    assert model.score(*stripes(30, seed=6)) == 1
    (given,) = taught
    assert len(given) > len(images) + len(pool) / 2
    assert (np.array(given.classes)[given.indices] == np.r_[labels, truth][given.images]).all()


@pytest.mark.parametrize("alpha", [0, 0.6])
def test_disturbed_labels_keep_the_loss_at_their_entropy(run, data, tmp_path, alpha):
    flags = ["--init", "none", "--network", NETWORK, "--size", 16, "--steps", 100, "--alpha", alpha]
    assert run("fit", data / "train", "--out", tmp_path / "model", *flags)[0] == 0
    rows = map(json.loads, (tmp_path / "model.metrics.jsonl").read_text().splitlines())
    losses = [row["loss"] for row in rows if row["stage"] == "Learning the labels"]
    shares = np.array([1 - alpha, 0, 0]) + alpha / 3
    assert np.mean(losses[-10:]) == pytest.approx(entropy(shares), abs=0.2)
