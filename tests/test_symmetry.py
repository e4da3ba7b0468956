"""Models that are blind to mirroring or turning, from `fit` to their later use."""

import numpy as np
import onnxruntime
import pytest
from samples import noise, stripes

import fewlabel


def get_network(estimator):
    return estimator.model_.network.get_branch("scratch").network


def dark_and_bright(count, seed):
    labels = np.arange(count, dtype=np.uint8) % 2
    return noise(count, 16, 16, 3, seed=seed, high=100) + 120 * labels[:, None, None, None], labels


@pytest.fixture(scope="module")
def blind(tmp_path_factory):
    """The folder of a model that tells dark images from bright ones."""
    folder = tmp_path_factory.mktemp("blind") / "model"
    classifier = fewlabel.Classifier(init="none", steps=30, size=16, verbose=False)
    classifier.fit(*dark_and_bright(30, seed=0)).save(folder)
    return folder


def test_the_network_follows_what_the_labels_allow(blind, classifier):
    assert get_network(fewlabel.load(blind)).invariance.name == "Turns"
    assert "Turns" not in get_network(classifier).notation


def test_more_pretraining_keeps_the_network(blind):
    embedder = fewlabel.Embedder(init=blind, steps=1, verbose=False).fit(stripes(2)[0])
    assert get_network(embedder).notation == get_network(fewlabel.load(blind)).notation


def test_it_is_exported(blind, tmp_path):
    model, (images, labels) = fewlabel.load(blind), dark_and_bright(8, seed=1)
    assert model.score(images, labels) == 1
    model.export(tmp_path / "a.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"images": images})
    np.testing.assert_allclose(found, model.predict_proba(images), atol=1e-4)


def test_as_a_start_it_learns_classes_that_differ_in_direction(blind, tmp_path):
    fewlabel.Classifier(init=blind, steps=20, verbose=False).fit(*stripes(8)).save(tmp_path / "a")
    model = fewlabel.load(tmp_path / "a")
    assert get_network(model).invariance is None
    assert model.score(*stripes(10, seed=6)) == 1
