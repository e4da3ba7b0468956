"""The classifiers that are scored on held-out labels, and their blend.

The blend estimates the accuracy, gives pseudo-labels to unlabeled images, and sets the confidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fewlabel.estimate import Estimate, weights_against_selection
from fewlabel.methods.calibration import TYPICAL_SCALE, blend, margins
from fewlabel.methods.neighbours import smoothed
from fewlabel.recipe.intake import Labels

LEAST_POOL = 50


@dataclass(frozen=True)
class Opinion:
    """A classifier's scores for the labeled images, each held out or else NaN, and for the pool."""

    held_out: Tensor
    pool: Tensor


def on_frozen(features: Tensor, labels: Labels) -> list[Opinion]:
    """From `features` that no label has shaped: those of the labeled images, then of the pool."""
    count, opinions = len(labels.images), []
    for version in [features, *([smoothed(features)] if len(features) > count else [])]:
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
    """`held_out` has logits for the `labels` that every opinion held out, and `pool` for the pool.

    `scale` is what takes one opinion's scores to such logits.
    """

    labels: Labels
    held_out: Tensor
    pool: Tensor
    scale: float

    @classmethod
    def of(cls, opinions: Sequence[Opinion], labels: Labels) -> Self:
        held_out = torch.stack([opinion.held_out for opinion in opinions], dim=2)
        scored = held_out.isfinite().all(dim=(1, 2)).numpy()
        # A class with all its labels in one group is unknown to whoever holds that group out.
        pairs = np.unique(np.stack([labels.indices, labels.groups]), axis=1)
        telling = scored & (np.bincount(pairs[0]) > 1)[labels.indices]
        weights = torch.full((len(opinions),), TYPICAL_SCALE / len(opinions), dtype=torch.float64)
        if telling.any():
            weights = blend(held_out[telling], labels.indices[telling])
        pool = torch.stack([opinion.pool for opinion in opinions], dim=2) @ weights
        return cls(labels[scored], held_out[scored] @ weights, pool, float(weights.sum()))

    def estimate(self) -> Estimate:
        right = self.held_out.argmax(dim=1).numpy() == self.labels.indices
        weights = weights_against_selection(
            *(margins(x).numpy() for x in (self.held_out, self.pool))
        )
        return Estimate.of(right, self.labels.indices, self.labels.groups, weights)
