"""Decision thresholds, which trade a class's precision for its recall."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from numbers import Real

import numpy as np

from fewlabel.data.images import Label, spelling_key
from fewlabel.errors import FewlabelError, format_list

Thresholds = Mapping[Label, float]

_LEAST_DIGITS, _MOST_DIGITS = 4, 17
# How far a logit may move with the batch or the device, and a float32 probability with rounding.
_LOGIT_NOISE, _ROUNDING = 1e-4, 2 * float(np.finfo(np.float32).eps)
_UNDERFLOW = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold on a class's probability, with the recall and precision that it gives."""

    threshold: float
    recall: float
    precision: float


def index_thresholds(thresholds: Thresholds | None, classes: Sequence[Label]) -> dict[int, float]:
    """Check the thresholds, and key them by the indices of their classes."""
    places = {spelling_key(label): place for place, label in enumerate(classes)}
    found = {}
    for label, threshold in (thresholds or {}).items():
        place = places.get(spelling_key(label))
        if place is None:
            raise FewlabelError(
                f"The model has no class {label!r}. It has {format_list(classes, most=20)}."
            )
        found[place] = check_probability(f"The threshold of {label!r}", threshold)
    return found


def check_probability(name: str, value: object) -> float:
    """Return `value` as a float, if it is a number from 0 to 1."""
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise FewlabelError(f"{name} is {value!r}, but must be a number from 0 to 1.")
    return float(value)


def choose_classes(
    probabilities: np.ndarray, thresholds: Mapping[int, float], ranking: np.ndarray | None = None
) -> np.ndarray:
    """Choose each row's best class that reaches its threshold, or else that has none.

    The best has the highest `ranking`, from 0 to 1, which by default is its probability.
    """
    scores = (probabilities if ranking is None else ranking).astype(np.float64)
    for place, threshold in thresholds.items():
        scores[:, place] += np.where(probabilities[:, place] >= np.float64(threshold), 2, -2)
    return scores.argmax(axis=1)


def compute_average_precision(scores: np.ndarray, wanted: np.ndarray) -> float:
    """Average the precision at the score of each `wanted` image."""
    own = np.sort(scores[wanted])
    found, passed = (len(each) - np.searchsorted(each, own) for each in (own, np.sort(scores)))
    return float(np.mean(found / passed))


def count_contested(probabilities: np.ndarray, thresholds: Mapping[int, float]) -> int:
    """Count the rows that reach several thresholds, of which only one class can have each."""
    reached = probabilities[:, [*thresholds]] >= np.array([*thresholds.values()])
    return int((reached.sum(axis=1) > 1).sum())


def find_operating_point(scores: np.ndarray, wanted: np.ndarray, recall: float) -> OperatingPoint:
    """Find about the highest threshold that this share of the `wanted` images reach.

    It lies in a gap between scores, so that the same images pass when they are scored again.
    """
    scores = scores.astype(np.float64)
    own = np.sort(scores[wanted])[::-1]
    last = own[max(math.ceil(round(recall * len(own), 9)), 1) - 1]
    levels = np.unique(scores[scores <= last])
    noise = levels * (_LOGIT_NOISE * (1 - levels) + _ROUNDING) + _UNDERFLOW
    highs, lows = levels - noise, np.r_[-np.inf, (levels + noise)[:-1]]
    gap = np.flatnonzero(lows < highs)[-1]
    threshold = _shorten(max(float(highs[gap]), 0.0), lows[gap])
    passed = scores >= threshold
    return OperatingPoint(threshold, float(passed[wanted].mean()), float(wanted[passed].mean()))


def _shorten(number: float, bound: float) -> float:
    """Round `number` down to as few digits as keep it above `bound`, so that it is easy to type."""
    for digits in range(_LEAST_DIGITS, _MOST_DIGITS):
        short = float(Context(digits, ROUND_FLOOR).create_decimal_from_float(number))
        if short > bound:
            return short
    return number
