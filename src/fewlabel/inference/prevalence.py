"""Estimate the share of each class among images, with intervals.

All `probabilities` here are (images, classes), as if the classes were equally common.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fewlabel.augment.windows import Indices
from fewlabel.inference.estimate import LEVEL

_EM_ROUNDS = 200
_DRAWS = 2000
_TINY = 1e-12
# As in Jeffreys' interval, half a mistake of each kind is assumed beside those that were seen.
_PRIOR_MISTAKES = 0.5


@dataclass(frozen=True)
class Shares:
    """The estimated `share` of each class, with an interval from `low` to `high`, or NaN."""

    share: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def from_draws(cls, share: np.ndarray, draws: np.ndarray) -> Self:
        """Take the interval from plausible shares, (draws, classes), and make it hold `share`."""
        low, high = np.quantile(draws.clip(0, 1), [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
        share = share.clip(0) / share.clip(0).sum()
        return cls(share, np.minimum(low, share), np.maximum(high, share))


def apply_shares(probabilities: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Convert the probabilities to those for classes with these shares, by Bayes' rule."""
    weighted = probabilities * shares.clip(_TINY).astype(probabilities.dtype)
    return weighted / weighted.sum(axis=1, keepdims=True)


def estimate_shares(probabilities: np.ndarray, rounds: int = _EM_ROUNDS) -> np.ndarray:
    """Estimate the shares by expectation-maximisation (Saerens et al., 2002)."""
    probabilities = probabilities.astype(np.float64)
    shares = np.full(probabilities.shape[1], 1 / probabilities.shape[1])
    for _ in range(rounds):
        shares *= 1 / (probabilities @ shares + _TINY) @ probabilities
        shares /= shares.sum()
    return shares


def correct_for_errors(
    probabilities: np.ndarray, confusion: np.ndarray | None, rng: np.random.Generator
) -> Shares:
    """Estimate the shares from the model alone. `confusion` counts its held-out predictions.

    The interval is that of Rogan and Gladen's correction, with uncertain rates of error.
    """
    share = estimate_shares(probabilities)
    if confusion is None:
        return Shares(share, *np.full((2, len(share)), np.nan))

    def draw_rate(hits: np.ndarray, total: np.ndarray | int) -> np.ndarray:
        sides = hits + _PRIOR_MISTAKES, np.maximum(total - hits, 0) + _PRIOR_MISTAKES
        return rng.beta(*sides, (_DRAWS, len(share)))

    said = np.bincount(probabilities.argmax(axis=1), minlength=len(share))
    totals = confusion.sum(axis=1)
    called, recall = draw_rate(said, len(probabilities)), draw_rate(confusion.diagonal(), totals)
    # False alarms come from each other class as often as it occurs here, so the held-out images
    # are weighted, and count as fewer.
    weights = (share.clip(_TINY) / totals.clip(1))[:, None] * (1 - np.eye(len(share)))
    weights /= (totals @ weights).clip(_TINY)
    effective = 1 / (totals @ weights**2).clip(1 / max(totals.sum(), 1))
    alarms = draw_rate(effective * (weights * confusion).sum(axis=0), effective)

    def solve(alarms: np.ndarray) -> Shares:
        useful = recall > alarms
        draws = (called - alarms) / np.where(useful, recall - alarms, 1)
        return Shares.from_draws(share, np.where(useful, draws, rng.random(draws.shape)))

    # There cannot be more false alarms than calls. Taking that for a share of 0 would leave a class
    # that is seldom called with no room above.
    possible = np.where(alarms > called, called * rng.random(called.shape), alarms)
    return replace(solve(alarms), high=solve(possible).high)


def combine_with_checked(
    rest: np.ndarray, checked: np.ndarray, truth: Indices, rng: np.random.Generator
) -> Shares:
    """Estimate the shares by prediction-powered inference (PPI++, Angelopoulos et al., 2023).

    `checked` has the probabilities of a random sample whose classes are `truth`, and `rest` those
    of the other images. The model's mean on the rest is corrected by its mean error on the sample.
    That error's interval is a Bayesian bootstrap's, since for a rare class it is far from normal.
    """
    shares = estimate_shares(np.concatenate([rest, checked]))
    rest, checked = apply_shares(rest, shares), apply_shares(checked, shares)
    actual, count = np.eye(len(shares))[truth], len(checked)
    covariance = ((actual - actual.mean(axis=0)) * checked).mean(axis=0)
    variance = checked.var(axis=0) + _TINY
    # How far the model is trusted: not at all if it is useless, or if no other image is left.
    trust = (covariance / variance).clip(0, 1) * len(rest) / (len(rest) + count)
    errors = actual - trust * checked
    predicted, spread = (trust * f(rest if len(rest) else checked, 0) for f in (np.mean, np.std))

    # The errors of a missed image, and of a false alarm.
    imagined = np.stack([np.ones_like(trust), -trust])
    weights = rng.gamma(np.r_[np.ones(count), [_PRIOR_MISTAKES] * 2], size=(_DRAWS, count + 2))
    draws = weights @ np.concatenate([errors, imagined]) / weights.sum(axis=1, keepdims=True)
    draws += rng.normal(predicted, spread / max(len(rest), 1) ** 0.5, draws.shape)
    return Shares.from_draws(predicted + errors.mean(axis=0), draws)
