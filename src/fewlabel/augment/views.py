"""Generate batches of augmented views from whole images."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fewlabel.augment import colour, geometry
from fewlabel.augment.pixels import scale_pixels, take_rows, to_device
from fewlabel.augment.transformations import Floats, Transformations
from fewlabel.augment.windows import Windows
from fewlabel.data.preprocessing import Preprocessing

# Pixels that one CPU thread takes through all the stages while they stay in its cache.
_PIXELS_IN_CACHE = 2**16
# A sample for statistics has about this many values, or more if it would be too few images.
_SAMPLE_VALUES, _LEAST_SAMPLE_IMAGES, _MOST_SAMPLE_VALUES = 2**20, 32, 2**26


@dataclass(frozen=True)
class Views:
    """A generator of augmented views of side `size`, from `pixels`: (images, side, side, bands).

    A view is a function of its window and of a row of uniform random numbers, so it can be made
    again and need never be stored. The few numbers that describe it are worked out in NumPy, and
    are the same for every device; the pixels are worked on where they lie.
    """

    pixels: Tensor
    preprocessing: Preprocessing
    augmentations: Transformations
    size: int

    @property
    def random_numbers(self) -> int:
        """The number of random values that define one view."""
        return geometry.RANDOM_NUMBERS + colour.RANDOM_NUMBERS + 2 * self.preprocessing.bands

    def sample(self) -> Tensor:
        """Return an even sample of the images, scaled but not augmented, for statistics."""
        values = self.pixels.numel()
        stride = min(values // _SAMPLE_VALUES, len(self.pixels) // _LEAST_SAMPLE_IMAGES)
        stride = 1 + max(stride, values // _MOST_SAMPLE_VALUES)
        return scale_pixels(self.pixels[::stride], self.preprocessing)

    def draw(self, windows: Windows, rng: np.random.Generator) -> Tensor:
        """Draw a new random view of each window."""
        return self.cut(windows, rng.random((len(windows), self.random_numbers)))

    def cut(self, windows: Windows, uniform: Floats) -> Tensor:
        """Render the views, (windows, bands, size, size), that these random numbers define."""
        geometry_u, colour_u = np.split(uniform, [geometry.RANDOM_NUMBERS], axis=1)
        maps = geometry.build_affine_maps(self.augmentations, windows, geometry_u)
        source_sizes = geometry.choose_source_sizes(maps, self.preprocessing.size, self.size)
        matrix, offset = colour.build_colour_maps(self.augmentations, self._colours, colour_u)
        # The scaling to 0..1 is folded into the colour matrix.
        matrix = matrix / (self.preprocessing.high - self.preprocessing.low)
        offset = offset - matrix.sum(axis=2, keepdims=True) * self.preprocessing.low
        curves = colour.build_tone_curves(self.augmentations, colour_u)

        # Views with one source size are made together, so the work is sorted by it.
        order, device = np.argsort(source_sizes, kind="stable"), self.pixels.device
        numbers = [to_device(each[order], device) for each in (maps, offset, matrix, curves)]
        views = torch.empty(len(windows), self.preprocessing.bands, self.size**2, device=device)
        # Pixel positions need more digits than the bfloat16 that the caller may be training in.
        with torch.autocast(device.type, enabled=False):
            for source_size, rows in self._split_by_source_size(source_sizes[order]):
                part_maps, part_offset, part_matrix, part_curves = (each[rows] for each in numbers)
                pixels = take_rows(self.pixels, windows.images[order[rows]])
                warped = geometry.warp(pixels, part_maps, source_size, self.size).flatten(2)
                torch.baddbmm(part_offset, part_matrix, warped, out=views[rows])
                if self.preprocessing.bands == 3 and self.augmentations.changes_tone:
                    colour.change_tone(views[rows], part_curves)
        return take_rows(views, np.argsort(order)).unflatten(2, (self.size, self.size))

    @cached_property
    def _colours(self) -> colour.ColourPCA:
        return colour.ColourPCA.fit(self.sample())

    def _split_by_source_size(self, source_sizes: np.ndarray) -> Iterator[tuple[int, slice]]:
        """Yield runs of rows with one source size; on a CPU, short enough to fit its cache."""
        at_a_time = 1 + _PIXELS_IN_CACHE * torch.get_num_threads() // self.size**2
        for size, first, count in zip(
            *np.unique(source_sizes, True, return_counts=True), strict=True
        ):
            step = at_a_time if self.pixels.is_cpu else count
            for start in range(first, first + count, step):
                yield int(size), slice(start, min(start + step, first + count))
