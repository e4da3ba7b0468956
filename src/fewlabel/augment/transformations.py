"""The augmentations to apply, and their strengths."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fewlabel.errors import FewlabelError

Floats = NDArray[np.float64]
Factors = tuple[float, float]
UNCHANGED: Factors = (1.0, 1.0)


@dataclass(frozen=True, kw_only=True)
class Transformations:
    """The ranges of the random augmentations. Each default changes nothing.

    A pair is a range of factors, drawn log-uniformly. A number bounds a change to either side.
    `hue`, `grey`, `power`, `gain` and `offset` apply to RGB images alone.
    """

    crop: Factors = UNCHANGED  # share of the window's side that is kept, anywhere inside it
    crop_places: int = 0  # evenly spaced places for the crop along each axis; 0 for any place
    shift: float = 0.0  # share of the window's side
    scale: Factors = UNCHANGED  # magnification
    stretch: Factors = UNCHANGED  # width over height of the part shown
    rotation: float = 0.0  # degrees
    flip_horizontal: bool = False
    flip_vertical: bool = False
    turns: bool = False  # quarter turns

    pca: Factors = UNCHANGED  # one for each principal component of the set of all pixels
    brightness: Factors = UNCHANGED  # the same for every band
    cast: Factors = UNCHANGED  # one for each band
    hue: float = 0.0  # share of the colour circle
    grey: float = 0.0  # chance of losing all colour
    power: Factors = UNCHANGED  # saturation and value each become gain * x ** power + offset
    gain: Factors = UNCHANGED
    offset: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (0 < value[0] <= value[1] if isinstance(value, tuple) else value >= 0):
                raise FewlabelError(f"{name} is {value}; it must be positive, and a range rising.")

    @classmethod
    def exemplar(cls) -> Self:
        """Return Exemplar-CNN's four augmentations (arXiv 1312.5242, section 2.1)."""
        return cls(shift=0.25, scale=(0.7, 1.4), pca=(0.5, 2.0), power=(0.25, 4.0))

    @classmethod
    def exemplar_journal(cls) -> Self:
        """Return the augmentations of Exemplar-CNN's journal version (arXiv 1406.6909)."""
        return replace(cls.exemplar(), rotation=20.0, gain=(0.7, 1.4), offset=0.1, hue=0.1)

    @property
    def changes_tone(self) -> bool:
        return (self.power, self.gain, self.offset) != (UNCHANGED, UNCHANGED, 0.0)


def map_log_uniform(factors: Factors, uniform: Floats) -> Floats:
    """Map uniform numbers in [0, 1) to log-uniform ones between the two factors."""
    low, high = factors
    return low * (high / low) ** uniform


def map_symmetric(bound: float | Floats, uniform: Floats) -> Floats:
    """Map uniform numbers in [0, 1) to uniform ones between -bound and bound."""
    return bound * (2 * uniform - 1)
