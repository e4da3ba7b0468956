"""A network that locates small anomalies, and summarises them as an image's features."""

from typing import Any

import torch
from torch import Tensor, nn

from fewlabel.models.network import Network

KINDS = 4  # of defect: darker or lighter, and a spot or a line
_RANKS = (0, 3, 15, 63)  # of the locations whose scores are kept: one defect, or many
_STRONGEST = 8  # locations that each map's top-k pooling averages


class DefectDetector(nn.Module):
    """Maps images, (n, bands, height, width), to features that a few pixels can decide.

    The first `anomaly_width` features are the highest scores for each kind of defect, and the
    trunk's maps under attention to those scores. The rest are the maps' top-k and plain means.
    """

    def __init__(self, notation: str, *, bands: int, size: int) -> None:
        super().__init__()
        self.trunk = Network(notation, bands=bands, size=size)
        self.classifier = nn.Conv2d(self.trunk.width, 1 + KINDS, 1)
        self.anomaly_width = KINDS * len(_RANKS) + self.trunk.width
        self.width = self.anomaly_width + 2 * self.trunk.width

    def describe(self) -> dict[str, Any]:
        """Return the arguments that rebuild this network, apart from `bands`."""
        return self.trunk.describe()

    def find_map_layer(self) -> nn.Module:
        """Find the layer whose output shows where the evidence is."""
        return self.trunk.find_map_layer()

    def arrange_maps(self, output: Tensor) -> Tensor:
        """Arrange such a layer's output as (n, channels, height, width)."""
        return output

    def segment(self, images: Tensor) -> Tensor:
        """Compute each location's logits for no defect and for each kind: (n, 1 + kinds, h, w)."""
        return self.classifier(self.trunk.compute_last_maps(images))

    def forward(self, images: Tensor) -> Tensor:
        maps = self.trunk.compute_last_maps(images)
        logits, maps = self.classifier(maps).flatten(2).float(), maps.flatten(2).float()
        scores, locations = logits[:, 1:] - logits[:, :1], maps.shape[2]
        ranks = [min(rank, locations - 1) for rank in _RANKS]
        attention = scores.logsumexp(dim=1, keepdim=True).softmax(dim=2)
        parts = (
            scores.topk(ranks[-1] + 1).values[:, :, ranks].flatten(1),
            (maps * attention).sum(dim=2),
            maps.topk(min(_STRONGEST, locations)).values.mean(dim=2),
            maps.mean(dim=2),
        )
        return torch.cat(parts, dim=1)
