"""What `fit` concludes from the labels."""

from importlib import resources

import numpy as np
import pytest
import torch

from fewlabel.augment import Transformations, Views
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.fit.encoders.augmentation_search import search_augmentations
from fewlabel.fit.labels import Labels


def chosen(images, labels, groups=None):
    torch.manual_seed(0)
    preprocessing = Preprocessing(size=images.shape[1], bands=images.shape[3])
    pixels = torch.from_numpy(images.clip(0, 255).astype(np.uint8))
    views = Views(pixels, preprocessing, Transformations(), preprocessing.size)
    rows = np.arange(len(labels))
    labels = Labels([*np.unique(labels)], rows, labels, rows if groups is None else groups)
    return search_augmentations(views, labels, np.random.default_rng(0))


def grain(count, bands):
    return np.random.default_rng(0).normal(100, 15, (count, 32, 32, bands))


def test_clothes_are_not_turned_or_flipped():
    sample = np.load(resources.files("fewlabel.demo") / "fashion_mnist.npz")
    result = chosen(
        sample["train_images"][:250, :, :, None], sample["train_labels"][:250].astype(int)
    )
    assert (result.flips, result.turns, result.crop) == ("none", False, 0.65)


def test_classes_told_by_one_bands_level_keep_their_colour_but_may_turn():
    labels = np.arange(90) % 3
    images = grain(90, 3)
    images[..., 1] += 10 * labels[:, None, None]
    result = chosen(images, labels)
    assert (result.flips, result.turns, result.crop) == ("both", True, 0.5)
    assert result.colour <= 0.3


def test_two_mirrored_classes_among_many_rule_that_flip_out():
    labels = np.arange(240) % 12
    images = grain(240, 3)
    images[labels == 0, :, :8] += 90
    images[labels == 1, :, -8:] += 90
    for label in range(2, 12):
        images[labels == label] += np.random.default_rng(label).uniform(-80, 120, 3)
    result = chosen(images, labels)
    assert (result.flips, result.turns) == ("vertical", False)


@pytest.mark.parametrize("classes", [2, 3, 4, 6, 10])
def test_five_labels_of_two_mirrored_classes_rule_that_flip_out(classes):
    labels = np.arange(5 * classes) % classes
    images = grain(len(labels), 3)
    images[labels == 0, :, :8] += 60
    images[labels == 1, :, -8:] += 60
    for label in range(2, classes):
        images[labels == label] += np.random.default_rng(label).uniform(-80, 120, 3)
    result = chosen(images, labels)
    assert (result.flips, result.turns) == ("vertical", False)


@pytest.mark.parametrize(("others_lean", "flips"), [(False, "both"), (True, "vertical")])
def test_a_slight_lean_in_the_labels_counts_only_if_the_other_images_share_it(others_lean, flips):
    labels = np.arange(40) % 4
    images = grain(540, 3)
    images[:40] += 6 * np.random.default_rng(1).normal(size=(4, 1, 1, 3))[labels]
    images[:40, :, :8] += 5 * np.random.default_rng(2).normal(size=(4, 1, 1, 3))[labels]
    images[40:, :, :8] += 40 * others_lean
    assert chosen(images, labels).flips == flips


def test_shapes_at_any_angle_may_turn_although_the_pool_has_a_direction():
    labels, rng = np.arange(180) % 30, np.random.default_rng(1)
    shapes = rng.normal(0, 30, (30, 4, 4, 1)).repeat(8, axis=1).repeat(8, axis=2)
    turns = rng.choice(4, len(labels), p=[0.4, 0.2, 0.2, 0.2])
    images = grain(500, 1)
    images[:180] += [np.rot90(shapes[label], k) for label, k in zip(labels, turns, strict=True)]
    images[180:, :8] += 40
    assert chosen(images, labels).turns


def test_labels_that_say_nothing_decide_nothing():
    assert chosen(grain(60, 1), np.arange(60) % 2) is None


def test_a_group_is_never_judged_by_its_own_images():
    slides = np.arange(120) // 6
    images = grain(120, 1) / 5 + grain(20, 1)[::-1].repeat(6, axis=0)
    assert chosen(images, slides % 2) is not None
    assert chosen(images, slides % 2, groups=slides) is None
