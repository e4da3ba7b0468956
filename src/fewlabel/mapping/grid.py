"""Divide a scene into cells, each of which is classified by the window around it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fewlabel.augment.windows import Indices
from fewlabel.mapping.scene import Scene

_VALUES_A_BLOCK = 2**24


@dataclass(frozen=True)
class Axis:
    """Some consecutive cells along one axis.

    Cell i reaches from `edges[i]` to `edges[i + 1]`, and its window of `tile` pixels starts at
    `starts[i]`.
    """

    edges: Indices
    starts: Indices
    tile: int

    @classmethod
    def divide(cls, length: int, tile: int, stride: int) -> "Axis":
        """Cover a whole axis. Each window is centred on its cell, but stays inside the scene."""
        tile, firsts = min(tile, length), np.arange(0, length, stride)
        starts = (firsts - (tile - stride) // 2).clip(0, length - tile)
        return cls(np.r_[firsts, length], starts, tile)

    @property
    def cells(self) -> slice:
        """The pixels that the cells cover."""
        return slice(int(self.edges[0]), int(self.edges[-1]))

    @property
    def span(self) -> slice:
        """The pixels that the cells or their windows cover."""
        first, last = self.starts[0], self.starts[-1] + self.tile
        return slice(int(min(first, self.edges[0])), int(max(last, self.edges[-1])))

    def split(self, pixels: int) -> list["Axis"]:
        """Split it into stretches of about this many pixels."""
        step = math.ceil(pixels / (self.edges[1] - self.edges[0]))
        return [
            Axis(self.edges[at : at + step + 1], self.starts[at : at + step], self.tile)
            for at in range(0, len(self.starts), step)
        ]


def split_into_blocks(
    scene: Scene, tile: tuple[int, int], stride: tuple[int, int]
) -> Iterator[tuple[Axis, Axis]]:
    """Yield the rows and columns of blocks that fit in memory, and suit the file's own blocks."""
    down, across = map(Axis.divide, scene.shape, tile, stride)
    pixels = _VALUES_A_BLOCK // scene.bands
    height = max(pixels // scene.shape[1], min(scene.block_height, math.isqrt(pixels)), stride[0])
    width = max(pixels // height, 1)
    for rows in down.split(height):
        for columns in across.split(width):
            yield rows, columns
