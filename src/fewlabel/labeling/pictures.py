"""The pictures that the app's page shows, with its contrast and bands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fewlabel.data.decode import FULL_SIZE, decode
from fewlabel.data.images import Entry
from fewlabel.errors import FewlabelError
from fewlabel.report.thumbnails import choose_contrast, encode_picture, shrink_images, to_rgb

_SAMPLE, _SAMPLE_SIDE = 16, 256
_HEADROOM = 2  # how far the page's sliders go beyond the usual white


class Pictures:
    """Renders the images. They share a contrast, so that dim ones stay dim."""

    def __init__(self, entries: Sequence[Entry], stack: str | None) -> None:
        self._entries, self._stack = entries, stack
        sample = shrink_images(entries[:: 1 + len(entries) // _SAMPLE], _SAMPLE_SIDE, stack)
        self._bands = max(image.shape[2] for image in sample)
        self._low, self._high = choose_contrast(sample)
        self._is_deep = any(image.dtype != np.uint8 for image in sample)

    def describe(self) -> dict[str, Any]:
        """Give the number of bands, the usual contrast, and the range that it can be set in."""
        most = self._low + _HEADROOM * (self._high - self._low) if self._is_deep else 255
        contrast = {"low": self._low, "high": self._high, "least": min(self._low, 0), "most": most}
        return contrast | {"bands": self._bands}

    def render(
        self, image: int, side: int | None, contrast: tuple[float, float], bands: Sequence[int]
    ) -> tuple[bytes, str]:
        """Return a picture and its media type. With no `side`, it has every pixel, unchanged."""
        pixels = decode(self._entries[image].source, side or FULL_SIZE, self._stack, squeeze=False)
        if bands and pixels.shape[2] > 1:
            if len(bands) != 3 or not all(0 <= band < pixels.shape[2] for band in bands):
                raise FewlabelError(f"Choose three of the image's {pixels.shape[2]} bands.")
            pixels = pixels[..., list(bands)]
        return encode_picture(to_rgb(pixels, contrast), exact=not side)
