"""A network built from its notation."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn

from fewlabel.models.layers import InputLayer
from fewlabel.models.notation import build_layers, split_notation
from fewlabel.models.symmetry import SortOrientations, Symmetry

_LEAST_MAP_SIDE = 2


class Network(nn.Module):
    """A convolutional network in the notation of docs/networks.md.

    It maps images, (n, bands, height, width), to the means of its last maps, (n, `width`).

    Example:
        >>> Network("64c5-64c5-128f", bands=3, size=32)(torch.rand(4, 3, 96, 96)).shape
        torch.Size([4, 128])
    """

    def __init__(self, notation: str, *, bands: int, size: int) -> None:
        super().__init__()
        self.notation, self.size, self._bands = notation, size, bands
        layers, self.width = build_layers(notation, bands, size)
        self.layers = nn.Sequential(*layers)
        self.to(memory_format=torch.channels_last)

    def describe(self) -> dict[str, Any]:
        """Return the arguments that rebuild this network, apart from `bands`."""
        return {"notation": self.notation, "size": self.size}

    @property
    def invariance(self) -> Symmetry | None:
        """The symmetry under which its features are nearly invariant, if any."""
        return self.layers[-1].symmetry if isinstance(self.layers[-1], SortOrientations) else None

    def drop_invariance(self) -> None:
        """Remove a closing Sort layer, so that the features tell orientations apart."""
        if self.invariance:
            self.notation, self.layers = (
                "-".join(split_notation(self.notation)[:-1]),
                self.layers[:-1],
            )

    @torch.no_grad()
    def measure_inputs(self, images: Tensor) -> None:
        """Fit Mean, Std and White, which come before any trained layer, to a sample of images."""
        images = torch.cat(self.invariance.list_orientations(images)) if self.invariance else images
        for layer in takewhile(lambda layer: not list(layer.parameters()), self.layers):
            if isinstance(layer, InputLayer):
                layer.measure(images)
            images = layer(images)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.layers(images.contiguous(memory_format=torch.channels_last))
        # Pooled with the channels last, so that the gradient comes back in that layout too.
        return maps.permute(0, 2, 3, 1).mean(dim=(1, 2))

    def compute_last_maps(self, images: Tensor) -> Tensor:
        """Compute the last feature maps, before any global pooling."""
        pooling = nn.AdaptiveMaxPool2d, SortOrientations
        layers = (layer for layer in self.layers if not isinstance(layer, pooling))
        return nn.Sequential(*layers)(images.contiguous(memory_format=torch.channels_last))

    def find_map_layer(self) -> nn.Module:
        """Find the layer whose output shows where the evidence is: the last with a wide map."""
        maps = torch.zeros(
            1, self._bands, self.size, self.size, device=next(self.parameters()).device
        )
        found = self.layers[0]
        with torch.no_grad():
            for layer in self.layers:
                maps = layer(maps)
                if isinstance(layer, nn.ReLU) and maps.shape[2] >= _LEAST_MAP_SIDE:
                    found = layer
        return found

    def arrange_maps(self, output: Tensor) -> Tensor:
        """Arrange such a layer's output as (n, channels, height, width)."""
        return output

    def compute_maps(self, images: Tensor) -> Iterator[Tensor]:
        """Yield the response of each hidden layer, after its pooling and ReLU."""
        maps = images.contiguous(memory_format=torch.channels_last)
        for layer in self.layers:
            maps = layer(maps)
            if isinstance(layer, nn.ReLU):
                yield maps
