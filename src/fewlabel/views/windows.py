"""Square parts of images, and Exemplar-CNN's seed patches among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fewlabel.views.transformations import Floats

Indices = NDArray[np.int64]

_PIXELS_AT_A_TIME = 2**20


@dataclass(frozen=True)
class Windows:
    """Squares in images. An image spans -1 to 1, and a side of 1 is the whole of it."""

    images: Indices
    centres: Floats  # (windows, 2): x, y
    sides: Floats

    @classmethod
    def whole(cls, images: Indices) -> Self:
        return cls(images, np.zeros((len(images), 2)), np.ones(len(images)))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Indices) -> "Windows":
        return Windows(self.images[rows], self.centres[rows], self.sides[rows])


def seed_patches(
    pixels: Tensor, count: int, sides: Sequence[float], rng: np.random.Generator
) -> Windows:
    """`count` windows in `pixels`, of (images, size, size, bands), each from another image until
    the images run out.

    A window gets one of `sides` at random, and a position in proportion to its mean squared
    gradient, so that flat parts are rarely taken.
    """
    size = pixels.shape[1]
    images = np.resize(rng.permutation(len(pixels)), count)
    widths = rng.choice(np.clip(np.round(np.array(sides) * size), 1, size).astype(int), count)
    corners = np.empty((count, 2))
    for width in np.unique(widths).tolist():
        rows = np.flatnonzero(widths == width)
        for part in np.array_split(rows, 1 + len(rows) * size**2 // _PIXELS_AT_A_TIME):
            energy = _window_energy(pixels[torch.from_numpy(images[part])], width)
            # The trace of energy everywhere makes a flat image's position uniform.
            cumulative = (energy.flatten(1).cpu().numpy().clip(0) + 1e-30).cumsum(axis=1)
            threshold = rng.random((len(part), 1)) * cumulative[:, -1:]
            top, left = np.divmod((cumulative < threshold).sum(axis=1), size - width + 1)
            corners[part] = np.stack([left, top], axis=1)
    return Windows(images, (2 * corners + widths[:, None]) / size - 1, widths / size)


def _window_energy(pixels: Tensor, width: int) -> Tensor:
    """The sum of the squared gradient in the window at each position."""
    values = pixels.cpu().float()
    across = values.diff(dim=2, append=values[:, :, -1:])
    down = values.diff(dim=1, append=values[:, -1:])
    energy = (across.square() + down.square()).sum(dim=3).double()
    area = functional.pad(energy.cumsum(1).cumsum(2), (1, 0, 1, 0))
    strips = area[:, width:] - area[:, :-width]
    return strips[:, :, width:] - strips[:, :, :-width]
