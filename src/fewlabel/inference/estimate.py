"""How accurate a model is, from held-out predictions of its few labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fewlabel.augment.windows import Indices

_LEAST_LABELS = 5
TOO_FEW = (
    f"There are too few labels to tell the accuracy. That takes {_LEAST_LABELS} a class, in two "
    "groups or more, that no model given as --init has learned."
)

_Z = 1.645  # for 90%
# The saved model learns from more labels, and for longer, than those that were scored.
_ROOM_ABOVE = 0.45  # of the width of Wilson's interval
_STRATA, _EVIDENCE_OF_SELECTION = 3, 3.0


@dataclass(frozen=True)
class Estimate:
    """Shares from 0 to 1. `low` to `high` is a 90% interval for `accuracy`.

    It is `reweighted` if the labeled images were harder than the unlabeled ones.
    """

    accuracy: float
    low: float
    high: float
    balanced_accuracy: float
    images: int
    reweighted: bool = False

    @classmethod
    def of(cls, right: np.ndarray, labels: Indices, groups: Indices, weights: np.ndarray) -> Self:
        """From whether each held-out prediction was `right`."""
        shares = weights / weights.sum()
        accuracy = float(np.average(right, weights=weights))
        count = 1 / np.square(shares).sum()
        # The images of a group err together, and so count as fewer.
        variance = np.square(np.bincount(groups, shares * (right - accuracy))).sum()
        if 0 < accuracy < 1 and variance > 0:
            count = min(count, accuracy * (1 - accuracy) / variance)
        low, high = compute_wilson_interval(accuracy, float(count))
        recalls = [np.average(right, weights=weights * (labels == c)) for c in np.unique(labels)]
        high = min(1.0, high + _ROOM_ABOVE * (high - low))
        return cls(accuracy, low, high, float(np.mean(recalls)), len(right))

    @property
    def basis(self) -> str:
        like = "unlabeled ones, since the labeled are harder" if self.reweighted else "labeled ones"
        return f"That is from {self.images:,} held-out labels, for images like the {like}."

    def __str__(self) -> str:
        return (
            f"Estimated accuracy {self.accuracy:.1%}, with a 90% interval of {self.low:.1%} to "
            f"{self.high:.1%}; balanced accuracy {self.balanced_accuracy:.1%}. {self.basis}"
        )


def enough_to_tell(counts: np.ndarray) -> bool:
    """Whether classes with these counts of labels can tell an accuracy."""
    return bool(np.quantile(counts, 0.5, method="lower") >= _LEAST_LABELS)


def compute_wilson_interval(share: float, count: float) -> tuple[float, float]:
    centre = share + _Z**2 / (2 * count)
    reach = _Z * (share * (1 - share) / count + _Z**2 / (4 * count**2)) ** 0.5
    return max(0.0, (centre - reach) / (1 + _Z**2 / count)), (centre + reach) / (1 + _Z**2 / count)


def weights_against_selection(labeled: np.ndarray, unlabeled: np.ndarray) -> np.ndarray:
    """For labeled images with these margins, weights that make them as hard as the unlabeled.

    They are all 1, unless the labeled ones are clearly harder, as those from `suggest` are.
    """
    ranks = np.searchsorted(np.sort(unlabeled), labeled) / (len(unlabeled) + 1)
    noise = ((1 / len(labeled) + 1 / max(len(unlabeled), 1e-9)) / 12) ** 0.5
    if 0.5 - ranks.mean() < _EVIDENCE_OF_SELECTION * noise:
        return np.ones(len(labeled))
    strata = (ranks * _STRATA).astype(int)
    return 1 / np.bincount(strata)[strata]
