"""Features for images of any size: every hidden layer's responses, pooled over grids."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.nets.network import Network


class Pyramid(nn.Module):
    """Exemplar-CNN's: each cell's maximum. (1, 2, 4) is the pyramid, and (2,) the quadrants."""

    def __init__(self, network: Network, grids: Sequence[int] = (1, 2, 4)) -> None:
        super().__init__()
        self.network, self._grids = network, grids

    def forward(self, images: Tensor) -> Tensor:
        layers = _maps(self.network, images)
        cells = (functional.adaptive_max_pool2d(maps, g) for maps in layers for g in self._grids)
        return torch.cat([pooled.flatten(1) for pooled in cells], dim=1)


class MirroredPyramid(nn.Module):
    """For photos, where left and right are alike: each cell's mean, added to its mirror cell's.

    The means are of the image and of its mirror image at two thirds of the size.
    """

    _GRIDS = (1, 2, 3)

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        side = 2 * images.shape[-1] // 3
        mirrored = functional.interpolate(images.flip(3), side, mode="bilinear", antialias=True)
        features = []
        for large, small in zip(
            _maps(self.network, images), _maps(self.network, mirrored), strict=True
        ):
            for grid in self._GRIDS:
                means = [functional.adaptive_avg_pool2d(maps, grid) for maps in (large, small)]
                cells = (means[0] + means[1].flip(3)).sqrt()
                features.append((cells + cells.flip(3))[..., : (grid + 1) // 2].flatten(1))
        return torch.cat(features, dim=1)


def _maps(network: Network, images: Tensor) -> Iterator[Tensor]:
    # MPS cannot pool over cells of uneven size.
    return (maps.cpu() if maps.is_mps else maps for maps in network.maps(images))
