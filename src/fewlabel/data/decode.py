"""Decode one image into a square array of (size, size, bands), at its own bit depth."""

from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fewlabel.data.images import Pixels, Source
from fewlabel.errors import FewlabelError

MOST_BANDS = 16

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_START = b"\x89PNG"
_PNG_DEPTH_AT = 24
_STACK_AXES = {"Z": "depth (Z)", "T": "time (T)", "I": "pages"}


def decode(source: Source, size: int) -> tuple[Pixels, int]:
    """The whole image squeezed into a square, and the longer side that it was decoded at.

    Raises FewlabelError, with the reason alone, if it cannot be read.
    """
    try:
        image = _open(source, size) if isinstance(source, Path | bytes) else source
        pixels = _bands_last(_as_shown(image) if isinstance(image, Image.Image) else image)
    except FewlabelError:
        raise
    except UnidentifiedImageError as error:
        raise FewlabelError("not an image of a known format") from error
    except Exception as error:  # each codec has its own errors for a damaged file
        raise FewlabelError(f"damaged or unreadable ({error})") from error
    return resized(pixels, size), max(pixels.shape[:2])


def resized(pixels: Pixels, size: int) -> Pixels:
    """Pillow's anti-aliased bilinear resize, for any bands and depth."""
    if pixels.shape[:2] == (size, size):
        return pixels
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return _resized_plane(pixels, size)
    planes = np.moveaxis(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32), 2, 0)
    result = np.stack([_resized_plane(plane, size) for plane in planes], axis=2)
    return result.round().astype(np.uint16) if pixels.dtype == np.uint16 else result


def _resized_plane(plane: Pixels, size: int) -> Pixels:
    return np.asarray(Image.fromarray(plane).resize((size, size), Image.Resampling.BILINEAR))


def _open(file: Path | bytes, size: int) -> Image.Image | Pixels:
    content = file.read_bytes() if isinstance(file, Path) else file
    if not content:
        raise FewlabelError("the file is empty")
    if content.startswith(_TIFF_STARTS):
        return _open_tiff(content)
    if content.startswith(_PNG_START) and content[_PNG_DEPTH_AT] == 16:
        return _open_deep_png(content)
    if content[4:8] == b"ftyp":
        _register_heif()
    image = Image.open(BytesIO(content))
    # A camera's JPEG or HEIC may carry previews and depth maps, which are not frames.
    if image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False):
        raise FewlabelError("an animation, with frames along time; save one frame")
    # JPEG can decode at a half, a quarter or an eighth of its size, for much less work.
    image.draft(None, (4 * size, 4 * size))
    return image


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def _open_deep_png(content: bytes) -> Pixels:
    import imagecodecs  # Pillow would cut 16-bit colour to 8 bits

    pixels = np.atleast_3d(imagecodecs.png_decode(content))
    if pixels.shape[2] in (1, 3):
        return pixels
    opacity = pixels[..., -1:] / 65535
    return (pixels[..., :-1] * opacity + 65535 * (1 - opacity)).round().astype(np.uint16)


def _open_tiff(content: bytes) -> Image.Image | Pixels:
    import tifffile

    with tifffile.TiffFile(BytesIO(content)) as tiff:
        series, page = tiff.series[0], tiff.pages.first
        for axis, length in zip(series.axes, series.shape, strict=True):
            if axis in _STACK_AXES and length > 1:
                raise FewlabelError(
                    f"a stack of {length} along {_STACK_AXES[axis]}; save one plane or a projection"
                )
        plain = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
        # Array and map writers mark any fourth band as alpha, though it holds measurements.
        transparent = any(page.extrasamples) and not (tiff.is_shaped or tiff.is_geotiff)
        turned = page.tags.valueof("Orientation", 1) != 1
        is_picture = not plain or transparent or turned
        if is_picture and page.bitspersample <= 8 and len(series) == 1:
            return Image.open(BytesIO(content))
        if turned:
            raise FewlabelError("deeper than 8 bits, and stored turned; save it upright")
        pixels = series.asarray()
        known = set(series.axes) <= set("YXCS") and pixels.ndim == 3
        return np.moveaxis(pixels, 0, 2) if known and series.axes[0] in "CS" else pixels


def _as_shown(image: Image.Image) -> Pixels:
    """The pixels that a viewer shows: upright, in grey or RGB, with transparency over white."""
    if image.getexif().get(0x0112, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    return np.asarray(image)


def _bands_last(pixels: Pixels) -> Pixels:
    """Check an array, and give it the axes (height, width, bands) and one of three types."""
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or not pixels.size or pixels.dtype.kind not in "buif":
        raise FewlabelError(f"not one image, but {pixels.dtype} values of shape {pixels.shape}")
    if _is_planar(*pixels.shape):
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.shape[2] > MOST_BANDS:
        raise FewlabelError(f"more than {MOST_BANDS} bands (its shape is {pixels.shape})")

    if pixels.dtype.kind == "b":
        return pixels.astype(np.uint8) * 255
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    pixels = pixels.astype(np.float32, copy=False)
    if not np.isfinite(pixels).all():
        raise FewlabelError("some pixels are NaN or infinite")
    return pixels


def _is_planar(first: int, middle: int, last: int) -> bool:
    """Whether the bands are the first axis. In a tiny image, either end could be."""
    if max(first, last) > MOST_BANDS:
        return first <= MOST_BANDS
    return first != middle and last not in (1, 3) and (middle == last or first < last)
