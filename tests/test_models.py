import random

import pytest
import torch
from torch import nn
from torch.nn import functional

from fewlabel import FewlabelError
from fewlabel.fit.encoders.scratch_settings import ScratchSettings
from fewlabel.models.convolution import convolve_by_fourier
from fewlabel.models.symmetry import MIRROR, TURNS
from fewlabel.nn import Network


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    ("side", "kernel", "padding"),
    [(16, 5, 2), (12, 5, 0), (8, 3, 1), (7, 3, 1), (2, 3, 1), (1, 3, 1)],
)
def test_fourier_convolution_and_its_gradients_equal_the_direct_one(batch, side, kernel, padding):
    maps = torch.randn(batch, 5, side, side, requires_grad=True)
    weight = torch.randn(4, 5, kernel, kernel, requires_grad=True)
    direct = functional.conv2d(maps, weight, padding=padding)
    fourier = convolve_by_fourier(maps, weight, padding)
    upstream = torch.randn_like(direct)
    torch.testing.assert_close(
        [fourier, *torch.autograd.grad(fourier, (maps, weight), upstream)],
        [direct, *torch.autograd.grad(direct, (maps, weight), upstream)],
        atol=2e-4,
        rtol=1e-4,
    )


def test_fourier_convolution_keeps_two_digits_in_bfloat16():
    maps, weight = torch.randn(2, 8, 16, 16), torch.randn(8, 8, 5, 5)
    direct = functional.conv2d(maps, weight, padding=2)
    with torch.autocast("cpu", torch.bfloat16):
        fourier = convolve_by_fourier(maps, weight, 2)
    assert (fourier - direct).norm() < 0.01 * direct.norm()


@pytest.mark.parametrize("side", [1, 2, 3, 5])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (5, 2), (5, 3), (3, 1), (5, 1)])
def test_the_gradient_on_tiny_maps_is_right_in_bfloat16(side, kernel, stride):
    torch.manual_seed(0)
    network = Network(f"C{kernel}(S{stride}P{kernel // 2})@64", bands=48, size=side)
    maps, (layer, *_) = torch.randn(32, 48, side, side), network.layers
    maps = maps.contiguous(memory_format=torch.channels_last)
    (expected,) = torch.autograd.grad(layer(maps).sum(), layer.weight)
    with torch.autocast("cpu", torch.bfloat16):
        loss = layer(maps).float().sum()
    (found,) = torch.autograd.grad(loss, layer.weight)
    assert (found - expected).norm() < 0.03 * expected.norm()


def test_the_exemplar_network_is_the_papers():
    plain = nn.Sequential(
        *(nn.Conv2d(3, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(64, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(64 * 8 * 8, 128), nn.ReLU(), nn.Dropout(0.5)),
    ).eval()
    network = Network("64c5-64c5-128f", bands=3, size=32).eval()
    for theirs, ours in zip(plain.parameters(), network.parameters(), strict=True):
        theirs.data = ours.data.reshape(theirs.shape)
    images = torch.rand(64, 3, 32, 32)
    network.measure_inputs(images)
    torch.testing.assert_close(network(images), plain(images - images.mean(dim=0)))
    assert network.layers[-1].p == 0.5


def test_the_dense_layer_slides_over_larger_images():
    network = Network("C3(S1P0)@4-FC6-D0.5", bands=1, size=8).eval()
    images = torch.rand(2, 1, 12, 12)
    *_, maps = network.compute_maps(images)
    assert maps.shape == (2, 6, 5, 5)
    torch.testing.assert_close(maps[:, :, 1, 3], network(images[:, :, 1:9, 3:11]))
    assert network(images[:, :, :5, :5]).shape == (2, 6)


def test_whitening_decorrelates_patches():
    images = torch.randn(200, 2, 8, 8).cumsum(dim=1) + torch.randn(200, 1, 1, 1) + 5
    network = Network("Std-White2-FC2", bands=2, size=8)
    network.measure_inputs(images)
    values = network.layers[:2](images).transpose(0, 1).flatten(1)
    torch.testing.assert_close(values.cov(), torch.eye(8), atol=0.08, rtol=0)


@pytest.mark.parametrize("symmetry", [MIRROR, TURNS])
@pytest.mark.parametrize("start", ["Std", "Std-White2", "White4"])
def test_a_sorted_network_gives_all_orientations_the_same_features(symmetry, start):
    layers = f"{start}-{symmetry.name}-C3(S1P1)@8-MP2(S2)-BN-C5(S1P2)@12-BN-Sort"
    network, images = Network(layers, bands=3, size=16).eval(), torch.rand(5, 3, 16, 16).cumsum(3)
    network.measure_inputs(images)
    features = network(images)
    torch.testing.assert_close(network(symmetry.move(images)), features, atol=1e-4, rtol=0)
    assert torch.pdist(features).min() > 0.01

    network.drop_invariance()
    assert network.notation == layers.removesuffix("-Sort")
    assert (network(symmetry.move(images)) - network(images)).norm() > 0.01


def test_turned_filters_against_turned_images():
    layer = Network("Turns-C3(S1P1)@8-BN", bands=2, size=6).layers[0]
    images = torch.randn(3, 2, 6, 6)
    turned = [
        functional.conv2d(images.rot90(-k, (2, 3)), layer.weight, padding=1).rot90(k, (2, 3))
        for k in range(4)
    ]
    torch.testing.assert_close(layer(images), torch.stack(turned, dim=2).flatten(1, 2))


@pytest.mark.parametrize("symmetry", [None, MIRROR, TURNS])
@pytest.mark.parametrize(("bands", "size"), [(1, 8), (3, 9), (3, 48), (16, 100)])
def test_the_default_network_takes_any_bands_and_size_and_flat_images(bands, size, symmetry):
    notation = ScratchSettings(size=size).choose_network(None, [symmetry] if symmetry else [])
    network = Network(notation, bands=bands, size=size)
    images = torch.ones(2, bands, size, size)
    network.measure_inputs(images)
    features = network(images)
    assert features.shape == (2, network.width)
    assert features.isfinite().all()


@pytest.mark.parametrize(
    ("notation", "message"),
    [
        ("C5(S1P2)@32-Pool", "'Pool' in the network"),
        ("C0(S1P0)@8", "is not a layer"),
        ("", "is not a layer"),
        ("MP2(S2)", "nothing to train"),
        ("Turns-C3(S1P1)@6", "a multiple of 4 maps"),
        ("Mirror-FC4", "no FC layer"),
        ("C3(S1P1)@4-Mirror", "before any C"),
        ("C3(S1P1)@4-Sort", "needs Mirror or Turns"),
        ("Mirror-C3(S1P1)@4-Sort-BN", "last layer"),
        ("C9(S1P0)@4", "too small"),
        ("FC16000-FC16000", "weights"),
        ("FC99999", "maps"),
        ("C1(S1P0)@2000", "for each pixel"),
        ("BN-" * 600 + "FC2", "layers"),
    ],
)
def test_a_bad_notation_is_refused(notation, message):
    with pytest.raises(FewlabelError, match=message):
        Network(notation, bands=3, size=8)


def test_any_notation_gives_a_network_that_trains_or_a_message():
    rng, built = random.Random(0), 0
    words = ["C#(S#P#)@#", "C#(S1P#)@#", "MP#(S#)", "MPS(S1)", "FC#", "D0.#", "#c#-#f"]
    words += ["BN", "LRN", "LCN", "Mean", "Std", "White#", "Mirror", "Turns", "Sort"]
    for _ in range(600):
        template = "-".join(rng.choices(words, k=rng.randint(1, 5)))
        notation = "".join(str(rng.randint(1, 4)) if c == "#" else c for c in template)
        at = rng.randrange(4 * len(notation))
        notation = notation[:at] + rng.choice("[] -0@") * (at < len(notation)) + notation[at:]
        images = torch.rand(3, rng.randint(1, 4), *[rng.randint(8, 13)] * 2)
        try:
            network = Network(notation, bands=images.shape[1], size=images.shape[2])
        except FewlabelError:
            continue
        network.measure_inputs(images)
        features = network(images)
        features.sum().backward()
        assert features.shape == (3, network.width), notation
        assert all(weight.grad.isfinite().all() for weight in network.parameters()), notation
        built += 1
    assert 100 < built < 300
