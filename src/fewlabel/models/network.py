"""A network built from its notation."""

from collections.abc import Iterator
from itertools import takewhile

import torch
from torch import Tensor, nn

from fewlabel.errors import FewlabelError
from fewlabel.models.backbone import Backbone
from fewlabel.models.layers import InputLayer
from fewlabel.models.notation import build_layers, split_notation
from fewlabel.models.symmetry import SortOrientations, Symmetry


class Network(nn.Module):
    """Takes images, (n, bands, height, width), to (n, `width`) values: its last maps' means.

    Example:
        >>> Network("64c5-64c5-128f", bands=3, size=32)(torch.rand(4, 3, 96, 96)).shape
        torch.Size([4, 128])
    """

    def __init__(self, notation: str, *, bands: int, size: int) -> None:
        super().__init__()
        self.notation, self.size = notation, size
        layers, self.width = build_layers(notation, bands, size)
        self.layers = nn.Sequential(*layers)
        self.to(memory_format=torch.channels_last)

    @property
    def backbone(self) -> Backbone | None:
        return self.layers[0] if isinstance(self.layers[0], Backbone) else None

    @property
    def invariance(self) -> Symmetry | None:
        """The orientations whose differences its features all but lose."""
        return self.layers[-1].symmetry if isinstance(self.layers[-1], SortOrientations) else None

    def drop_invariance(self) -> None:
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

    def last_maps(self, images: Tensor) -> Tensor:
        """What `forward` pools."""
        pooling = nn.AdaptiveMaxPool2d, SortOrientations
        layers = (layer for layer in self.layers if not isinstance(layer, pooling))
        return nn.Sequential(*layers)(images.contiguous(memory_format=torch.channels_last))

    def maps(self, images: Tensor) -> Iterator[Tensor]:
        """The response of each hidden layer, after its pooling and ReLU."""
        if self.backbone:
            raise FewlabelError("A backbone from timm has no pyramid features. Use another model.")
        maps = images.contiguous(memory_format=torch.channels_last)
        for layer in self.layers:
            maps = layer(maps)
            if isinstance(layer, nn.ReLU):
                yield maps


class BothWays(nn.Module):
    """The mean of what `network` gives for an image and for its mirror image."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return (self.network(images).float() + self.network(images.flip(3))) / 2
