"""Small pictures of any images, for a page to embed."""

import base64
from collections.abc import Sequence
from io import BytesIO

import numpy as np
from PIL import Image

from fewlabel.data.decode import decode
from fewlabel.data.images import Entry, Pixels
from fewlabel.errors import FewlabelError

_DARKEST, _BRIGHTEST = 0.1, 99.9  # percentiles


def thumbnails(entries: Sequence[Entry], side: int, stack: str | None) -> list[str]:
    """Each image as a data URL, in its own proportions, and no larger than `side`."""
    return encode_data_urls([_shrunk(entry, side, stack) for entry in entries])


def encode_data_urls(images: Sequence[Pixels]) -> list[str]:
    """Those that are not 8-bit grey or RGB share one contrast, so a dim one still looks dim."""
    shown = [_in_three_bands(image) for image in images]
    if any(image.dtype != np.uint8 or image.shape[2] not in (1, 3) for image in images):
        samples = np.concatenate([image.ravel()[::7] for image in shown])
        low, high = np.percentile(samples, [_DARKEST, _BRIGHTEST])
        shown = [(255 * (x - low) / (high - low + 1e-30)).clip(0, 255).round() for x in shown]
    return [_data_url(image.astype(np.uint8)) for image in shown]


def _shrunk(entry: Entry, side: int, stack: str | None) -> Pixels:
    try:
        return decode(entry.source, side, stack, squeeze=False)
    except FewlabelError:  # it was moved since it was first read; its name still shows
        return np.zeros((1, 1, 1), np.uint8)


def _in_three_bands(image: Pixels) -> Pixels:
    """The means of each third of the bands, so that none is hidden. Two are magenta and green."""
    if image.shape[2] < 3:
        return image[..., [0, -1, 0]].astype(np.float32)
    return np.dstack([x.mean(axis=2, dtype=np.float32) for x in np.array_split(image, 3, axis=2)])


def _data_url(image: Pixels) -> str:
    file = BytesIO()
    Image.fromarray(image).save(file, "WEBP", quality=90, lossless=max(image.shape) <= 96, method=0)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
