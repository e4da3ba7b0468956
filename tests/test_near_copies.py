"""Near-copies among the labels stay in one fold."""

import io

import numpy as np
import pytest
from PIL import Image
from samples import cut, make_scenes, noise, stripes

import fewlabel
from fewlabel.data.sources import find_training_data
from fewlabel.fit.reading import group_labels, read_for_training
from fewlabel.progress import QUIET


def save_again(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=60)
    return np.asarray(Image.open(file))


CHANGES = {
    "flipped": lambda scene: cut(scene)[:, ::-1],
    "turned": lambda scene: np.rot90(cut(scene)),
    "shifted": lambda scene: cut(scene, 1, 8),
    "recoloured": lambda scene: cut(scene * [0.9, 0.7, 0.6] + 20),
    "saved again": lambda scene: save_again(cut(scene)),
}


def find_groups(images, labels):
    entries = find_training_data(np.stack(images), labels, None, QUIET)
    return group_labels(read_for_training(entries, QUIET, size=len(images[0])), QUIET).groups


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_copy_joins_its_original_and_no_other(change):
    scenes = make_scenes(30)
    images = [*map(cut, scenes), *map(CHANGES[change], scenes[:10])]
    assert find_groups(images, np.arange(40) % 2).tolist() == [*range(30), *range(10)]


def test_images_that_are_merely_alike_stay_apart():
    labels = np.arange(40) % 2
    parts = 0.8 * make_scenes(2, seed=1)[labels] + 0.2 * make_scenes(40)
    assert len(set(find_groups([*map(cut, parts)], labels))) == 40
    assert len(set(find_groups(*stripes(20)))) == 60


def test_random_labels_on_augmented_copies_are_estimated_at_chance():
    changes = [cut, CHANGES["flipped"], CHANGES["shifted"], CHANGES["recoloured"]]
    images = np.stack([change(scene) for scene in make_scenes(30) for change in changes])
    labels = np.random.default_rng(0).permutation(30).repeat(4) % 2
    model = fewlabel.Classifier(init="none", steps=8, size=32, verbose=False).fit(images, labels)
    assert model.score(images, labels) > 0.9
    assert model.estimate_.low < 0.5 < model.estimate_.high


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("images", "groups"),
    [
        (noise(2, 16, 16, 3), [0, 1]),
        (noise(1, 16, 16, 3).repeat(2, axis=0), [0, 0]),
        (noise(1, 16, 16, 3).repeat(12, axis=0), [0] * 12),
        (np.zeros((12, 16, 16, 3), np.uint8), [0] * 12),
        (np.arange(6, dtype=np.uint8).repeat(256).reshape(6, 16, 16), [*range(6)]),
    ],
    ids=["two", "two identical", "identical", "black", "blank"],
)
def test_two_identical_or_blank_images_train(images, groups):
    labels = np.arange(len(images)) % 2
    assert find_groups(images, labels).tolist() == groups
    model = fewlabel.Classifier(init="none", steps=2, verbose=False).fit(images, labels)
    np.testing.assert_allclose(model.predict_proba(images).sum(axis=1), 1, atol=1e-5)


def test_evaluate_finds_changed_copies_of_the_labeled_images_and_no_others(tmp_path, capsys):
    scenes, labels = make_scenes(60), np.arange(30) % 2
    model = fewlabel.Classifier(init="none", steps=2, size=32, verbose=False)
    model.fit([*map(cut, scenes[:30])], labels).save(tmp_path / "model")
    model = fewlabel.load(tmp_path / "model")
    for change in CHANGES.values():
        scores = model.evaluate([*map(change, scenes[20:50])], labels)
        assert (scores.overlap, scores.near_copies) == (0, 10)
    assert "trained on near-copies of 10 images" in capsys.readouterr().err
    assert "near-copies of 10" in str(scores)
