"""Supervised training on labeled images."""

import numpy as np
from torch import Tensor, nn

from fewlabel.augment import Views, Windows, to_device
from fewlabel.augment.windows import Indices


class SupervisedObjective(nn.Module):
    """Trains a classifier on augmented views of the `images` that have `labels`.

    If `balanced`, every class is drawn equally often, so that a rare one is still learned.
    `sample_weight` makes some images likelier than the others of their class.
    """

    def __init__(
        self,
        classifier: nn.Module,
        criterion: nn.Module,
        views: Views,
        images: Indices,
        labels: Indices,
        *,
        batch: int,
        balanced: bool = False,
        sample_weight: np.ndarray | None = None,
    ) -> None:
        super().__init__()
        self.classifier, self.criterion = classifier, criterion
        self._views, self._images, self._labels, self._batch = views, images, labels, batch
        weights = np.ones(len(labels)) if sample_weight is None else sample_weight
        weights = weights / np.bincount(labels, weights)[labels] if balanced else weights
        self._cumulative = np.cumsum(weights) / weights.sum()

    def forward(self, rng: np.random.Generator) -> Tensor:
        rows = np.searchsorted(self._cumulative[:-1], rng.random(self._batch))
        scores = self.classifier(self._views.draw(Windows.whole(self._images[rows]), rng))
        return self.criterion(scores, to_device(self._labels[rows], scores.device))
