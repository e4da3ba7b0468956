"""The one rule that makes images alike, for training and for prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fewlabel.config import Options
from fewlabel.data.decoded import Decoded
from fewlabel.data.images import Entry, Pixels
from fewlabel.data.planes import MOST_BANDS
from fewlabel.errors import FewlabelError

_DEPTH_NAMES = {"uint8": "8-bit", "uint16": "16-bit", "float32": "floating-point"}
_MARGIN = 7  # times the range; further outside it, an image is on another scale
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """Images are resized to `size`. Of a stack, `stack` takes the max, the mean or one plane."""

    size: int
    stack: str | None = None


@dataclass(frozen=True, kw_only=True)
class Preprocessing(Decoding):
    """Images become `size` × `size` × `bands` of `dtype`; `low` then maps to 0 and `high` to 1.

    The range belongs to the whole data set. Values outside it are not clipped.
    """

    bands: int
    dtype: str = "uint8"
    low: float = 0.0
    high: float = 255.0

    def __post_init__(self) -> None:
        Options(size=self.size, stack=self.stack)
        known = self.bands in range(1, MOST_BANDS + 1) and self.dtype in _DEPTH_NAMES
        if not (known and 0 < self.high - self.low < np.inf):
            raise FewlabelError(f"{self!r} is not a rule that fewlabel can follow.")

    @classmethod
    def common_to(cls, entries: Sequence[Entry], images: Decoded, way: Decoding) -> Self:
        """The rule that suits these decoded images. Grey goes with colour; nothing else mixes."""
        kinds: dict[tuple[str, int], str] = {}
        for rows, pixels in images.blocks():
            kind = pixels.dtype.name, 3 if pixels.shape[3] == 1 else pixels.shape[3]
            kinds.setdefault(kind, f"{entries[rows[0]].name} is {_kind(pixels)}")
        if len(kinds) > 1:
            raise FewlabelError(
                f"The images differ in depth or bands: {'; '.join(kinds.values())}. "
                "Save them all alike."
            )
        ((dtype, bands),) = kinds
        each = (image for _, pixels in images.blocks() for image in pixels)
        if bands == 3 and all((image == image[..., :1]).all() for image in each):
            bands = 1
        preprocessing = cls(size=way.size, stack=way.stack, bands=bands, dtype=dtype)
        if dtype == "uint8":
            return preprocessing
        ends = [float(end) for _, pixels in images.blocks() for end in (pixels.min(), pixels.max())]
        low, high = min(0.0, *ends), max(ends)
        return replace(preprocessing, low=low, high=high if high > low else low + 1)

    def refusals(self, pixels: Pixels) -> dict[int, str]:
        """The rows of these decoded images that are of another kind or scale, and the reasons."""
        bands = pixels.shape[3]
        if pixels.dtype != self.dtype or (bands != self.bands and {bands, self.bands} != {1, 3}):
            own = _describe(self.dtype, self.bands)
            reason = f"it is {_kind(pixels)}, but the model takes {own}"
            return dict.fromkeys(range(len(pixels)), reason)
        if self.dtype == "uint8":
            return {}
        lows, highs = (end(pixels, axis=(1, 2, 3)).astype(float) for end in (np.min, np.max))
        margin = _MARGIN * (self.high - self.low)
        outside = (lows < self.low - margin) | (highs > self.high + margin)
        return {
            row: f"its values run from {lows[row]:g} to {highs[row]:g}, but the model's from "
            f"{self.low:g} to {self.high:g}; is it of another bit depth or scale?"
            for row in np.flatnonzero(outside).tolist()
        }

    def conform(self, pixels: Pixels) -> Pixels:
        """Decoded images that it does not refuse, in this rule's bands."""
        if pixels.shape[3] == self.bands:
            return pixels
        if pixels.shape[3] == 1:
            return pixels.repeat(3, axis=3)
        grey = pixels @ _LUMA[:, None]
        return (grey if pixels.dtype.kind == "f" else grey.round()).astype(pixels.dtype)

    def __str__(self) -> str:
        values = "" if self.dtype == "uint8" else f", from {self.low:g} to {self.high:g}"
        return f"{self.size} px, {_describe(self.dtype, self.bands)}{values}"


def _kind(pixels: Pixels) -> str:
    return _describe(pixels.dtype.name, pixels.shape[3])


def _describe(dtype: str, bands: int) -> str:
    return f"{_DEPTH_NAMES[dtype]} {({1: 'grey', 3: 'RGB'}).get(bands, f'with {bands} bands')}"
