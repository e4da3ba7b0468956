"""The one rule that makes images alike, for training and for prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fewlabel.data.images import Entry, Pixels
from fewlabel.data.planes import MOST_BANDS
from fewlabel.errors import FewlabelError
from fewlabel.options import Options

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
    def common_to(cls, entries: Sequence[Entry], images: Sequence[Pixels], way: Decoding) -> Self:
        """The rule that suits these decoded images. Grey goes with colour; nothing else mixes."""
        kinds: dict[tuple[str, int], int] = {}
        for place, image in enumerate(images):
            bands = image.shape[2]
            kinds.setdefault((image.dtype.name, 3 if bands == 1 else bands), place)
        if len(kinds) > 1:
            examples = "; ".join(f"{entries[p].name} is {_kind(images[p])}" for p in kinds.values())
            raise FewlabelError(
                f"The images differ in depth or bands: {examples}. Save them all alike."
            )
        ((dtype, bands),) = kinds
        if bands == 3 and all((image == image[..., :1]).all() for image in images):
            bands = 1
        rule = cls(size=way.size, stack=way.stack, bands=bands, dtype=dtype)
        if dtype == "uint8":
            return rule
        low = min(0.0, *(float(image.min()) for image in images))
        high = max(float(image.max()) for image in images)
        return replace(rule, low=low, high=high if high > low else low + 1)

    def conform(self, image: Pixels) -> Pixels:
        """A decoded image in this rule's bands. Raises FewlabelError if it is of another kind."""
        bands = image.shape[2]
        if image.dtype != self.dtype or (bands != self.bands and {bands, self.bands} != {1, 3}):
            raise FewlabelError(
                f"it is {_kind(image)}, but the model takes {_describe(self.dtype, self.bands)}"
            )
        if self.dtype != "uint8":
            low, high, margin = (
                float(image.min()),
                float(image.max()),
                _MARGIN * (self.high - self.low),
            )
            if low < self.low - margin or high > self.high + margin:
                raise FewlabelError(
                    f"its values run from {low:g} to {high:g}, but the model's from {self.low:g} "
                    f"to {self.high:g}; is it of another bit depth or scale?"
                )
        if bands == self.bands:
            return image
        if bands == 1:
            return image.repeat(3, axis=2)
        grey = image @ _LUMA[:, None]
        return (grey if image.dtype.kind == "f" else grey.round()).astype(image.dtype)

    def __str__(self) -> str:
        values = "" if self.dtype == "uint8" else f", from {self.low:g} to {self.high:g}"
        return f"{self.size} px, {_describe(self.dtype, self.bands)}{values}"


def _kind(image: Pixels) -> str:
    return _describe(image.dtype.name, image.shape[2])


def _describe(dtype: str, bands: int) -> str:
    return f"{_DEPTH_NAMES[dtype]} {({1: 'grey', 3: 'RGB'}).get(bands, f'with {bands} bands')}"
