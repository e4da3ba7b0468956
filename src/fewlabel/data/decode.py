"""Decode one image into a square array of (size, size, bands), at its own bit depth."""

import math
from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from fewlabel.data.images import Pixels, Source
from fewlabel.data.planes import MOST_BANDS, check_size, flattened, too_large
from fewlabel.data.tiff import open_tiff
from fewlabel.errors import FewlabelError

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH_AT = 24
_LARGEST_VALUE = 1e30  # larger ones mark missing data, and would overflow


def decode(source: Source, size: int, stack: str | None = None) -> tuple[Pixels, int]:
    """The whole image squeezed into a square, and the longer side that it was decoded at.

    Raises FewlabelError, with the reason alone, if it cannot be read.
    """
    pixels = decode_whole(source, size, stack)
    return resized(pixels, size, size), max(pixels.shape[:2])


def decode_whole(source: Source, size: int, stack: str | None) -> Pixels:
    """The image in its own proportions, and as large as resizing it to `size` needs."""
    try:
        given = source() if callable(source) else source
        image = _open(given, size, stack) if isinstance(given, Path | bytes) else given
        return _bands_last(_shown(image, stack) if isinstance(image, Image.Image) else image)
    except FewlabelError:
        raise
    except Image.DecompressionBombError as error:
        raise too_large() from error
    except UnidentifiedImageError as error:
        raise FewlabelError("not an image of a known format") from error
    except Exception as error:  # each codec has its own errors for a damaged file
        raise FewlabelError(f"damaged or unreadable ({error})") from error


def resized(pixels: Pixels, height: int, width: int) -> Pixels:
    """Pillow's anti-aliased bilinear resize, for any bands and depth."""
    if pixels.shape[:2] == (height, width):
        return pixels
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return _resized_plane(pixels, height, width)
    planes = np.moveaxis(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32), 2, 0)
    result = np.stack([_resized_plane(plane, height, width) for plane in planes], axis=2)
    return result.round().astype(np.uint16) if pixels.dtype == np.uint16 else result


def _resized_plane(plane: Pixels, height: int, width: int) -> Pixels:
    return np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR))


def _open(file: Path | bytes, size: int, stack: str | None) -> Image.Image | Pixels:
    if isinstance(file, Path):
        check_size(0, file.stat().st_size)
    content = file.read_bytes() if isinstance(file, Path) else file
    if not content:
        raise FewlabelError("the file is empty")
    if content.startswith(_TIFF_STARTS):
        return open_tiff(content, stack)
    if content[4:8] == b"ftyp":
        _register_heif()
    image = Image.open(BytesIO(content))
    check_size(image.width * image.height, 0)
    if image.format == "PNG" and content[_PNG_DEPTH_AT] == 16 and not _frames(image):
        return _open_deep_png(content)
    if image.format == "JPEG2000" and image.mode == "RGB":
        import imagecodecs  # as for PNG

        return imagecodecs.jpeg2k_decode(content)
    if image.format == "PPM" and image.mode == "I":
        return np.asarray(image).astype(np.uint16)
    if image.format == "PPM" and image.mode == "RGB" and len(content) >= 6 * math.prod(image.size):
        raise FewlabelError("a PPM of 16 bits or in text; save it as PNG or TIFF")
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


def _frames(image: Image.Image) -> int:
    """How many an animation has, and 0 for a still image."""
    # A camera's JPEG or HEIC may carry previews and depth maps, which are not frames.
    moves = image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False)
    return getattr(image, "n_frames", 0) if moves else 0


def _shown(image: Image.Image, stack: str | None) -> Pixels:
    frames = _frames(image)
    if not frames:
        return _as_shown(image)
    check_size(0, 3 * frames * image.width * image.height)

    def read() -> Pixels:
        shown = (np.atleast_3d(_as_shown(frame)) for frame in ImageSequence.Iterator(image))
        return np.stack(np.broadcast_arrays(*shown))  # a GIF's first frame may be the one grey

    axis = "pages" if image.format == "TIFF" else "time (an animation)"
    return flattened([frames], {0: axis}, stack, read)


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
    if not np.abs(pixels).max() < _LARGEST_VALUE:
        raise FewlabelError(f"some pixels are NaN, infinite, or beyond ±{_LARGEST_VALUE:g}")
    return pixels


def _is_planar(first: int, middle: int, last: int) -> bool:
    """Whether the bands are the first axis. In a tiny image, either end could be."""
    if max(first, last) > MOST_BANDS:
        return first <= MOST_BANDS
    return first != middle and last not in (1, 3) and (middle == last or first < last)
