"""Small pictures of any images, for a page to embed."""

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
    return encode_data_urls([_shrink(entry, side, stack) for entry in entries])


def encode_data_urls(images: Sequence[Pixels]) -> list[str]:
    """Encode images as WebP. Deep or multi-band ones share a contrast, so dim ones stay dim."""
    shown = [_reduce_to_three_bands(image) for image in images]
    if any(image.dtype != np.uint8 or image.shape[2] not in (1, 3) for image in images):
        samples = np.concatenate([image.ravel()[::7] for image in shown])
        real = samples[~is_no_data_code(samples)]
        varied = len(real) and real.min() < real.max()  # in a mask, 65535 is all there is to see
        low, high = np.percentile(real if varied else samples, [_DARKEST, _BRIGHTEST])
        shown = [(255 * (x.clip(low, high) - low) / (high - low + 1e-30)).round() for x in shown]
    return [_encode_data_url(image.astype(np.uint8)) for image in shown]


def _shrink(entry: Entry, side: int, stack: str | None) -> Pixels:
    try:
        return decode(entry.source, side, stack, squeeze=False)
    except FewlabelError:  # it was moved since it was first read; its name still shows
        return np.zeros((1, 1, 1), np.uint8)


def _reduce_to_three_bands(image: Pixels) -> Pixels:
    """Average each third of the bands, so that none is hidden. Two show as magenta and green."""
    if image.shape[2] < 3:
        return image[..., [0, -1, 0]].astype(np.float32)
    return np.dstack([x.mean(axis=2, dtype=np.float32) for x in np.array_split(image, 3, axis=2)])


def _encode_data_url(image: Pixels) -> str:
    file = BytesIO()
    Image.fromarray(image).save(file, "WEBP", quality=90, lossless=max(image.shape) <= 96, method=0)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
