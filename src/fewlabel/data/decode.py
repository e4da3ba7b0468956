"""Decode one image into a square array of (size, size, bands), at its own bit depth."""

import math
from contextlib import suppress

import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from fewlabel.data.formats import count_frames, get_orientation, open_file
from fewlabel.data.images import Pixels, Source
from fewlabel.data.outliers import fill_outliers
from fewlabel.data.planes import MOST_BANDS, check_size, flatten_stack, make_size_error
from fewlabel.errors import FewlabelError

FULL_SIZE = 10**6  # larger than any image's side, so that none is shrunk
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def decode(
    source: Source,
    size: int,
    stack: str | None = None,
    *,
    squeeze: bool = True,
    outlier_limit: float = math.inf,
) -> Pixels:
    """Decode an image, fill in its outliers, and resize the whole of it to a square.

    Without `squeeze`, it keeps its proportions and is only shrunk to fit the square.
    Raises FewlabelError, with the reason alone, if it cannot be read.
    """
    try:
        image = _load(source, stack, draft_side=4 * size)
        if not isinstance(image, Image.Image):
            image = fill_outliers(image, outlier_limit)  # first, or the resize would smear them
        height, width = (size, size) if squeeze else _fit_within(_get_shape(image), size)
        return _resize(image, height, width)
    except FewlabelError:
        raise
    except Image.DecompressionBombError as error:
        raise make_size_error() from error
    except UnidentifiedImageError as error:
        raise FewlabelError("not an image of a known format") from error
    except Exception as error:  # each codec has its own errors for a damaged file
        raise FewlabelError(f"damaged or unreadable ({error})") from error


def peek_pixels(source: Source, stack: str | None) -> Pixels | None:
    """Decode an image as it is, or return None if that fails. A JPEG comes at a reduced size."""
    with suppress(Exception):  # `decode` names the cause
        image = _load(source, stack, draft_side=1)
        return np.atleast_3d(np.asarray(image)) if isinstance(image, Image.Image) else image
    return None


def measure_shape(source: Source, stack: str | None) -> tuple[int, ...] | None:
    """Measure the height and width, from the header where possible. None if it cannot be read."""
    with suppress(Exception):  # `decode` names the cause
        image = _fetch(source)
        image = open_file(image, stack) if isinstance(image, str | bytes) else image
        return _get_shape(image if isinstance(image, Image.Image) else _normalise(image))
    return None


def _fetch(source: Source) -> str | bytes | Image.Image | Pixels:
    return source() if callable(source) else source


def _load(source: Source, stack: str | None, draft_side: int) -> Image.Image | Pixels:
    """Load a PIL image in 8-bit grey or RGB, or else an array of (height, width, bands)."""
    image = _fetch(source)
    if isinstance(image, str | bytes):
        image = open_file(image, stack)
        if isinstance(image, Image.Image):
            # JPEG can decode at a half, a quarter or an eighth of its size, for much less work.
            image.draft(None, (draft_side, draft_side))
    if isinstance(image, Image.Image):
        image = _render(image, stack)
    return image if isinstance(image, Image.Image) else _normalise(image)


def _get_shape(image: Image.Image | Pixels) -> tuple[int, ...]:
    return image.size[::-1] if isinstance(image, Image.Image) else image.shape[:2]


def _fit_within(shape: tuple[int, ...], size: int) -> list[int]:
    return [max(1, round(length * min(1, size / max(shape)))) for length in shape]


def _resize(image: Image.Image | Pixels, height: int, width: int) -> Pixels:
    """Resize any bands and depth with Pillow's anti-aliased bilinear filter."""
    if _get_shape(image) == (height, width):
        return np.atleast_3d(np.asarray(image)) if isinstance(image, Image.Image) else image
    if isinstance(image, Image.Image):
        return np.atleast_3d(np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)))
    if image.dtype == np.uint8 and image.shape[2] == 3:
        return _resize(Image.fromarray(image), height, width)
    planes = np.moveaxis(image if image.dtype == np.uint8 else image.astype(np.float32), 2, 0)
    result = np.dstack([_resize(Image.fromarray(plane), height, width) for plane in planes])
    return result.round().astype(np.uint16) if image.dtype == np.uint16 else result


def _render(image: Image.Image, stack: str | None) -> Image.Image | Pixels:
    """Render a still image, or flatten the frames of an animation as `stack` says."""
    frames = count_frames(image)
    if not frames:
        return _render_frame(image)
    check_size(0, 3 * frames * image.width * image.height)

    def read() -> Pixels:
        rendered = map(_render_frame, ImageSequence.Iterator(image))
        arrays = [np.atleast_3d(np.asarray(frame)) for frame in rendered]
        return np.stack(np.broadcast_arrays(*arrays))  # a GIF's first frame may be the one grey

    axis = "pages" if image.format == "TIFF" else "time (an animation)"
    return flatten_stack([frames], {0: axis}, stack, read)


def _render_frame(image: Image.Image) -> Image.Image | Pixels:
    """Render what a viewer shows: upright, in grey or RGB, with transparency over white."""
    if get_orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _normalise(pixels: Pixels) -> Pixels:
    """Check an array, and convert it to (height, width, bands) of uint8, uint16 or float32."""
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
    if not np.isfinite(np.ma.filled(pixels, 0)).all():
        raise FewlabelError(
            "some pixels are NaN or infinite; fill them in, or give the file a no-data tag"
        )
    if pixels.dtype.kind == "f" and pixels.itemsize > 4:
        pixels = pixels.clip(-_FLOAT32_MAX, _FLOAT32_MAX)  # -1.8e308 stays a no-data code
    return pixels.astype(np.float32, copy=False)


def _is_planar(first: int, middle: int, last: int) -> bool:
    """Tell whether the bands are the first axis. In a tiny image, either end could be."""
    if max(first, last) > MOST_BANDS:
        return first <= MOST_BANDS
    return first != middle and last not in (1, 3) and (middle == last or first < last)
