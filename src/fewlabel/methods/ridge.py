"""A ridge classifier on fixed features, with its held-out scores in closed form."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

_PENALTY = 0.3  # for features of unit length


class Ridge:
    """Fits `labels`, (n), from `features`, (n, width). Every class weighs the same.

    Rows with one number in `groups` are held out together; by default, each is alone.
    """

    def __init__(self, features: Tensor, labels: Tensor, groups: Tensor | None = None) -> None:
        deviation, self._centre = torch.std_mean(features.double(), dim=0, correction=0)
        # The floor keeps a feature that is nearly dead from being blown up.
        floor = 0.1 * deviation.mean() + 1e-12
        self._scale = 1 / ((deviation + floor) * len(deviation) ** 0.5)
        self._known = self._standardised(features)
        targets = functional.one_hot(labels).double()
        counts = targets.sum(dim=0)
        penalties = _PENALTY * (counts / counts.mean())[labels]
        self._inverse = torch.linalg.inv(self._known @ self._known.T + penalties.diag() + 1)
        self._dual = self._inverse @ (targets - 1 / len(counts))
        self._groups = torch.arange(len(labels)) if groups is None else groups

    def linear(self) -> tuple[Tensor, Tensor]:
        """The weight, (classes, width), and the bias that give the scores from raw features."""
        weight = self._dual.T @ self._known * self._scale
        return weight, self._dual.sum(dim=0) - weight @ self._centre

    def held_out_scores(self, features: Tensor) -> Tensor:
        """The scores of each row by the classifier that lacks the examples of that row's group."""
        kernel = self._standardised(features) @ self._known.T + 1
        together, residuals = self._held_out
        return kernel @ self._dual - (kernel @ self._inverse * together) @ residuals

    @cached_property
    def _held_out(self) -> tuple[Tensor, Tensor]:
        together = self._groups[:, None] == self._groups
        return together, torch.linalg.solve(self._inverse * together, self._dual)

    def _standardised(self, features: Tensor) -> Tensor:
        return (features.double() - self._centre) * self._scale
