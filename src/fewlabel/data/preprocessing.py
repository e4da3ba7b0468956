"""The preprocessing that training and prediction share: size, bands and scale."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from fewlabel.config import Options
from fewlabel.data.decoded import DecodedImages
from fewlabel.data.images import Entry, Pixels
from fewlabel.data.planes import MOST_BANDS
from fewlabel.errors import FewlabelError

_DEPTH_NAMES = {"uint8": "8-bit", "uint16": "16-bit", "float32": "floating-point"}
_MARGIN = 7  # times the range; further outside it, an image is on another scale
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How to decode an image.

    It is resized to `size`. Of a stack, `stack` takes the max, the mean or one plane. Hot pixels
    and no-data codes of a magnitude beyond `outlier_limit` are filled in.
    """

    size: int
    stack: str | None = None
    outlier_limit: float | None = None

    def describe_decoding(self) -> str:
        """Describe all the settings that a decoded image depends on."""
        return f"{self.size} {self.stack} {self.outlier_limit}"


@dataclass(frozen=True, kw_only=True)
class Preprocessing(Decoding):
    """A model's input format: `size` × `size` × `bands` of `dtype`.

    Scaling maps `low` to 0 and `high` to 1.

    The range belongs to the whole data set. Values outside it are not clipped.
    """

    bands: int
    dtype: str = "uint8"
    low: float = 0.0
    high: float = 255.0

    def __post_init__(self) -> None:
        Options(size=self.size, stack=self.stack)
        known = self.bands in range(1, MOST_BANDS + 1) and self.dtype in _DEPTH_NAMES
        limited = self.outlier_limit is None or 0 < self.outlier_limit < np.inf
        if not (known and limited and 0 < self.high - self.low < np.inf):
            raise FewlabelError(f"{self!r} is not a valid preprocessing.")

    @property
    def lacks_outlier_limit(self) -> bool:
        """Whether it takes deep images but has no limit, as in a model of format 1 or 2."""
        return self.outlier_limit is None and self.dtype != "uint8"

    def describe_decoding(self) -> str:
        """Describe all the settings that a decoded image depends on."""
        return repr(self) if self.lacks_outlier_limit else super().describe_decoding()

    @classmethod
    def fit(cls, entries: Sequence[Entry], images: DecodedImages, decoding: Decoding) -> Self:
        """Choose the bands and range for these images. Grey mixes with RGB; no other kinds mix."""
        kinds: dict[tuple[str, int], str] = {}
        for rows, pixels in images.iterate_blocks():
            kind = pixels.dtype.name, 3 if pixels.shape[3] == 1 else pixels.shape[3]
            kinds.setdefault(kind, f"{entries[rows[0]].name} is {_describe_pixels(pixels)}")
        if len(kinds) > 1:
            raise FewlabelError(
                f"The images differ in depth or bands: {'; '.join(kinds.values())}. "
                "Save them all alike."
            )
        ((dtype, bands),) = kinds
        each = (image for _, pixels in images.iterate_blocks() for image in pixels)
        if bands == 3 and all((image == image[..., :1]).all() for image in each):
            bands = 1
        preprocessing = cls(**asdict(decoding), bands=bands, dtype=dtype)
        if dtype == "uint8":
            return preprocessing
        ends = [
            float(end)
            for _, pixels in images.iterate_blocks()
            for end in (pixels.min(), pixels.max())
        ]
        low, high = min(0.0, *ends), max(ends)
        return replace(preprocessing, low=low, high=high if high > low else low + 1)

    def find_refusals(self, pixels: Pixels) -> dict[int, str]:
        """Find the images of another kind or scale, and return the reason for each row."""
        bands = pixels.shape[3]
        if pixels.dtype != self.dtype or (bands != self.bands and {bands, self.bands} != {1, 3}):
            own = _describe(self.dtype, self.bands)
            reason = f"it is {_describe_pixels(pixels)}, but the model takes {own}"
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
        """Convert accepted images between grey and RGB, to the model's bands."""
        if pixels.shape[3] == self.bands:
            return pixels
        if pixels.shape[3] == 1:
            return pixels.repeat(3, axis=3)
        grey = pixels @ _LUMA[:, None]
        return (grey if pixels.dtype.kind == "f" else grey.round()).astype(pixels.dtype)

    def __str__(self) -> str:
        values = "" if self.dtype == "uint8" else f", from {self.low:g} to {self.high:g}"
        return f"{self.size} px, {_describe(self.dtype, self.bands)}{values}"


def _describe_pixels(pixels: Pixels) -> str:
    return _describe(pixels.dtype.name, pixels.shape[3])


def _describe(dtype: str, bands: int) -> str:
    return f"{_DEPTH_NAMES[dtype]} {({1: 'grey', 3: 'RGB'}).get(bands, f'with {bands} bands')}"
