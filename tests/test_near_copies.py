"""Near-copies among the labels stay in one fold."""

import io

import numpy as np
import pytest
from PIL import Image
from samples import noise, stripes
from scipy.ndimage import gaussian_filter

import fewlabel
from fewlabel.data.sources import find_training_data
from fewlabel.fit.reading import group_labels, read_for_training
from fewlabel.progress import QUIET


def make_scenes(count, seed=0):
    """Images with detail at two scales, as photos have."""
    fine, coarse = np.random.default_rng(seed).normal(size=(2, count, 72, 72, 3))
    fine = gaussian_filter(fine, (0, 1.5, 1.5, 1))
    return (128 + 200 * fine + 500 * gaussian_filter(coarse, (0, 6, 6, 0))).clip(0, 255)


def cut(scene, top=4, left=4):
    return scene[top : top + 64, left : left + 64].astype(np.uint8)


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
