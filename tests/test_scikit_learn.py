"""What scikit-learn's tools expect of the estimators, beyond fit and predict."""

from pathlib import Path

import numpy as np
import pytest
from samples import stripes
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score

import fewlabel
from fewlabel.papers import ExemplarCNN, ExemplarSettings

X, Y = stripes(3, seed=1)


def test_a_loaded_estimator_has_just_the_parameters_that_its_user_set(tmp_path):
    model = fewlabel.Classifier(steps=1, init="none", seed=4, flips="none", network="8c3-8f").fit(
        X, Y
    )
    model.save(tmp_path)
    assert clone(fewlabel.load(tmp_path)).get_params() == model.get_params()


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_an_older_model_passes_on_none_of_fewlabels_choices(name):
    parameters = fewlabel.load(Path(__file__).with_name(name)).get_params()
    chosen = ["size", "network", "flips", "turns", "colour", "crop", "steps"]
    assert [parameters[name] for name in chosen] == [None] * len(chosen)


def test_score_weighs_the_images(classifier):
    labels, weights = np.array([*Y[:5], "across", "down", None, "across"]), np.arange(9)
    known = weights != 7
    expected = accuracy_score(
        labels[known].astype(str), classifier.predict(X[known]), sample_weight=weights[known]
    )
    assert 0 < classifier.score(X, labels, sample_weight=weights) == pytest.approx(expected)
    with pytest.raises(fewlabel.FewlabelError, match="one weight for each"):
        classifier.score(X, Y, sample_weight=[1, 2])


@pytest.mark.parametrize(
    "transformer",
    [
        fewlabel.Embedder(steps=1, init="none", verbose=False),
        fewlabel.Classifier(steps=1, init="none", verbose=False),
        ExemplarCNN(ExemplarSettings(classes=4, samples=2), size=32, steps=1, verbose=False),
    ],
)
def test_transformers_name_their_columns(transformer):
    with pytest.raises(NotFittedError):
        transformer.get_feature_names_out()
    frame = transformer.set_output(transform="pandas").fit(X, Y).transform(X)
    prefix = type(transformer).__name__.lower()
    assert list(frame) == [f"{prefix}{column}" for column in range(frame.shape[1])]
    assert list(frame) == list(transformer.get_feature_names_out())
