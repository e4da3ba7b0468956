"""Estimate a model's accuracy from held-out predictions of its few labels."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from fewlabel.augment.windows import Indices

_LEAST_LABELS = 5
TOO_FEW = (
    f"No accuracy estimate: there are too few labels to tell. To get one, give {_LEAST_LABELS} "
    "labels a class, from at least two groups, that were not confirmed in bulk, and that the model "
    "of --init was not trained on."
)

LEVEL = 0.95  # of every interval
_Z = NormalDist().inv_cdf((1 + LEVEL) / 2)
_STRATA, _EVIDENCE_OF_SELECTION = 3, 3.0


@dataclass(frozen=True)
class Estimate:
    """An estimate of the accuracy, from 0 to 1, with an interval from `low` to `high`.

    It is `balanced`, the mean of the classes' recalls, and its interval's `level` is 95%. Only
    models of formats 1 to 3 have the defaults below. It is `reweighted` if the labeled images were
    harder than the unlabeled ones.
    """

    accuracy: float
    low: float
    high: float
    balanced_accuracy: float
    images: int
    reweighted: bool = False
    balanced: bool = False
    level: float = 0.9

    @classmethod
    def from_predictions(
        cls, right: np.ndarray, labels: Indices, groups: Indices, weights: np.ndarray
    ) -> Self:
        """Estimate the balanced accuracy from whether each held-out prediction was `right`.

        `weights` count within each class.
        """
        shares = balance_weights(weights, labels)
        accuracy = float(np.average(right, weights=shares))
        count = 1 / np.square(shares).sum()
        # The images of a group err together, and so count as fewer.
        variance = np.square(np.bincount(groups, shares * (right - accuracy))).sum()
        if 0 < accuracy < 1 and variance > 0:
            count = min(count, accuracy * (1 - accuracy) / variance)
        low, high = compute_wilson_interval(accuracy, float(count))
        return cls(accuracy, low, high, accuracy, len(right), bool(np.ptp(weights)), True, LEVEL)

    @property
    def basis(self) -> str:
        like = "unlabeled ones, since the labeled are harder" if self.reweighted else "labeled ones"
        return f"That is from {self.images:,} held-out labels, for images like the {like}."

    def __str__(self) -> str:
        return (
            f"Estimated {'balanced ' * self.balanced}accuracy {self.accuracy:.1%}, with a "
            f"{self.level:.0%} interval of {self.low:.1%} to {self.high:.1%}. {self.basis}"
        )


def balance_weights(weights: np.ndarray, labels: Indices) -> np.ndarray:
    """Scale the weights so that each class has an equal share of a total of 1."""
    return weights / np.bincount(labels, weights)[labels] / len(np.unique(labels))


def has_enough_labels(counts: np.ndarray) -> bool:
    """Check that at least half of the classes have enough labels for an estimate."""
    return bool(np.quantile(counts, 0.5, method="lower") >= _LEAST_LABELS)


def compute_wilson_interval(share: float, count: float) -> tuple[float, float]:
    """Compute Wilson's interval for a share that was measured on `count` cases."""
    centre = share + _Z**2 / (2 * count)
    reach = _Z * (share * (1 - share) / count + _Z**2 / (4 * count**2)) ** 0.5
    low, high = ((centre + side * reach) / (1 + _Z**2 / count) for side in (-1, 1))
    return max(0.0, min(low, share)), min(1.0, max(high, share))


def weigh_against_selection(labeled: np.ndarray, unlabeled: np.ndarray) -> np.ndarray:
    """Weigh labeled images with these margins, so that they are as hard as the unlabeled.

    They are all 1, unless the labeled ones are clearly harder, as those from `suggest` are.
    """
    ranks = np.searchsorted(np.sort(unlabeled), labeled) / (len(unlabeled) + 1)
    noise = ((1 / len(labeled) + 1 / max(len(unlabeled), 1e-9)) / 12) ** 0.5
    if 0.5 - ranks.mean() < _EVIDENCE_OF_SELECTION * noise:
        return np.ones(len(labeled))
    strata = (ranks * _STRATA).astype(int)
    return 1 / np.bincount(strata)[strata]
