"""Square regions of images, and the sampling of Exemplar-CNN's seed patches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fewlabel.augment.pixels import take_rows
from fewlabel.augment.transformations import Floats

Indices = NDArray[np.int64]

_PIXELS_AT_A_TIME = 2**18


@dataclass(frozen=True)
class Windows:
    """Square regions of images. An image spans -1 to 1, and a side of 1 is the whole of it."""

    images: Indices
    centres: Floats  # (windows, 2): x, y
    sides: Floats

    @classmethod
    def whole(cls, images: Indices) -> Self:
        """Create windows that cover these images whole."""
        return cls(images, np.zeros((len(images), 2)), np.ones(len(images)))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Indices) -> "Windows":
        return Windows(self.images[rows], self.centres[rows], self.sides[rows])


def sample_seed_patches(
    pixels: Tensor, count: int, sides: Sequence[float], rng: np.random.Generator
) -> Windows:
    """Sample `count` windows from `pixels`, (images, size, size, bands), favouring texture.

    Each comes from another image until the images run out. It gets one of `sides` at random, and a
    position in proportion to its mean squared gradient, so that flat parts are rarely taken.
    """
    size = pixels.shape[1]
    order = rng.permutation(len(pixels))[:count]
    places = np.arange(count) % len(order)
    widths = rng.choice(np.clip(np.round(np.array(sides) * size), 1, size).astype(int), count)
    draws, corners = rng.random(count), np.empty((count, 2))
    at_a_time = max(1, _PIXELS_AT_A_TIME // size**2)
    for start in range(0, len(order), at_a_time):
        area = _integrate_gradient_energy(take_rows(pixels, order[start : start + at_a_time]))
        in_part = np.flatnonzero(places // at_a_time == start // at_a_time)
        for width in np.unique(widths[in_part]).tolist():
            rows = in_part[widths[in_part] == width]
            strips = area[:, width:] - area[:, :-width]
            energy = (strips[:, :, width:] - strips[:, :, :-width]).reshape(len(area), -1)
            positions = _sample_columns(energy, places[rows] - start, draws[rows])
            corners[rows, 1], corners[rows, 0] = np.divmod(positions, size - width + 1)
    return Windows(order[places], (2 * corners + widths[:, None]) / size - 1, widths / size)


def _integrate_gradient_energy(pixels: Tensor) -> Floats:
    """Compute the summed-area table of each image's squared gradient."""
    values = pixels.cpu().float().permute(0, 3, 1, 2).contiguous()
    across = values.diff(dim=3, append=values[..., -1:])
    down = values.diff(dim=2, append=values[:, :, -1:])
    energy = (across.square() + down.square()).sum(dim=1).double()
    return functional.pad(energy.cumsum(1).cumsum(2), (1, 0, 1, 0)).numpy()


def _sample_columns(weights: Floats, rows: Indices, uniform: Floats) -> Indices:
    """Sample a column for each of `rows`, by that row's weights; uniformly if all are 0."""
    weights = weights.clip(0) + 1e-30
    # Each row adds 1 to the running sum, so one search serves them all.
    cumulative = (weights / weights.sum(axis=1, keepdims=True)).cumsum()
    columns = np.searchsorted(cumulative, rows + uniform) - rows * weights.shape[1]
    return columns.clip(0, weights.shape[1] - 1)
