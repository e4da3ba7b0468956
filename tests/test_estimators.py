import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from samples import CLASSES, noise, stripes
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import fewlabel
from fewlabel import Classifier, Embedder, FewlabelError
from fewlabel.inference.head import Head

X, Y = stripes(8)
TEST_X, TEST_Y = stripes(5, seed=1)


def quick(**options):
    return Classifier(**{"init": "none", "steps": 2, "verbose": False} | options)


def test_it_learns_the_classes(classifier, data):
    assert tuple(classifier.classes_) == CLASSES
    assert classifier.score(data / "test") == 1
    np.testing.assert_allclose(classifier.predict_proba(TEST_X).sum(axis=1), 1, atol=1e-5)


def test_paths_arrays_and_pil_images_give_one_result(classifier, data, tmp_path):
    expected = classifier.predict_proba(data / "test")
    np.save(tmp_path / "images.npy", TEST_X)
    paths = sorted((data / "test").glob("*/*"), key=lambda path: int(path.stem))
    for images in (
        TEST_X,
        TEST_X.transpose(0, 3, 1, 2),
        TEST_X.astype(int),
        TEST_X.tolist(),
        torch.from_numpy(TEST_X),
        [Image.fromarray(image) for image in TEST_X],
        paths,
        np.array([str(path) for path in paths]),
        tmp_path / "images.npy",
    ):
        np.testing.assert_allclose(classifier.predict_proba(images), expected, atol=1e-6)
    for image in (TEST_X[3], Image.fromarray(TEST_X[3]), str(paths[3])):
        np.testing.assert_allclose(classifier.predict_proba(image), expected[3:4], atol=1e-5)


def test_training_on_arrays_equals_training_on_their_files(classifier):
    from_arrays = quick(steps=30).fit(X, Y)
    assert np.array_equal(from_arrays.transform(TEST_X), classifier.transform(TEST_X))


@pytest.mark.parametrize("method", ["contrast", "surrogate"])
def test_the_seed_decides_the_model(method):
    first, again, other = (
        quick(steps=4, method=method, seed=seed).fit(X, Y, unlabeled=TEST_X) for seed in (1, 1, 2)
    )
    assert sum(first.model_.settings["steps"].values()) == 4
    assert np.array_equal(first.transform(X), again.transform(X))
    assert not np.array_equal(first.transform(X), other.transform(X))


@pytest.mark.parametrize("labels", [[10, -2], [1, -1], [True, False], [0.0, 2.0], ["007", "NA"]])
def test_predictions_keep_the_type_of_y_also_after_saving(labels, tmp_path):
    y = np.repeat(labels, 12)
    quick().fit(X, y).save(tmp_path)
    loaded = fewlabel.load(tmp_path)
    assert loaded.predict(X).dtype == y.dtype
    assert np.array_equal(loaded.classes_, np.unique(y))


def test_none_in_y_is_an_unlabeled_image():
    model = quick(steps=4).fit(X, ["a", "b"] + [None] * 22)
    assert list(model.classes_) == ["a", "b"]
    assert model.model_.settings["steps"]["Pretraining"] > 0


@pytest.mark.parametrize(("bands", "dtype"), [(1, np.uint16), (5, np.uint16), (16, np.float32)])
def test_dim_deep_images_are_told_apart_by_one_band(bands, dtype, tmp_path):
    labels = np.arange(40) % 2
    images = noise(40, 16, 16, bands, dtype=dtype, high=50)
    images[labels == 1, :, :, -1] += 30
    quick(steps=40).fit(images[:16], labels[:16], unlabeled=images[16:24]).save(tmp_path)
    assert fewlabel.load(tmp_path).score(images[24:], labels[24:]) == 1


def test_a_class_with_one_label_in_fifty_is_still_predicted():
    images, labels = stripes(50)
    assert (
        quick(steps=100)
        .fit(images[:51], labels[:51])
        .evaluate(TEST_X[:10], TEST_Y[:10])
        .balanced_accuracy
        >= 0.9
    )


def test_options_override_what_the_data_suggests():
    model = quick(flips="vertical", turns=True, colour=0.4, size=9, network="8c3-16f").fit(X, Y)
    settings = model.model_.settings
    assert (settings["flips"], settings["turns"], settings["colour"]) == ("vertical", True, 0.4)
    assert model.model_.preprocessing.size == 9
    assert model.transform(X).shape == (24, 16)


def test_a_classifier_starts_from_a_pretrained_model(tmp_path):
    embedder = Embedder(init="none", steps=10, verbose=False).fit(X)
    embedder.save(tmp_path)
    assert isinstance(fewlabel.load(tmp_path), Embedder)
    assert np.array_equal(fewlabel.load(tmp_path).transform(X), embedder.transform(X))
    assert quick(init=tmp_path).fit(X, Y).score(TEST_X, TEST_Y) == 1


def test_the_estimators_work_in_scikit_learn():
    assert clone(quick(alpha=0.3)).alpha == 0.3
    assert cross_val_score(quick(steps=20), X, Y, cv=2).min() > 0.9
    assert GridSearchCV(quick(), {"alpha": np.array([0, 0.1])}, cv=2).fit(X, Y).best_score_ > 0.5
    pipeline = make_pipeline(Embedder(init="none", steps=10, verbose=False), LogisticRegression())
    assert pipeline.fit(X, Y).score(TEST_X, TEST_Y) > 0.9
    with pytest.raises(NotFittedError):
        quick().predict(X)


def test_an_unusable_image_is_never_dropped_silently(classifier):
    images = [TEST_X[0], np.full((16, 16), np.nan), TEST_X[-1]]
    with pytest.raises(FewlabelError, match=r"images\[1\]: some pixels are NaN"):
        classifier.predict(images)
    assert [row.label for row in classifier.predict_rows(images)] == ["across", None, "plain"]


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, (X,), "24 images, but no labels"),
        ({}, (X, Y[:5]), "one label for each"),
        ({}, (X[:8], Y[:8]), "only one class, 'across'"),
        ({}, (X.reshape(24, -1), Y), r"shape \(24, 768\)"),
        ({}, ([], []), "empty"),
        ({}, (X[:2], ["a", 1]), "mix text and numbers"),
        ({}, ([X[0], X[1] * np.nan], ["a", "b"]), "No image of 'b'"),
        ({}, (X, "all/"), "use unlabeled="),
        ({"init": Embedder()}, (X, Y), "Save the model"),
        ({"minutes": 1}, (X, Y), "Both minutes and steps"),
        ({"steps": 2.5}, (X, Y), "whole number"),
        ({"alpha": 10}, (X, Y), "from 0 to 1"),
        ({"flips": "up"}, (X, Y), "must be one of"),
    ],
)
def test_mistakes_are_named(options, arguments, message):
    with pytest.raises(FewlabelError, match=message):
        quick(**options).fit(*arguments)


def test_images_so_large_that_a_batch_holds_few():
    model = quick(size=520, steps=1, network="White8-C3(S8P1)@4-FC4-BN").fit(X[6:11], Y[6:11])
    assert np.isfinite(model.predict_proba(X[:1])).all()


def test_the_seed_also_decides_a_model_with_dropout_inside():
    first, again = (quick(network="C3(S2P1)@4-D0.5-FC8-BN").fit(X, Y) for _ in range(2))
    assert np.array_equal(first.predict_proba(X), again.predict_proba(X))


def test_too_little_time_still_trains_and_says_so(capsys):
    model = Classifier(init="none", minutes=0.001, verbose=False).fit(X, Y)
    assert model.model_.settings["steps"]["Learning the labels"] > 0
    assert "will run over" in capsys.readouterr().err


def test_scikit_learns_probability_scorers_see_the_right_columns(tmp_path):
    y = np.repeat(["c10", "c2", "Plain"], 8)
    quick(steps=20).fit(X, y).save(tmp_path)
    assert get_scorer("roc_auc_ovr")(fewlabel.load(tmp_path), X, y) == 1


def test_a_class_matches_its_other_spelling_in_scoring_but_not_in_training():
    model = quick(steps=20).fit(X, np.repeat(["1.0", "Cat", "007"], 8))
    assert model.evaluate(X, np.repeat(["1", "cat", "7"], 8)).new_classes == ["7"]
    with pytest.raises(FewlabelError, match=r"'1' and '1\.0'"):
        quick().fit(X[:2], ["1", "1.0"])


def test_pandas(data):
    paths = sorted((data / "train").glob("*/*"))
    frame = pd.DataFrame({"path": paths, "label": pd.array([1, 2, None] * 8)})
    assert quick().fit(frame[["path"]], frame["label"]).classes_.tolist() == [1, 2]
    assert quick().fit(frame).classes_.tolist() == [1, 2]


@pytest.mark.parametrize("count", [2, 5, 65])
def test_any_number_of_images_trains(count):
    images, labels = noise(count, 8, 8, 3), np.arange(count) > 0
    model = quick(steps=4).fit(images, labels, unlabeled=noise(count, 8, 8, 3, seed=1))
    assert model.predict_proba(images).sum() == pytest.approx(count)


def test_a_class_that_is_one_in_fifty_of_the_unlabeled_images_is_still_predicted():
    model = quick(steps=40).fit(X[:16], Y[:16], unlabeled=stripes(100, seed=2)[0][:102])
    assert model.evaluate(TEST_X[:10], TEST_Y[:10]).balanced_accuracy >= 0.9


def test_a_prediction_depends_on_neither_the_batch_nor_the_order(classifier):
    images = np.concatenate([TEST_X, noise(300, 16, 16, 3)])
    together, order = classifier.predict_proba(images), np.random.default_rng(0).permutation(315)
    alone = np.concatenate([classifier.predict_proba(image) for image in images[:20]])
    np.testing.assert_allclose(alone, together[:20], atol=1e-5)
    np.testing.assert_allclose(classifier.predict_proba(images[order]), together[order], atol=1e-5)


def test_a_model_that_is_not_finite_is_never_returned(monkeypatch):
    monkeypatch.setattr(Head, "load_linear", lambda head, *_: head.norm.running_var.fill_(np.inf))
    with pytest.raises(FewlabelError, match="no longer finite"):
        quick().fit(X, Y)


def test_a_no_data_value_is_filled_in_and_does_not_set_the_scale():
    images = X.astype(np.float32)
    images[0, 0, 0] = -3.4e38
    model, clean = quick().fit(images, Y), quick().fit(X.astype(np.float32), Y)
    assert model.model_.preprocessing == clean.model_.preprocessing
    assert model.model_.preprocessing.low == 0
    assert len(model.model_.seen.labeled) == len(X)
    np.testing.assert_allclose(
        model.predict_proba(images[0]), model.predict_proba(X[:1] * 1.0), atol=0.02
    )
