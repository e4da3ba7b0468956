"""Exemplar-CNN: Dosovitskiy, Springenberg and Brox, arXiv 1312.5242."""

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.nets.network import Network
from fewlabel.views import Views, Windows, to_device


class SurrogateClasses(nn.Module):
    """Each seed patch is a class: tell from a transformed view which seed it shows."""

    def __init__(self, network: Network, views: Views, seeds: Windows, *, batch: int) -> None:
        super().__init__()
        self.network = network
        self.head = nn.Linear(network.width, len(seeds))
        self._views, self._seeds, self._batch = views, seeds, batch

    def forward(self, rng: np.random.Generator) -> Tensor:
        classes = rng.integers(len(self._seeds), size=self._batch)
        scores = self.head(self.network(self._views.draw(self._seeds[classes], rng)))
        return functional.cross_entropy(scores, to_device(classes, scores.device))
