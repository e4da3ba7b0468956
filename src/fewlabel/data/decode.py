"""Decode one image into a square array of (size, size, bands), at its own bit depth."""

import math
import os
import re
from contextlib import suppress
from functools import cache
from io import BytesIO

import imagecodecs
import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from fewlabel.data.images import Pixels, Source
from fewlabel.data.planes import MOST_BANDS, check_size, flattened, too_large
from fewlabel.data.tiff import open_tiff
from fewlabel.errors import FewlabelError

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH_AT = 24
# 8-bit grey or RGB and not interlaced, with the width and height as groups.
_PLAIN_PNG = re.compile(rb"\x89PNG\r\n\x1a\n\0\0\0\rIHDR(.{4})(.{4})\x08[\0\2]\0\0\0", re.DOTALL)
_PLAIN_CHUNKS = {b"IHDR", b"IDAT", b"pHYs", b"tIME"}  # none turns it, or makes it transparent
_LARGEST_VALUE = 1e30  # larger ones mark missing data, and would overflow


def decode(source: Source, size: int, stack: str | None = None, *, squeeze: bool = True) -> Pixels:
    """The whole image squeezed into a square, or else shrunk to fit one in its own proportions.

    Raises FewlabelError, with the reason alone, if it cannot be read.
    """
    try:
        image = _open(given := _fetched(source), stack)
        if isinstance(image, Image.Image):
            if image is not given:  # never change the user's own object
                # JPEG can decode at a half, a quarter or an eighth of its size, for much less work.
                image.draft(None, (4 * size, 4 * size))
            image = _shown(image, stack)
        image = image if isinstance(image, Image.Image) else _bands_last(image)
        height, width = (size, size) if squeeze else _within(_shape(image), size)
        return _resized(image, height, width)
    except FewlabelError:
        raise
    except Image.DecompressionBombError as error:
        raise too_large() from error
    except UnidentifiedImageError as error:
        raise FewlabelError("not an image of a known format") from error
    except Exception as error:  # each codec has its own errors for a damaged file
        raise FewlabelError(f"damaged or unreadable ({error})") from error


def measure_longer_side(source: Source, stack: str | None) -> int | None:
    """From the header alone, where Pillow reads the file. None if it cannot be read."""
    with suppress(Exception):  # `decode` names the cause
        image = _open(_fetched(source), stack)
        return max(_shape(image if isinstance(image, Image.Image) else _bands_last(image)))
    return None


def _shape(image: Image.Image | Pixels) -> tuple[int, ...]:
    return image.size[::-1] if isinstance(image, Image.Image) else image.shape[:2]


def _within(shape: tuple[int, ...], size: int) -> list[int]:
    return [max(1, round(length * min(1, size / max(shape)))) for length in shape]


def _resized(image: Image.Image | Pixels, height: int, width: int) -> Pixels:
    """Pillow's anti-aliased bilinear resize, for any bands and depth."""
    if _shape(image) == (height, width):
        return np.atleast_3d(np.asarray(image)) if isinstance(image, Image.Image) else image
    if isinstance(image, Image.Image):
        return np.atleast_3d(np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)))
    if image.dtype == np.uint8 and image.shape[2] == 3:
        return _resized(Image.fromarray(image), height, width)
    planes = np.moveaxis(image if image.dtype == np.uint8 else image.astype(np.float32), 2, 0)
    result = np.dstack([_resized(Image.fromarray(plane), height, width) for plane in planes])
    return result.round().astype(np.uint16) if image.dtype == np.uint16 else result


def _content(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        check_size(0, os.fstat(file.fileno()).st_size)
        return file.read()


def _fetched(source: Source) -> str | bytes | Image.Image | Pixels:
    return source() if callable(source) else source


def _open(given: str | bytes | Image.Image | Pixels, stack: str | None) -> Image.Image | Pixels:
    if not isinstance(given, str | bytes):
        return given
    content = _content(given) if isinstance(given, str) else given
    if not content:
        raise FewlabelError("the file is empty")
    if (header := _PLAIN_PNG.match(content)) and _has_plain_chunks(content):
        check_size(int.from_bytes(header[1]) * int.from_bytes(header[2]), 0)
        with suppress(imagecodecs.PngError):  # Pillow forgives more, and says better what is wrong
            return imagecodecs.png_decode(content)  # twice as fast on a small image
    if content.startswith(_TIFF_STARTS):
        return open_tiff(content, stack)
    if content[4:8] == b"ftyp" and not content.startswith(b"avi", 8):  # Pillow itself reads AVIF
        _register_heif()
    image = Image.open(BytesIO(content))
    check_size(image.width * image.height, 0)
    if image.format == "PNG" and content[_PNG_DEPTH_AT] == 16 and not _frames(image):
        return _open_deep_png(content)
    if image.format == "JPEG2000" and image.mode == "RGB":
        return imagecodecs.jpeg2k_decode(content)  # as for PNG
    if image.format == "PPM" and image.mode == "I":
        return np.asarray(image).astype(np.uint16)
    if image.format == "PPM" and image.mode == "RGB" and len(content) >= 6 * math.prod(image.size):
        raise FewlabelError("a PPM of 16 bits or in text; save it as PNG or TIFF")
    return image


def _has_plain_chunks(png: bytes) -> bool:
    at = 8
    while (name := png[at + 4 : at + 8]) in _PLAIN_CHUNKS:
        at += 12 + int.from_bytes(png[at : at + 4])
    return name == b"IEND"


@cache
def _register_heif() -> None:
    try:
        import pillow_heif
    except ModuleNotFoundError as error:
        raise FewlabelError("HEIC needs the extra `heic`: pip install '.[heic]'") from error
    pillow_heif.register_heif_opener()


def _open_deep_png(content: bytes) -> Pixels:
    """Pillow would cut 16-bit colour to 8 bits."""
    pixels = np.atleast_3d(imagecodecs.png_decode(content))
    if pixels.shape[2] in (1, 3):
        return pixels
    opacity = pixels[..., -1:] / 65535
    return (pixels[..., :-1] * opacity + 65535 * (1 - opacity)).round().astype(np.uint16)


def _frames(image: Image.Image) -> int:
    """How many an animation has, and 0 for a still image."""
    # A camera's JPEG or HEIC may carry previews and depth maps, which are not frames.
    moves = image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False)
    return getattr(image, "n_frames", 0) if moves else 0


def _shown(image: Image.Image, stack: str | None) -> Image.Image | Pixels:
    frames = _frames(image)
    if not frames:
        return _as_shown(image)
    check_size(0, 3 * frames * image.width * image.height)

    def read() -> Pixels:
        shown = (
            np.atleast_3d(np.asarray(_as_shown(frame))) for frame in ImageSequence.Iterator(image)
        )
        return np.stack(np.broadcast_arrays(*shown))  # a GIF's first frame may be the one grey

    axis = "pages" if image.format == "TIFF" else "time (an animation)"
    return flattened([frames], {0: axis}, stack, read)


def _as_shown(image: Image.Image) -> Image.Image | Pixels:
    """The pixels that a viewer shows: upright, in grey or RGB, with transparency over white."""
    if image.getexif().get(0x0112, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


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
    if not np.abs(pixels).max() < _LARGEST_VALUE:
        raise FewlabelError(f"some pixels are NaN, infinite, or beyond ±{_LARGEST_VALUE:g}")
    return pixels


def _is_planar(first: int, middle: int, last: int) -> bool:
    """Whether the bands are the first axis. In a tiny image, either end could be."""
    if max(first, last) > MOST_BANDS:
        return first <= MOST_BANDS
    return first != middle and last not in (1, 3) and (middle == last or first < last)
