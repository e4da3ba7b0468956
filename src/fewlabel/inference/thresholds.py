"""For rare classes: trade a class's precision for its recall."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from fewlabel.data.images import Label, class_name, spelling_key
from fewlabel.errors import FewlabelError, format_list

Thresholds = Mapping[Label, float]

_DIGITS = 4


@dataclass(frozen=True)
class OperatingPoint:
    """What giving a class to all images with at least `threshold` of its probability achieves."""

    threshold: float
    recall: float
    precision: float


def by_class(thresholds: Thresholds | None, classes: Sequence[Label]) -> dict[int, float]:
    """The thresholds by the places of their classes. Raises FewlabelError for a wrong one."""
    places = {spelling_key(label): place for place, label in enumerate(classes)}
    found = {}
    for label, threshold in (thresholds or {}).items():
        place = places.get(spelling_key(class_name(str(label))))
        if place is None:
            raise FewlabelError(
                f"The model has no class {label!r}. It has {format_list(classes, most=20)}."
            )
        found[place] = probability(f"The threshold of {label!r}", threshold)
    return found


def probability(name: str, value: object) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise FewlabelError(f"{name} is {value!r}, but must be a number from 0 to 1.")
    return float(value)


def choose_classes(probabilities: np.ndarray, thresholds: Mapping[int, float]) -> np.ndarray:
    """Each row's class: the likeliest that reaches its threshold, or else that has none."""
    scores = probabilities.astype(np.float64)
    for place, threshold in thresholds.items():
        scores[:, place] += np.where(scores[:, place] >= threshold, 2, -2)
    return scores.argmax(axis=1)


def average_precision(scores: np.ndarray, wanted: np.ndarray) -> float:
    """The mean of the precision at the score of each `wanted` image."""
    own = np.sort(scores[wanted])
    found, passed = (len(each) - np.searchsorted(each, own) for each in (own, np.sort(scores)))
    return float(np.mean(found / passed))


def operating_point(scores: np.ndarray, wanted: np.ndarray, recall: float) -> OperatingPoint:
    """About the highest threshold that this share of the `wanted` images reach."""
    own = np.sort(scores[wanted])[::-1]
    last = float(own[max(math.ceil(round(recall * len(own), 9)), 1) - 1])
    # Just below that image, and short to type, so that it passes again in another batch.
    threshold = float(f"{last * (1 - 10.0 ** (1 - _DIGITS)):.{_DIGITS}g}")
    passed = scores.astype(np.float64) >= threshold
    return OperatingPoint(threshold, float(passed[wanted].mean()), float(wanted[passed].mean()))
