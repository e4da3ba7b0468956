"""The parts that the papers' experiments add, against plain references."""

import numpy as np
import pytest
import torch
from samples import noise, stripes
from sklearn.svm import LinearSVC
from torch import nn

from fewlabel.augment import Transformations, Views, Windows
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.models.layers import NormaliseLocalContrast
from fewlabel.nn import Network
from fewlabel.objectives.surrogate import CosineClassifier, SurrogateObjective
from fewlabel.papers import (
    DisturbLabelCNN,
    DisturbSettings,
    ExemplarCNN,
    ExemplarSettings,
    LinearSVM,
)
from fewlabel.papers.disturb import presets as disturb_presets
from fewlabel.papers.disturb.training import build_network, compute_error, corrupt_labels
from fewlabel.papers.exemplar.curriculum import Curriculum
from fewlabel.papers.exemplar.merging import find_nearest_patches, merge_classes
from fewlabel.papers.exemplar.presets import PRESETS
from fewlabel.papers.exemplar.pyramid import Pyramid, TwoScalePyramid
from fewlabel.papers.optimisation import PlateauSchedule, build_step_schedule


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_a_fixed_sample_is_the_same_each_time_and_training_sees_only_k_of_them():
    pixels = torch.from_numpy(noise(3, 16, 16, 3))
    views = Views(pixels, Preprocessing(size=16, bands=3), Transformations.exemplar(), 8)
    network, seen = Network("4c3-8f", bands=3, size=8), []
    network.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0].sum((1, 2, 3))))
    objective = SurrogateObjective(network, views, Windows.whole(np.arange(3)), batch=64, samples=4)
    for step in range(3):
        objective(np.random.default_rng(step))
    trained = torch.stack(seen).sort().values
    assert (trained.diff() > 1e-3).sum() + 1 == 3 * 4

    seen.clear()
    objective.measure_validation_error()
    assert len(torch.stack(seen).unique()) > 1900


def test_a_cosine_class_starts_from_its_first_view_and_its_weights_stay_in_the_unit_ball():
    head, features, classes = CosineClassifier(16, 1000), torch.randn(8, 16), torch.arange(8)
    optimiser = head.build_optimiser(batch=8)
    nn.functional.cross_entropy(head(features), classes).backward()
    optimiser.step()
    directions = nn.functional.normalize(head.projection(features))
    torch.testing.assert_close(head.weight[:8], directions / 2, atol=0.01, rtol=0)
    head.weight.data[:8] *= 5
    torch.testing.assert_close(head(features).diagonal(), torch.full((8,), 10.0), atol=0.01, rtol=0)


def build_objective(classes):
    pixels = torch.from_numpy(noise(3, 8, 8, 3))
    views = Views(pixels, Preprocessing(size=8, bands=3), Transformations(), 8)
    seeds = Windows.whole(np.arange(classes) % 3)
    network = Network("4c3-8f", bands=3, size=8)
    return SurrogateObjective(network, views, seeds, batch=8, build_head=CosineClassifier)


@pytest.mark.parametrize(
    ("grow", "progress", "active"),
    [(True, 0, 256), (True, 0.35, 756), (True, 0.7, 1000), (False, 0, 1000)],
)
def test_classes_are_added_until_all_are_in_the_softmax(grow, progress, active):
    objective = build_objective(1000)
    Curriculum(objective, grow=grow)(0, progress)
    assert objective(np.random.default_rng(0)).exp().item() == pytest.approx(active, abs=0.1)
    assert objective.training_error == 1


@pytest.mark.parametrize(("error", "steps"), [(0.1, 600), (0.9, 60 + 0.9 * 2600)])
def test_without_a_budget_training_goes_on_for_longer_while_the_task_is_not_learned(error, steps):
    objective = build_objective(10)
    objective.training_error.fill_(error)
    schedule = Curriculum(objective, grow=True, most_steps=2000)
    taken = next(step for step in range(3000) if not schedule(step, 0.0))
    assert taken == pytest.approx(steps, abs=5)


def test_the_rate_falls_by_three_at_each_stall_until_that_stops_helping():
    errors = iter([0.9, 0.8, 0.8, 0.8, 0.8, 0.7, 0.7, 0.7, 0.7, 0.7, 0.7, 0.7])
    schedule = PlateauSchedule(lambda: next(errors), every=1)
    factors = [schedule(step, 0.0) for step in range(1, 13)]
    assert factors == pytest.approx([1] * 4 + [1 / 3] * 4 + [1 / 9] * 3 + [0])


def test_the_stepped_schedule():
    factors = [build_step_schedule((40, 20, 20, 20))(epoch, epoch / 100) for epoch in range(100)]
    assert factors == pytest.approx([1] * 40 + [0.1] * 20 + [0.01] * 20 + [0.001] * 20)


def test_pyramid_features_against_loops():
    network, images = Network("4c5-6c5-8f", bands=3, size=8).eval(), torch.rand(2, 3, 36, 36)
    expected = [
        maps[:, channel, top : top + side, left : left + side].amax(dim=(1, 2))
        for maps in list(network.compute_maps(images))[-1:]
        for side in (8, 4, 2)
        for channel in range(8)
        for top in range(0, 8, side)
        for left in range(0, 8, side)
    ]
    features = Pyramid(network)(images)
    assert features.shape == (2, 21 * (4 + 6 + 8))
    assert torch.equal(features[:, -21 * 8 :], torch.stack(expected, dim=1))


@pytest.mark.parametrize(("examples", "width"), [(200, 20), (60, 150)])
def test_the_svm_solves_scikit_learns_problem(examples, width):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=examples)
    x = rng.normal(size=(examples, width)) + 0.6 * rng.normal(size=(3, width))[y]
    svm = LinearSVM().fit(x, y)
    rows = svm.standardise(x).numpy()
    plain = LinearSVC(C=svm.cost_, fit_intercept=False, tol=1e-6, max_iter=10_000).fit(rows, y)
    np.testing.assert_allclose(svm.decision_function(x), plain.decision_function(rows), atol=0.02)


def test_classes_that_share_four_patches_merge_and_one_that_shares_fewer_is_dropped():
    nearest = np.array([np.arange(start, start + 10) for start in (0, 6, 14, 30)])
    patches, classes = merge_classes(nearest)
    assert patches.tolist() == [*range(16), *range(30, 40)]
    assert classes.tolist() == [0] * 16 + [1] * 10


def test_nearest_patches_against_a_sort():
    scores = torch.randn(50, 7)
    expected = scores.softmax(dim=1).argsort(dim=0, descending=True)[:10].T
    assert find_nearest_patches(scores.split(6)).tolist() == expected.tolist()


def test_patches_that_score_high_for_every_class_do_not_merge_them():
    own = 5 * torch.eye(20).repeat_interleave(10, dim=0)
    scores = torch.cat([own, 50 + 0.1 * torch.rand(10, 20)])
    patches, classes = merge_classes(find_nearest_patches([scores]).numpy())
    assert patches.tolist() == [*range(200)]
    assert np.bincount(classes).tolist() == [10] * 20


def test_a_fixed_noisy_set_always_draws_a_wrong_label():
    labels = np.arange(40_000) % 4
    offsets = (corrupt_labels(labels, 0.3, np.random.default_rng(0)) - labels) % 4
    np.testing.assert_allclose(np.bincount(offsets) / len(labels), [0.7, 0.1, 0.1, 0.1], atol=0.01)


def test_top_five_error():
    probabilities = np.tile(np.arange(10.0), (4, 1))
    assert [compute_error(probabilities, np.array([9, 5, 4, 0]), top) for top in (1, 5)] == [
        0.75,
        0.5,
    ]


def test_local_contrast_normalisation_against_loops():
    def local_mean(plane):
        windows = [slice(max(0, place - 3), place + 4) for place in range(9)]
        return np.array([[plane[y, x].mean() for x in windows] for y in windows])

    image = torch.rand(1, 1, 9, 9)
    centred = image[0, 0].numpy() - local_mean(image[0, 0].numpy())
    deviation = np.sqrt(local_mean(centred**2))
    expected = centred / np.maximum(deviation, deviation.mean())
    np.testing.assert_allclose(NormaliseLocalContrast()(image)[0, 0], expected, atol=1e-5)


def test_whole_pixel_crops_are_unblurred_and_take_every_place():
    image = noise(1, 10, 10, 1)
    augmentations = Transformations(crop=(0.8, 0.8), crop_places=3)
    views = Views(torch.from_numpy(image), Preprocessing(size=10, bands=1), augmentations, 8)
    crops = views.draw(Windows.whole(np.zeros(200, int)), np.random.default_rng(0))
    expected = {image[0, y : y + 8, x : x + 8].tobytes() for y in range(3) for x in range(3)}
    assert {(255 * crop).round().byte().numpy().tobytes() for crop in crops} == expected


@pytest.mark.parametrize(
    ("notation", "bands", "size", "sides", "weights"),
    [
        (disturb_presets.MNIST_LENET, 1, 28, [12, 4, 1], 582_026),
        (disturb_presets.LENET, 3, 32, [16, 8, 4, 1], 145_578),
        (disturb_presets.BIGNET, 3, 24, [12, 12, 6, 6, 1], 6_362_506),
        (disturb_presets.ALEXNET, 3, 227, [55, 27, 13, 13, 6, 1, 1], 58_322_314),
        (PRESETS["journal-medium"].settings.network, 3, 32, [16, 8, 8, 1], 9_418_368),
        (PRESETS["journal-large"].settings.network, 3, 32, [16, 8, 8, 1], 37_428_816),
    ],
)
def test_the_papers_networks(notation, bands, size, sides, weights):
    with torch.device("meta"):
        closing = "" if notation.endswith("f") else "-FC10"
        network = Network(notation + closing, bands=bands, size=size)
        assert [
            maps.shape[-1] for maps in network.compute_maps(torch.rand(1, bands, size, size))
        ] == sides
    assert sum(weight.numel() for weight in network.parameters()) == weights
    assert not isinstance(network.layers[-1], nn.ReLU)


def test_cifar100_has_twenty_groups_of_five():
    names = " ".join(disturb_presets._CIFAR100_GROUPS).split()
    assert (
        np.bincount(disturb_presets.look_up_superclasses(sorted(set(names)))).tolist() == [5] * 20
    )


def test_both_methods_work_on_anyones_images():
    (images, labels), (test_images, test_labels) = stripes(10), stripes(5, seed=1)
    settings = ExemplarSettings(network="8c3-16f", classes=40, samples=8, view=8, windows=(8, 12))
    cnn = ExemplarCNN(settings, size=16, steps=10, verbose=False).fit(images)
    svm = LinearSVM().fit(cnn.transform(images), labels)
    assert np.array_equal(svm.predict(cnn.transform(test_images)), test_labels)

    settings = DisturbSettings(network="Std-C3(S1P1)@8-MP2(S2)-FC16-D0.2", alpha=0.2, crop=14)
    classifier = DisturbLabelCNN(settings, size=16, steps=60, verbose=False).fit(images, labels)
    assert classifier.score(test_images, test_labels) == 1


def test_mirrored_features_ignore_which_side_a_thing_is_on():
    network = Network("C1(S1P0)@4", bands=3, size=36).eval()
    images = torch.rand(2, 3, 36, 36)
    mirrored, plain = (TwoScalePyramid(network, mirror=mirror) for mirror in (True, False))
    assert (mirrored(images).shape, plain(images).shape) == ((2, 2 * 4 * 9), (2, 2 * 4 * 14))
    torch.testing.assert_close(mirrored(images.flip(3)), mirrored(images))
    assert not torch.allclose(mirrored(images.flip(2)), mirrored(images))
    assert not torch.allclose(plain(images.flip(3)), plain(images))


@pytest.mark.parametrize("notation", ["[C3(S1P1)@4]-FC8-D0.5", "[C3(S1P1)@4]-FC8-D0.5-FC10"])
def test_the_layer_of_the_classes_is_there_once(notation):
    settings = DisturbSettings(network=notation, dropout=False)
    network = build_network(settings, Preprocessing(size=8, bands=1), classes=10)
    assert network.notation == "C3(S1P1)@4-FC8-FC10"


@pytest.mark.parametrize(
    ("notation", "size", "crop"),
    [(disturb_presets.BIGNET, 12, 8), (disturb_presets.ALEXNET, 70, 67)],
)
def test_bignet_and_alexnet_train(notation, size, crop):
    images, labels = stripes(1, size=size)
    settings = DisturbSettings(network=f"Std-{notation}", alpha=0.1, crop=crop, flips=True, batch=4)
    one, two = (
        DisturbLabelCNN(settings, size=size, steps=steps, verbose=False).fit(images, labels)
        for steps in (1, 2)
    )
    for before, after in zip(
        one.classifier_.parameters(), two.classifier_.parameters(), strict=True
    ):
        assert not torch.equal(before, after)
    assert two.predict_proba(images).sum() == pytest.approx(3)
