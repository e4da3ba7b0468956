"""However an image was saved, it gives the pixels of the clean file, or the cause."""

import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from samples import noise, write_image

from fewlabel import FewlabelError
from fewlabel.data import formats
from fewlabel.data.decode import decode, measure_shape

RGB = noise(20, 20, 3)
SMOOTH = np.asarray(Image.fromarray(noise(3, 3, 3)).resize((40, 40), Image.Resampling.BILINEAR))


@pytest.fixture
def decoded_sides(monkeypatch):
    """The longer side of each image, before it is resized."""
    sides, resize = [], Image.Image.resize

    def noted(image, *given):
        sides.append(max(image.size))
        return resize(image, *given)

    monkeypatch.setattr(Image.Image, "resize", noted)
    return sides


def pixels(source, size=20, stack=None):
    return decode(str(source) if isinstance(source, Path) else source, size, stack)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.png", {}),
        ("a.bmp", {}),
        ("a.webp", {"lossless": True}),
        ("a.tif", {"compression": "tiff_lzw"}),
        ("png.JPG", {"format": "PNG"}),
    ],
)
def test_lossless_formats(tmp_path, name, options):
    assert np.array_equal(pixels(write_image(tmp_path / name, RGB, **options)), RGB)


def test_lossy_formats(tmp_path):
    import pillow_heif

    pillow_heif.from_pillow(Image.fromarray(SMOOTH)).save(tmp_path / "a.heic", quality=95)
    for name in ("a.jpg", "a.gif"):
        write_image(tmp_path / name, SMOOTH, quality=95)
    for name in ("cmyk.jpg", "cmyk.tif"):
        Image.fromarray(SMOOTH).convert("CMYK").save(tmp_path / name)
    Image.fromarray(SMOOTH).quantize().save(tmp_path / "palette.tif")
    for path in tmp_path.iterdir():
        assert np.abs(pixels(path, 40) - SMOOTH.astype(int)).mean() < 5, path.name


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_exif_orientation_is_applied(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = write_image(tmp_path / f"a{suffix}", np.rot90(SMOOTH).copy(), exif=exif)
    assert np.abs(pixels(path, 40) - SMOOTH.astype(int)).mean() < 5


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jp2"])
def test_transparency_is_over_white(tmp_path, suffix):
    alpha = np.repeat([0, 255], 200).reshape(20, 20, 1).astype(np.uint8)
    path = write_image(tmp_path / f"a{suffix}", np.dstack([RGB, alpha]))
    assert np.array_equal(pixels(path), np.where(alpha, RGB, 255))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_one_bit_images_are_black_and_white(tmp_path, suffix):
    mask = RGB[:, :, 0] > 127
    assert (pixels(write_image(tmp_path / f"a{suffix}", mask))[:, :, 0] == 255 * mask).all()


@pytest.mark.parametrize("bands", [1, 3])
def test_16_bit_png_keeps_every_bit(tmp_path, bands):
    import imagecodecs

    deep = noise(20, 20, bands, dtype=np.uint16, high=65536)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep))
    assert np.array_equal(pixels(tmp_path / "a.png"), deep)


@pytest.mark.filterwarnings("ignore:.*stored as RGB")
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("bands", [2, 3, 4, 16])
def test_tiff_bands_however_they_are_laid_out(tmp_path, bands, dtype):
    image = noise(20, 20, bands, dtype=dtype)
    planes = np.moveaxis(image, 2, 0)
    grey = {"photometric": "minisblack", "metadata": None}
    tifffile.imwrite(tmp_path / "array.tif", image, byteorder=">")
    tifffile.imwrite(tmp_path / "interleaved.tif", image, planarconfig="contig", **grey)
    tifffile.imwrite(tmp_path / "planar.tif", planes, planarconfig="separate", **grey)
    tifffile.imwrite(tmp_path / "imagej.tif", planes, imagej=True, metadata={"axes": "CYX"})
    tifffile.imwrite(tmp_path / "a.ome.tif", planes, **grey | {"metadata": {"axes": "CYX"}})
    for source in [*tmp_path.iterdir(), image, planes]:
        assert np.array_equal(pixels(source), image), source


def test_the_whole_of_a_long_image_is_seen():
    strip = np.zeros((10, 400, 3), np.uint8)
    strip[:, -20:] = 255
    assert pixels(strip)[:, -1].min() > 200


def test_every_depth_is_resized_alike():
    small = pixels(RGB, 8).astype(int)
    assert np.abs(pixels(RGB.astype(np.uint16) * 257, 8) / 257 - small).max() <= 1
    assert np.abs(pixels(RGB.astype(np.float64), 8) - small).max() <= 1


def test_a_large_jpeg_is_decoded_at_reduced_size_to_the_same_picture(tmp_path, decoded_sides):
    large = Image.fromarray(SMOOTH).resize((1600, 1200))
    large.save(tmp_path / "a.jpg")
    difference = pixels(tmp_path / "a.jpg", 32) - pixels(large, 32).astype(int)
    assert np.abs(difference).max() <= 4
    assert decoded_sides[-2:] == [200, 1600]
    from_a_dataset = pixels(lambda: str(tmp_path / "a.jpg"), 32)
    assert decoded_sides[-1] == 200
    assert np.array_equal(from_a_dataset, pixels(tmp_path / "a.jpg", 32))
    assert max(measure_shape(str(tmp_path / "a.jpg"), None)) == 1600


@pytest.mark.parametrize("shape", [(20, 20), (20, 20, 3), (3, 9), (9, 3, 3), (4, 7, 3)])
def test_libpng_and_pillow_give_the_same_pixels(tmp_path, shape):
    file = write_image(tmp_path / "a.png", noise(*shape))
    with Image.open(file) as image:
        assert np.array_equal(pixels(file, 8), pixels(image, 8))


def test_a_png_with_a_wrong_checksum_is_still_read(tmp_path):
    content = bytearray(write_image(tmp_path / "a.png", RGB).read_bytes())
    content[-13] ^= 1
    assert np.array_equal(pixels(bytes(content)), RGB)


def test_what_cannot_be_read_is_given_its_cause(tmp_path):
    whole = write_image(tmp_path / "whole.jpg", SMOOTH).read_bytes()
    (tmp_path / "empty.png").touch()
    (tmp_path / "text.png").write_text("not an image")
    (tmp_path / "cut.jpg").write_bytes(whole[:-100])
    tifffile.imwrite(tmp_path / "nan.tif", np.full((20, 20), np.nan, np.float32))
    tifffile.imwrite(tmp_path / "z.tif", noise(5, 20, 20), imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite(tmp_path / "wide.tif", noise(20, 20, 17))
    frames = [Image.fromarray(noise(8, 8, seed=seed)) for seed in range(2)]
    frames[0].save(tmp_path / "film.gif", append_images=frames[1:])
    causes = {
        "empty.png": "empty",
        "text.png": "known format",
        "cut.jpg": "truncated",
        "nan.tif": "NaN",
        "z.tif": "5 along depth.* --stack max",
        "wide.tif": "more than 16 bands",
        "film.gif": "animation.* --stack max",
        "gone.png": "No such file",
    }
    for name, cause in causes.items():
        with pytest.raises(FewlabelError, match=cause):
            pixels(tmp_path / name)


@pytest.mark.parametrize("axes", ["ZYX", "TYX", "ZCYX", "TCYX"])
def test_a_stack_is_projected_or_picked_from(tmp_path, axes):
    planes = noise(5, *[2] * ("C" in axes), 20, 20, dtype=np.uint16, high=4096)
    tifffile.imwrite(tmp_path / "a.tif", planes, imagej=True, metadata={"axes": axes})
    expected = {"max": planes.max(axis=0), "mean": planes.mean(axis=0).round(), "3": planes[3]}
    for stack, plane in expected.items():
        found = pixels(tmp_path / "a.tif", stack=stack)
        assert found.dtype == np.uint16
        assert np.array_equal(found, np.dstack(plane.reshape(-1, 20, 20)))
    with pytest.raises(FewlabelError, match="--stack 5 does not name one plane"):
        pixels(tmp_path / "a.tif", stack="5")


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif"])
def test_frames_and_pages_are_a_stack(tmp_path, name):
    frames = noise(4, 20, 20, 3)
    rest = [*map(Image.fromarray, frames[1:])]
    path = write_image(tmp_path / name, frames[0], save_all=True, append_images=rest, lossless=True)
    assert np.array_equal(pixels(path, stack="max"), frames.max(axis=0))
    assert np.array_equal(pixels(path, stack="2"), frames[2])
    assert np.array_equal(pixels(RGB, stack="2"), RGB)


def test_a_48_megapixel_photo(tmp_path, decoded_sides):
    Image.new("RGB", (8000, 6000), (200, 100, 50)).save(tmp_path / "a.jpg")
    assert np.abs(pixels(tmp_path / "a.jpg", 48) - np.array([200, 100, 50])).max() <= 2
    assert decoded_sides == [1000]


def test_pages_without_names_are_a_stack(tmp_path):
    planes = noise(18, 20, 20)
    tifffile.imwrite(tmp_path / "at once.tif", planes)
    with tifffile.TiffWriter(tmp_path / "one by one.tif") as writer:
        for plane in planes:
            writer.write(plane)
    for path in tmp_path.iterdir():
        with pytest.raises(FewlabelError, match="18 along pages"):
            pixels(path)
        assert np.array_equal(pixels(path, stack="17")[..., 0], planes[17])
        assert np.array_equal(pixels(path, stack="max")[..., 0], planes.max(axis=0))


def test_other_deep_formats_keep_every_bit_or_say_why_not(tmp_path):
    import imagecodecs

    deep = noise(20, 20, 3, dtype=np.uint16, high=65536)
    grey = deep[..., :1]
    assert np.array_equal(pixels(imagecodecs.jpeg2k_encode(deep, reversible=True)), deep)
    pgm = pixels(b"P5 20 20 65535\n" + grey.astype(">u2").tobytes())
    assert (pgm.dtype, pgm.tolist()) == (np.uint16, grey.tolist())
    tifffile.imwrite(tmp_path / "a.tif", 65535 - grey[..., 0], photometric="miniswhite")
    assert np.array_equal(pixels(tmp_path / "a.tif"), grey)
    with pytest.raises(FewlabelError, match="save it as PNG"):
        pixels(b"P6 20 20 65535\n" + deep.tobytes())


def test_heic_names_its_extra_and_avif_needs_none(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    formats._register_heif.cache_clear()
    with pytest.raises(FewlabelError, match=r"HEIC needs .* pip install .*\[heic\]"):
        pixels(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    avif = write_image(tmp_path / "a.avif", SMOOTH, quality=95).read_bytes()
    for content in (avif, avif[:8] + b"mif1" + avif[12:]):
        assert np.abs(pixels(content, 40) - SMOOTH.astype(int)).mean() < 5


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("flag", [0, 1])
@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("kind", ["deep", "rgb", "palette"])
def test_a_tiffs_thumbnail_is_passed_over(tmp_path, kind, first, flag, metadata):
    grey, colours = RGB[..., 0], noise(3, 256, dtype=np.uint16)
    stored, options, expected = {
        "deep": (grey * np.uint16(9), {}, grey[..., None] * np.uint16(9)),
        "rgb": (RGB, {}, RGB),
        "palette": (grey, {"colormap": 257 * colours}, colours.T[grey]),
    }[kind]
    pages = [(RGB[:5, :6], {"subfiletype": flag}), (stored, options)]
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for page, its_options in pages if first else pages[::-1]:
            writer.write(page, metadata=metadata, **its_options)
    assert np.array_equal(pixels(tmp_path / "a.tif"), expected)


def test_a_tiffs_main_image_may_lie_below_its_thumbnail(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(RGB[:5, :6], subfiletype=1, subifds=1, metadata=None)
        writer.write(RGB, metadata=None)
    assert np.array_equal(pixels(tmp_path / "a.tif"), RGB)


@pytest.mark.parametrize("axes", ["RYX", "PYX", "MYX", "RCYX"])
def test_stage_positions_are_a_stack(tmp_path, axes):
    planes = noise(2, *[2] * ("C" in axes), 20, 20, dtype=np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", planes, metadata={"axes": axes})
    with pytest.raises(FewlabelError, match="2 along stage positions"):
        pixels(tmp_path / "a.tif")
    expected = np.dstack(planes[1].reshape(-1, 20, 20))
    assert np.array_equal(pixels(tmp_path / "a.tif", stack="1"), expected)


@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
@pytest.mark.parametrize("bits", [2, 4])
def test_grey_of_few_bits_runs_from_black_to_white(tmp_path, bits, photometric):
    levels = noise(20, 20, high=2**bits)
    tifffile.imwrite(tmp_path / "a.tif", levels, bitspersample=bits, photometric=photometric)
    expected = levels * (255 // (2**bits - 1))
    expected = expected if photometric == "minisblack" else 255 - expected
    assert np.array_equal(pixels(tmp_path / "a.tif")[..., 0], expected)


@pytest.mark.parametrize("container", ["jp2", "j2k"])
@pytest.mark.parametrize(("bands", "bits"), [(1, 16), (2, 16), (4, 16), (4, 12), (6, 16), (5, 8)])
def test_jpeg_2000_keeps_every_band_and_bit(bands, bits, container):
    import imagecodecs

    image = noise(20, 20, bands, dtype=np.uint16 if bits > 8 else np.uint8, high=2**bits)
    content = imagecodecs.jpeg2k_encode(
        image, reversible=True, codecformat=container, bitspersample=bits, planar=False
    )
    assert np.array_equal(pixels(content), image)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_images_are_turned_upright_as_pillow_turns_others(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    deep = noise(20, 20, dtype=np.uint16, high=65536)
    png = write_image(tmp_path / "a.png", deep, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(BytesIO(png.read_bytes()))))
    tifffile.imwrite(tmp_path / "a.tif", deep, extratags=[(0x0112, "H", 1, orientation)])
    for path in (png, tmp_path / "a.tif"):
        assert np.array_equal(pixels(path)[..., 0], expected)
    opaque = np.dstack([RGB, np.full((20, 20), 255, np.uint8)])
    turned = (
        pixels(write_image(tmp_path / name, opaque, exif=exif)) for name in ("b.png", "b.tif")
    )
    assert np.array_equal(*turned)
