"""Exemplar-CNN's features for images of any size."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.nets.network import Network


class Pyramid(nn.Module):
    """Every hidden layer's responses, pooled in each cell of each of `grids`.

    Args:
        grids: (1, 2, 4) is the three-level pyramid, and (2,) the quadrants.
        average: Whether a cell gives its mean, and not, as in the paper, its maximum.
    """

    def __init__(
        self, network: Network, grids: Sequence[int] = (1, 2, 4), *, average: bool = False
    ) -> None:
        super().__init__()
        self.network, self.grids = network, grids
        self._pool = functional.adaptive_avg_pool2d if average else functional.adaptive_max_pool2d

    def forward(self, images: Tensor) -> Tensor:
        cells = (
            self._pool(maps, grid) for maps in self.network.maps(images) for grid in self.grids
        )
        return torch.cat([pooled.flatten(1) for pooled in cells], dim=1)
