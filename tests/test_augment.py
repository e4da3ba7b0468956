"""Each transformation against a plain reference."""

import colorsys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from samples import noise
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation
from sklearn.decomposition import PCA

from fewlabel import FewlabelError
from fewlabel.augment import Transformations, Views, Windows, sample_seed_patches, scale_pixels
from fewlabel.data.preprocessing import Preprocessing

SIZE = 24
IMAGES = noise(3, SIZE, SIZE, 3)
LOW, HIGH = 0.0, 1 - 1e-12  # random numbers that give the two ends of a range


def views_of(images, size=None, high=255.0, **augmentations):
    preprocessing = Preprocessing(
        size=images.shape[1], bands=images.shape[3], dtype=images.dtype.name, high=high
    )
    return Views(
        torch.from_numpy(images),
        preprocessing,
        Transformations(**augmentations),
        size or preprocessing.size,
    )


def cut(views, uniform, windows=None):
    """The first image's view, as (height, width, bands), with every random number `uniform`."""
    numbers = np.full((1, views.random_numbers), uniform)
    return views.cut(windows or Windows.whole(np.array([0])), numbers)[0].permute(1, 2, 0).numpy()


def drawn(views, count=400):
    windows = Windows.whole(np.zeros(count, int))
    return views.draw(windows, np.random.default_rng(0)).permute(0, 2, 3, 1).numpy()


def resampled(image, to_source, size=SIZE):
    """Look each pixel up at `to_source(x, y)`, in pixels from the centre."""
    y, x = np.mgrid[:size, :size] - (size - 1) / 2
    points = np.array(to_source(x, y))[::-1] + (len(image) - 1) / 2
    planes = np.moveaxis(image / 255, 2, 0)
    return np.stack([map_coordinates(p, points, order=1, mode="nearest") for p in planes], axis=2)


def assert_close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, atol=tolerance)


def test_an_unchanged_view_is_what_prediction_sees():
    views = views_of(noise(2, 9, 9, 5, dtype=np.uint16, high=4096), high=4095.0)
    views = replace(views, preprocessing=replace(views.preprocessing, low=-100.0))
    assert_close(
        cut(views, 0.3), scale_pixels(views.pixels, views.preprocessing)[0].permute(1, 2, 0)
    )


@pytest.mark.parametrize(("uniform", "pixels"), [(LOW, -6), (0.6, 1.2), (HIGH, 6)])
def test_shift(uniform, pixels):
    expected = resampled(IMAGES[0], lambda x, y: (x + pixels, y + pixels))
    assert_close(cut(views_of(IMAGES, shift=0.25), uniform), expected)


@pytest.mark.parametrize(("uniform", "factor"), [(LOW, 0.9), (0.5, 1.2), (HIGH, 1.6)])
def test_scale_is_log_uniform(uniform, factor):
    expected = resampled(IMAGES[0], lambda x, y: (x / factor, y / factor))
    assert_close(cut(views_of(IMAGES, scale=(0.9, 1.6)), uniform), expected)


def test_stretch():
    expected = resampled(IMAGES[0], lambda x, y: (x * 1.1, y / 1.1))
    assert_close(cut(views_of(IMAGES, stretch=(1.0, 1.21**2)), 0.5), expected)


@pytest.mark.parametrize(("uniform", "degrees"), [(LOW, -20), (0.75, 10)])
def test_rotation(uniform, degrees):
    plane = Image.fromarray(IMAGES[0, :, :, 0].astype(np.float32) / 255)
    expected = np.asarray(plane.rotate(degrees, Image.Resampling.BILINEAR))
    view = cut(views_of(IMAGES, rotation=20.0), uniform)
    assert_close(view[5:-5, 5:-5, 0], expected[5:-5, 5:-5])


@pytest.mark.parametrize(("uniform", "part"), [(LOW, slice(0, 12)), (HIGH, slice(12, 24))])
def test_crops_reach_the_corners_and_no_further(uniform, part):
    view = cut(views_of(IMAGES, size=12, crop=(0.5, 0.5)), uniform)
    assert_close(view, IMAGES[0, part, part] / 255)


@pytest.mark.parametrize(
    ("augmentations", "expected"),
    [
        ({"flip_horizontal": True}, lambda a: [a, a[:, ::-1]]),
        ({"flip_vertical": True}, lambda a: [a, a[::-1]]),
        ({"turns": True}, lambda a: [np.rot90(a, k) for k in range(4)]),
        (
            {"turns": True, "flip_horizontal": True},
            lambda a: [np.rot90(b, k) for b in (a, a[::-1]) for k in range(4)],
        ),
    ],
)
def test_flips_and_turns_give_each_orientation_equally_often(augmentations, expected):
    orientations = np.stack(expected(IMAGES[0] / 255))
    matches = (
        np.abs(drawn(views_of(IMAGES, **augmentations))[:, None] - orientations).max((2, 3, 4))
        < 1e-4
    )
    assert matches.any(axis=1).all()
    assert_close(matches.mean(axis=0), 1 / len(orientations), 0.07)


def test_a_shifted_patch_shows_the_real_pixels_around_it():
    centre = Windows(np.array([0]), np.zeros((1, 2)), np.array([1 / 3]))
    view = cut(views_of(IMAGES, size=8, shift=0.25), HIGH, centre)
    assert_close(view, IMAGES[0, 10:18, 10:18] / 255)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_a_shrunk_view_is_pillows_antialiased_resize(dtype):
    image = noise(1, 64, 64, 3)
    expected = np.asarray(Image.fromarray(image[0]).resize((16, 16), Image.Resampling.BILINEAR))
    assert_close(cut(views_of(image.astype(dtype), size=16), 0.5), expected / 255, 1.1 / 255)


def test_a_fine_pattern_does_not_alias_at_any_scale_or_angle():
    checks = (np.indices((96, 96)).sum(axis=0) % 2 * 255).astype(np.uint8)[None, :, :, None]
    views = drawn(views_of(checks, size=16, crop=(0.33, 0.7), rotation=20.0))
    assert views.std(axis=(1, 2, 3)).max() < 0.03  # the pattern's own is 0.5


@pytest.mark.parametrize("bands", [1, 3, 7])
def test_pca_colour_scales_each_principal_component(bands):
    mixing = np.random.default_rng(0).random((bands, bands))
    images = (noise(2, SIZE, SIZE, bands) @ mixing / bands).astype(np.uint8)
    pca = PCA().fit(images.reshape(-1, bands) / 255)
    views = views_of(images, pca=(0.5, 2.0))
    before = pca.transform(images[0].reshape(-1, bands) / 255)
    all_factors = []
    for view in drawn(views, 200):
        after = pca.transform(view.reshape(-1, bands))
        all_factors.append((after * before).sum(axis=0) / (before**2).sum(axis=0))
        assert_close(after, before * all_factors[-1])
    exponents = np.log2(all_factors)
    assert_close([exponents.min(), np.median(exponents), exponents.max()], [-1, 0, 1], 0.15)
    assert_close(np.corrcoef(exponents.T), np.eye(bands).squeeze(), 0.25)


def test_brightness():
    assert_close(cut(views_of(IMAGES, brightness=(0.5, 2.0)), LOW), IMAGES[0] / 255 / 2)


def test_a_cast_gives_each_band_its_own_gain():
    gains = drawn(views_of(np.full((1, 8, 8, 4), 51, np.uint8), cast=(0.5, 2.0)))[:, 0, 0] / 0.2
    assert_close([gains.min(), np.median(gains), gains.max()], [0.5, 1, 2], 0.07)
    assert_close(np.corrcoef(gains.T), np.eye(4), 0.2)


def test_grey():
    views = views_of(IMAGES, grey=0.3)
    assert_close(cut(views, 0.29), np.repeat(IMAGES[0].mean(axis=2, keepdims=True), 3, 2) / 255)
    assert_close(cut(views, 0.31), IMAGES[0] / 255)


def through_hsv(image, change):
    pixels = [colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3) / 255]
    return np.reshape([colorsys.hsv_to_rgb(*change(*pixel)) for pixel in pixels], image.shape)


def test_hue_turns_colours_around_grey():
    turn = Rotation.from_rotvec(2 * np.pi * 0.1 * np.ones(3) / np.sqrt(3)).as_matrix()
    assert_close(cut(views_of(IMAGES, hue=0.1), HIGH), IMAGES[0] / 255 @ turn.T)


def test_a_third_of_the_hue_circle_is_that_of_hsv():
    expected = through_hsv(IMAGES[0], lambda h, s, v: ((h + 1 / 3) % 1, s, v))
    assert_close(cut(views_of(IMAGES, hue=1 / 3), HIGH), expected)


@pytest.mark.parametrize(
    ("uniform", "power", "gain", "offset"), [(LOW, 0.25, 0.7, -0.1), (HIGH, 4, 1.4, 0.1)]
)
def test_saturation_and_value(uniform, power, gain, offset):
    images = np.maximum(IMAGES, 1)

    def curve(x):
        return np.clip(gain * x**power + offset, 0, 1)

    expected = through_hsv(images[0], lambda h, s, v: (h, curve(s), curve(v)))
    views = views_of(images, power=(0.25, 4.0), gain=(0.7, 1.4), offset=0.1)
    assert_close(cut(views, uniform), expected, 1e-3)


@pytest.mark.parametrize("level", [0, 90, 255])
@pytest.mark.parametrize("uniform", [LOW, HIGH])
def test_grey_pixels_stay_grey_under_any_contrast(level, uniform):
    views = views_of(np.full((1, 8, 8, 3), level, np.uint8), power=(0.25, 4.0))
    expected = (level / 255) ** (0.25 if uniform == LOW else 4)
    assert_close(cut(views, uniform), np.full((8, 8, 3), expected), 2e-3)


@pytest.mark.parametrize("bands", [1, 2, 4, 16])
def test_hue_and_contrast_leave_other_bands_alone(bands):
    images = noise(1, 8, 8, bands)
    views = views_of(images, hue=0.1, grey=1.0, power=(0.25, 4.0), offset=0.1)
    assert_close(cut(views, HIGH), images[0] / 255)


def test_a_view_depends_on_neither_its_batch_nor_the_training_precision():
    views = replace(
        views_of(noise(5, 96, 96, 3), 32), augmentations=Transformations.exemplar_journal()
    )
    rng = np.random.default_rng(0)
    seeds = sample_seed_patches(views.pixels, 300, [0.33, 0.65], rng)
    uniform = rng.random((300, views.random_numbers))
    with torch.autocast("cpu", torch.bfloat16):
        together = views.cut(seeds, uniform)
    for row in np.arange(0, 300, 37)[:, None]:
        assert_close(views.cut(seeds[row], uniform[row]), together[row], 1e-3)


def test_seed_positions_follow_gradient_energy():
    image = noise(6, 6) * (np.arange(6) > 2)
    energy = np.diff(image, axis=0, append=image[-1:].astype(float)) ** 2
    energy += np.diff(image, axis=1, append=image[:, -1:].astype(float)) ** 2
    expected = np.array([[energy[y : y + 2, x : x + 2].mean() for x in range(5)] for y in range(5)])

    pixels = torch.from_numpy(image.astype(np.uint8))[None, :, :, None]
    seeds = sample_seed_patches(pixels, 20_000, [2 / 6], np.random.default_rng(0))
    left, top = np.round((seeds.centres + 1) * 3 - 1).astype(int).T
    counts = np.bincount(5 * top + left, minlength=25).reshape(5, 5)
    assert_close(counts / 20_000, expected / expected.sum(), 0.008)
    assert counts[:, 0].sum() == 0


def test_seeds_take_every_image_before_any_twice_and_lie_inside_it():
    flat = torch.zeros(10, 32, 32, 1, dtype=torch.uint8)
    seeds = sample_seed_patches(flat, 25, [0.25, 0.5, 2.0], np.random.default_rng(0))
    assert sorted(np.bincount(seeds.images)) == [2] * 5 + [3] * 5
    assert set(seeds.sides) == {0.25, 0.5, 1.0}
    assert (np.abs(seeds.centres) + seeds.sides[:, None] <= 1).all()
    assert len(np.unique(seeds.centres)) > 10


@pytest.mark.parametrize(
    "augmentations", [{"scale": (2.0, 1.0)}, {"pca": (0.0, 1.0)}, {"hue": -0.1}]
)
def test_impossible_ranges_are_refused(augmentations):
    with pytest.raises(FewlabelError, match=next(iter(augmentations))):
        Transformations(**augmentations)
