"""The classifiers that are scored on held-out labels, and their blend.

The blend estimates the accuracy, gives pseudo-labels to unlabeled images, and sets the confidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fewlabel.augment.windows import Indices
from fewlabel.fit.calibration import TYPICAL_SCALE, blend, correct_prior, margins, surest
from fewlabel.fit.labels import Labels
from fewlabel.inference.estimate import Estimate, enough_to_tell, weights_against_selection
from fewlabel.models.neighbours import smooth_over_neighbours

_TRUSTED = 0.7  # of the pool
_MISTAKES_UNLEARNED = 0.1  # a model makes about this share fewer than its teacher


@dataclass(frozen=True)
class Opinion:
    """A classifier's scores for the labeled images, each held out or else NaN, and for the pool."""

    held_out: Tensor
    pool: Tensor

    def right(self, labels: Labels) -> int:
        return int((self.held_out.argmax(dim=1).numpy() == labels.indices).sum())


def on_frozen(features: Tensor, labels: Labels) -> list[Opinion]:
    """From `features` that no label has shaped: those of the labeled images, then of the pool."""
    count, opinions = len(labels.images), []
    for version in [
        features,
        *([smooth_over_neighbours(features)] if len(features) > count else []),
    ]:
        ridge = labels.ridge(version[:count])
        scores = ridge.held_out_scores(version[:count]), ridge.scores(version[count:])
        opinions.append(Opinion(*scores))
    return opinions


def on_tuned(trials: Sequence[tuple[np.ndarray, Tensor]], labels: Labels) -> Opinion:
    """From each trial's held-out rows, and its features after training without them."""
    count, pools = len(labels.images), []
    held_out = torch.full((count, len(labels.classes)), torch.nan, dtype=torch.float64)
    for rows, features in trials:
        ridge = labels[~rows].ridge(features[:count][~rows])
        held_out[rows] = ridge.scores(features[:count][rows])
        pools.append(ridge.scores(features[count:]))
    return Opinion(held_out, torch.stack(pools).mean(dim=0))


@dataclass(frozen=True)
class Teacher:
    """`held_out` has logits for the `labels` that it can be scored on, and `pool` for the pool.

    `scale` is what takes one opinion's scores to such logits.
    """

    labels: Labels
    held_out: Tensor
    pool: Tensor
    scale: float

    @classmethod
    def of(cls, opinions: Sequence[Opinion], labels: Labels, learned: Indices) -> Self:
        """The network began with the labels of the images in `learned`, so those cannot tell."""
        held_out = torch.stack([opinion.held_out for opinion in opinions], dim=2)
        scored = held_out.isfinite().all(dim=(1, 2)).numpy()
        rows = np.flatnonzero(scored & labels.can_be_held_out & ~np.isin(labels.images, learned))
        weights = torch.full((len(opinions),), TYPICAL_SCALE / len(opinions), dtype=torch.float64)
        if len(rows):
            weights = blend(held_out[rows], labels.indices[rows])
        pool = torch.stack([opinion.pool for opinion in opinions], dim=2) @ weights
        return cls(labels[rows], held_out[rows] @ weights, pool, float(weights.sum()))

    def pseudo_labels(self) -> tuple[Indices, Indices]:
        """The places in the pool of the images that it is surest of, and their classes."""
        # Or most images that are taken for a rare class would be mistakes from the common ones.
        logits = correct_prior(self.pool)
        rows = surest(logits, _TRUSTED)
        return rows, logits.argmax(dim=1).numpy()[rows]

    def confidence(self) -> float:
        """How sure of the pool, on average, a model that it has taught should be.

        Its own probabilities are steady but run low, and its held-out accuracy is fair but noisy.
        """
        probabilities = self.pool.softmax(dim=1)
        own = float(probabilities.amax(dim=1).mean())
        estimate = self.estimate(probabilities.sum(dim=0).numpy())
        accuracy = (own + estimate.accuracy) / 2 if estimate else own
        return accuracy + _MISTAKES_UNLEARNED * min(accuracy, 1 - accuracy)

    def estimate(self, counts: np.ndarray) -> Estimate | None:
        """For classes with these `counts` of labels in all. None if too few were held out."""
        labels, own = self.labels, self.labels.counts
        if not enough_to_tell(own):
            return None
        right = self.held_out.argmax(dim=1).numpy() == labels.indices
        hard = weights_against_selection(*(margins(x).numpy() for x in (self.held_out, self.pool)))
        weights = hard * counts[labels.indices] / own[labels.indices]
        estimate = Estimate.of(right, labels.indices, labels.groups, weights)
        return replace(estimate, reweighted=bool(np.ptp(hard)))
