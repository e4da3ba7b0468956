"""Pictures of any images, for a page to show."""

import base64
from collections.abc import Sequence
from io import BytesIO

import numpy as np
from PIL import Image

from fewlabel.data.decode import decode
from fewlabel.data.images import Entry, Pixels
from fewlabel.data.outliers import is_no_data_code
from fewlabel.errors import FewlabelError

_DARKEST, _BRIGHTEST = 0.1, 99.9  # percentiles


def render_thumbnails(entries: Sequence[Entry], side: int, stack: str | None) -> list[str]:
    """Render each image as a data URL, in its own proportions and no larger than `side`."""
    return encode_data_urls(shrink_images(entries, side, stack))


def shrink_images(entries: Sequence[Entry], side: int, stack: str | None) -> list[Pixels]:
    """Decode each image in its own proportions, and no larger than `side`."""

    def shrink(entry: Entry) -> Pixels:
        try:
            return decode(entry.source, side, stack, squeeze=False)
        except FewlabelError:  # it was moved since it was first read; its name still shows
            return np.zeros((1, 1, 1), np.uint8)

    return [*map(shrink, entries)]


def encode_data_urls(images: Sequence[Pixels]) -> list[str]:
    """Encode images with one contrast for them all, so that dim ones stay dim."""
    contrast = choose_contrast(images)
    pictures = (encode_picture(to_rgb(image, contrast)) for image in images)
    return [f"data:{kind};base64,{base64.b64encode(data).decode()}" for data, kind in pictures]


def choose_contrast(images: Sequence[Pixels]) -> tuple[float, float]:
    """Choose the values to show as black and as white. 8-bit grey and RGB stay as they are."""
    if all(image.dtype == np.uint8 and image.shape[2] in (1, 3) for image in images):
        return 0, 255
    samples = np.concatenate([_reduce_to_three_bands(image).ravel()[::7] for image in images])
    real = samples[~is_no_data_code(samples)]
    varied = len(real) and real.min() < real.max()  # in a mask, 65535 is all there is to see
    low, high = np.percentile(real if varied else samples, [_DARKEST, _BRIGHTEST])
    return float(low), float(high)


def to_rgb(image: Pixels, contrast: tuple[float, float]) -> Pixels:
    """Convert any image to 8-bit RGB, with these values as black and as white."""
    if image.dtype == np.uint8 and image.shape[2] == 3 and contrast == (0, 255):
        return image
    low, high = contrast
    shares = (_reduce_to_three_bands(image).clip(low, high) - low) / (high - low + 1e-30)
    return (255 * shares).round().astype(np.uint8)


def encode_picture(image: Pixels, *, exact: bool = False) -> tuple[bytes, str]:
    """Encode 8-bit RGB, and give the media type. It loses nothing if it is small or `exact`."""
    file, picture = BytesIO(), Image.fromarray(image)
    if exact:  # WebP is slower, and has a limit on the size
        picture.save(file, "PNG", compress_level=1)
    else:
        picture.save(file, "WEBP", quality=90, lossless=max(image.shape) <= 96, method=0)
    return file.getvalue(), "image/png" if exact else "image/webp"


def _reduce_to_three_bands(image: Pixels) -> Pixels:
    """Average each third of the bands, so that none is hidden. Two show as magenta and green."""
    if image.shape[2] < 3:
        return image[..., [0, -1, 0]].astype(np.float32)
    return np.dstack([x.mean(axis=2, dtype=np.float32) for x in np.array_split(image, 3, axis=2)])
