"""Decode one image into a square array of (size, size, bands), at its own bit depth."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from fewlabel.data.images import Pixels, Source
from fewlabel.errors import FewlabelError

MOST_BANDS = 16
MOST_PIXELS = 170_000_000  # just under Pillow's own limit
MOST_BYTES = 2 * 10**9  # of one file, decoded

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH_AT = 24
_STACK_AXES = {"Z": "depth (Z)", "T": "time (T)", "I": "pages"}


def decode(source: Source, size: int, stack: str | None = None) -> tuple[Pixels, int]:
    """The whole image squeezed into a square, and the longer side that it was decoded at.

    Raises FewlabelError, with the reason alone, if it cannot be read.
    """
    try:
        given = source() if callable(source) else source
        image = _open(given, size, stack) if isinstance(given, Path | bytes) else given
        pixels = _bands_last(_shown(image, stack) if isinstance(image, Image.Image) else image)
    except FewlabelError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large() from error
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


def _open(file: Path | bytes, size: int, stack: str | None) -> Image.Image | Pixels:
    if isinstance(file, Path):
        _check_size(0, file.stat().st_size)
    content = file.read_bytes() if isinstance(file, Path) else file
    if not content:
        raise FewlabelError("the file is empty")
    if content.startswith(_TIFF_STARTS):
        return _open_tiff(content, stack)
    if content[4:8] == b"ftyp":
        _register_heif()
    image = Image.open(BytesIO(content))
    _check_size(image.width * image.height, 0)
    if image.format == "PNG" and content[_PNG_DEPTH_AT] == 16 and not _frames(image):
        return _open_deep_png(content)
    # JPEG can decode at a half, a quarter or an eighth of its size, for much less work.
    image.draft(None, (4 * size, 4 * size))
    return image


def _check_size(pixels: int, size: int) -> None:
    if pixels > MOST_PIXELS or size > MOST_BYTES:
        raise _too_large()


def _too_large() -> FewlabelError:
    return FewlabelError(
        f"over the limit of {MOST_PIXELS / 1e6:g} million pixels and {MOST_BYTES / 1e9:g} GB; "
        "shrink it, or cut it into tiles"
    )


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


def _open_tiff(content: bytes, stack: str | None) -> Image.Image | Pixels:
    import tifffile

    with tifffile.TiffFile(BytesIO(content)) as tiff:
        series, page = tiff.series[0], tiff.pages.first
        _check_size(page.imagewidth * page.imagelength, series.nbytes)
        # Three unnamed axes are an image with bands; of four, the first is a stack.
        axes = re.sub("^Q(?=...)", "I", series.axes)
        stacked = {
            place: _STACK_AXES[axis] for place, axis in enumerate(axes) if axis in _STACK_AXES
        }
        plain = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
        # Array and map writers mark any fourth band as alpha, though it holds measurements.
        transparent = any(page.extrasamples) and not (tiff.is_shaped or tiff.is_geotiff)
        turned = page.tags.valueof("Orientation", 1) != 1
        is_picture = not plain or transparent or turned
        if is_picture and page.bitspersample <= 8 and len(series) == 1:
            return Image.open(BytesIO(content))
        if turned:
            raise FewlabelError("deeper than 8 bits, and stored turned; save it upright")
        pixels = _flattened(series.shape, stacked, stack, series.asarray)
        axes = "".join(axis for axis in axes if axis not in _STACK_AXES)
        return np.moveaxis(pixels, 0, 2) if axes in ("CYX", "SYX") else pixels


def _flattened(
    shape: Sequence[int], axes: dict[int, str], stack: str | None, read: Callable[[], Pixels]
) -> Pixels:
    """What `read` gives, with the named `axes` taken out in the way that `stack` says."""
    if all(shape[at] == 1 for at in axes):
        return read().squeeze(tuple(axes))
    described = "a stack of " + " and ".join(f"{shape[at]} along {axes[at]}" for at in axes)
    if stack is None:
        raise FewlabelError(
            f"{described}; project it with --stack max or --stack mean, or pick a plane with "
            "--stack 0 (in Python, stack=)"
        )
    if stack.isdigit():
        (axis, *more) = axes
        if more or int(stack) >= shape[axis]:
            raise FewlabelError(f"{described}, of which --stack {stack} does not name one plane")
        return read().take(int(stack), axis)
    pixels = read()
    flat = pixels.max(tuple(axes)) if stack == "max" else pixels.mean(tuple(axes))
    return (flat.round() if pixels.dtype.kind in "ui" else flat).astype(pixels.dtype)


def _frames(image: Image.Image) -> int:
    """How many an animation has, and 0 for a still image."""
    # A camera's JPEG or HEIC may carry previews and depth maps, which are not frames.
    moves = image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False)
    return getattr(image, "n_frames", 0) if moves else 0


def _shown(image: Image.Image, stack: str | None) -> Pixels:
    frames = _frames(image)
    if not frames:
        return _as_shown(image)
    _check_size(0, 3 * frames * image.width * image.height)

    def read() -> Pixels:
        shown = (np.atleast_3d(_as_shown(frame)) for frame in ImageSequence.Iterator(image))
        return np.stack(np.broadcast_arrays(*shown))  # a GIF's first frame may be the one grey

    axis = "pages" if image.format == "TIFF" else "time (an animation)"
    return _flattened([frames], {0: axis}, stack, read)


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
