"""Layers that are equivariant to mirroring or to rotation by 90°.

After Cohen and Welling, "Group equivariant convolutional networks" (arXiv 1602.07576). Each filter
is used in every orientation, so what one image teaches holds for all its orientations at once.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fewlabel.models.convolution import Convolution


@dataclass(frozen=True)
class Symmetry:
    """A cyclic group. `move` takes a tensor's last two axes to the next of its `orientations`."""

    name: str
    orientations: int
    move: Callable[[Tensor], Tensor]

    def list_orientations(self, tensor: Tensor) -> list[Tensor]:
        """List `tensor` in each orientation, starting with itself."""
        orientations = [tensor]
        while len(orientations) < self.orientations:
            orientations.append(self.move(orientations[-1]))
        return orientations


def _rotate(tensor: Tensor) -> Tensor:
    return tensor.rot90(1, (-2, -1))


def _mirror(tensor: Tensor) -> Tensor:
    return tensor.flip(-1)


MIRROR, TURNS = Symmetry("Mirror", 2, _mirror), Symmetry("Turns", 4, _rotate)


class OrientedConvolution(Convolution):
    """A group convolution: each filter gives consecutive maps, one for each orientation.

    Its input is such maps too, or else the pixels of patches with the side `patch`.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        padding: int,
        symmetry: Symmetry,
        patch: int | None,
    ) -> None:
        super().__init__(inputs, outputs, kernel, padding)
        self.weight = nn.Parameter(self.weight.detach()[: outputs // symmetry.orientations].clone())
        maps = torch.arange(inputs)
        if patch:
            sources = symmetry.list_orientations(maps.view(-1, patch, patch))
        else:
            sets = maps.view(-1, symmetry.orientations)
            sources = [sets.roll(step, dims=1) for step in range(symmetry.orientations)]
        taps = symmetry.list_orientations(torch.arange(kernel**2).view(kernel, kernel))
        places = [
            inputs * tap[..., None] + x.flatten() for tap, x in zip(taps, sources, strict=True)
        ]
        self._places = nn.Buffer(torch.stack(places).flatten(), persistent=False)

    def build_filters(self) -> Tensor:
        rows = self.weight.permute(0, 2, 3, 1).flatten(1)
        rows = rows.gather(1, self._places.expand(len(rows), -1))
        return rows.view(self.out_channels, *self.kernel_size, -1).permute(0, 3, 1, 2)


class SortOrientations(nn.Module):
    """Invariant pooling: averages each map, and sorts the orientations of each filter by value."""

    def __init__(self, symmetry: Symmetry) -> None:
        super().__init__()
        self.symmetry = symmetry

    def forward(self, maps: Tensor) -> Tensor:
        means = maps.permute(0, 2, 3, 1).mean(dim=(1, 2))
        in_order = means.unflatten(1, (-1, self.symmetry.orientations)).sort().values
        return in_order.flatten(1)[:, :, None, None]
