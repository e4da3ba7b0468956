"""Hot pixels and no-data values are filled in, and real extremes are kept."""

from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
import tifffile

from fewlabel.data.decode import decode
from fewlabel.data.images import Entry
from fewlabel.data.preprocessing import Decoding
from fewlabel.data.reader import read_images
from fewlabel.progress import QUIET

LABELS = ["a"] * 12 + ["b"] * 12
PIXEL, CORNER, ROWS, HALF = np.s_[5, 5], np.s_[0, 0], np.s_[:3], np.s_[:, :18]


def make_images(dtype=np.uint16, bands=1, level=2000):
    shape = (len(LABELS), 32, 32, bands)
    return np.random.default_rng(0).normal(level, level / 50, shape).astype(dtype)


def read(images, settings=None, labels=LABELS, size=16):
    entries = [Entry(x, str(row), labels[row]) for row, x in enumerate(images)]
    return read_images(entries, settings or Decoding(size=size), QUIET)


def encode_tiff(image, no_data=None, **options):
    tags = [] if no_data is None else [(42113, "s", 0, no_data)]
    tifffile.imwrite(file := BytesIO(), image, extratags=tags, **options)
    return file.getvalue()


def assert_like_clean(images, clean):
    expected = read(clean)
    for found in (read(images), read(images, expected.preprocessing)):
        assert not found.failures
        assert found.pixels.dtype == expected.pixels.dtype
        assert np.allclose(found.pixels, expected.pixels, rtol=0.05)
        assert found.preprocessing.low == 0
        assert found.preprocessing.high == pytest.approx(expected.preprocessing.high, rel=0.02)


@pytest.mark.parametrize("where", [PIXEL, ROWS, HALF])
@pytest.mark.parametrize(
    ("dtype", "code"),
    [
        (np.int16, -9999),
        (np.int16, -32768),
        (np.int16, 32767),
        (np.uint16, 65535),
        (np.int32, 2**31 - 1),
        (np.float32, -9999),
        (np.float32, -3.4e38),
        (np.float32, 9.97e36),
        (np.float64, -1.79e308),
    ],
)
def test_an_untagged_no_data_value_is_filled_in(dtype, code, where):
    clean = make_images(dtype, bands=2)
    images = clean.copy()
    for row in (0, 1, 2, 20):
        images[row][where] = code
    assert_like_clean(images, clean)


@pytest.mark.parametrize(
    ("dtype", "tag"),
    [
        (np.uint16, "12345"),
        (np.int16, "-1"),
        (np.int16, "32767"),
        (np.float32, "nan"),
        (np.float32, "-inf"),
        (np.float32, "-3.40282e+38"),
        (np.float64, "-1.7976931348623157e+308"),
    ],
)
def test_a_tagged_no_data_value_is_filled_in_even_in_every_image(dtype, tag, caplog):
    clean = make_images(dtype)
    images = clean.copy()
    for row, image in enumerate(images):
        image[row : row + 3] = float(tag)
    assert_like_clean([encode_tiff(image[..., 0], tag) for image in images], clean)
    assert not caplog.records


@pytest.mark.parametrize("where", [PIXEL, (*CORNER, 1)], ids=["all bands", "one band"])
@pytest.mark.parametrize("rows", [[3], [3, 4, 15], range(24)])
@pytest.mark.parametrize("value", [6000, 30000, 65535, -20000])
def test_a_hot_pixel_is_filled_in(value, rows, where):
    clean = make_images(np.uint16 if value > 0 else np.float32, bands=3)
    images = clean.copy()
    for row in rows:
        images[row][where] = value
    assert_like_clean(images, clean)


def test_several_kinds_of_outlier_in_one_image():
    clean = make_images(np.int16)
    images = clean.copy()
    images[0, :2], images[0, 9], images[0, 20, 20], images[0, 25, 4] = 32767, -9999, 30000, 9000
    assert_like_clean(images, clean)


@pytest.mark.parametrize("stack", ["max", "mean", "1"])
@pytest.mark.parametrize(("code", "tag"), [(-9999, None), (-3.4e38, None), (7777, "7777")])
def test_no_data_in_one_plane_of_a_stack(code, tag, stack):
    planes = np.full((5, 20, 20), 100, np.float32)
    planes[1:3, :3] = code
    assert (decode(encode_tiff(planes, tag, metadata={"axes": "ZYX"}), 10, stack) == 100).all()


@pytest.mark.parametrize("side", [1, 2, 5])
@pytest.mark.parametrize("value", [3000, 65535])
@pytest.mark.parametrize(
    "labels", [LABELS, ["a"] * 22 + ["b"] * 2, [None] * 24], ids=["half", "rare", "unlabeled"]
)
def test_sparse_bright_spots_are_kept(labels, value, side):
    images, rng = make_images(level=100), np.random.default_rng(0)
    for row in range(labels.count("a") or 12, 24):
        y, x = rng.integers(27, size=2)
        images[row, y : y + side, x : x + side] = value
    found = read(images, labels=labels, size=32)
    assert np.array_equal(found.pixels, images)
    assert found.preprocessing.high == value
    assert np.array_equal(read(images[-1:], found.preprocessing).pixels, images[-1:])


def test_a_few_images_with_several_spots_each_are_kept():
    images = make_images(level=100)
    images[3, [2, 9, 20], [4, 15, 7]], images[17, [5, 12, 28], [8, 1, 22]] = 3000, 4000
    assert np.array_equal(read(images, labels=[None] * 24, size=32).pixels, images)


def test_one_bright_image_or_blurred_spot_is_kept():
    images = make_images(level=100)
    images[3] *= 100
    y, x = np.ogrid[-9:23, -9:23]
    images[4, ..., 0] = np.minimum(100 + 70000 * np.exp(-(x**2 + y**2) / 2), 65535)
    assert np.array_equal(read(images, size=32).pixels, images)


def test_an_image_on_another_scale_or_without_data_is_refused():
    images = make_images(np.float32)
    preprocessing = read(images).preprocessing
    images[0] *= 16
    images[1] = -9999
    images[2, 5, 5] = np.nan
    scale, empty, nan = read(images, preprocessing).failures.values()
    assert "another bit depth or scale" in scale
    assert empty == "every pixel is marked as no data"
    assert "NaN" in nan


def test_a_model_without_a_limit_keeps_its_answers_but_refuses_no_outlier():
    images = make_images(level=100)
    older = replace(read(images).preprocessing, outlier_limit=None)
    images[0, 5, 5], images[1, 5, 5], images[2, :3] = 2000, 30000, 65535
    found = read(images, older).pixels
    assert found[0].max() > 300
    assert np.allclose(found[1:], read(make_images(level=100)).pixels[1:], rtol=0.06)
