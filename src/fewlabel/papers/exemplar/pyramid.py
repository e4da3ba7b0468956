"""Spatial pyramid pooling of every hidden layer, which gives features for any image size."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.models.network import Network

_POOLS: list[Callable[[Tensor, int], Tensor]] = [
    functional.adaptive_avg_pool2d,
    functional.adaptive_max_pool2d,
]


class Pyramid(nn.Module):
    """Max-pools each layer over `grids`: (1, 2, 4) is the paper's pyramid, (2,) the quadrants."""

    def __init__(self, network: Network, grids: Sequence[int] = (1, 2, 4)) -> None:
        super().__init__()
        self.network, self._grids = network, grids

    def forward(self, images: Tensor) -> Tensor:
        layers = _compute_maps(self.network, images)
        cells = (functional.adaptive_max_pool2d(maps, g) for maps in layers for g in self._grids)
        return torch.cat([pooled.flatten(1) for pooled in cells], dim=1)


class TwoScalePyramid(nn.Module):
    """Pools each layer's means and maxima over grids, for the image and a copy at 2/3 of its size.

    With `mirror`, for when left and right are alike, the copy is flipped, and each cell is added to
    its mirror cell.
    """

    _GRIDS = (1, 2, 3)

    def __init__(self, network: Network, *, mirror: bool) -> None:
        super().__init__()
        self.network, self._mirror = network, mirror

    def forward(self, images: Tensor) -> Tensor:
        side, flipped = 2 * images.shape[-1] // 3, [3] if self._mirror else []
        copy = functional.interpolate(images.flip(flipped), side, mode="bilinear", antialias=True)
        features = []
        for both in zip(
            _compute_maps(self.network, images), _compute_maps(self.network, copy), strict=True
        ):
            for grid, pool in product(self._GRIDS, _POOLS):
                large, small = (pool(maps, grid) for maps in both)
                cells = (large + small.flip(flipped)).sqrt()
                if self._mirror:
                    cells = (cells + cells.flip(3))[..., : (grid + 1) // 2]
                features.append(cells.flatten(1))
        return torch.cat(features, dim=1)


def _compute_maps(network: Network, images: Tensor) -> Iterator[Tensor]:
    # MPS cannot pool over cells of uneven size.
    return (maps.cpu() if maps.is_mps else maps for maps in network.compute_maps(images))
