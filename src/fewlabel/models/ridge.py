"""A linear probe: a ridge classifier on fixed features, with cross-validation in closed form."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewlabel.augment.windows import Indices

PENALTY = 0.3


def measure_standardisation(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centre and scale that give features equal variance, and rows about unit length."""
    deviation, centre = torch.std_mean(features, dim=0, correction=0)
    # The floor keeps a feature that is nearly dead from being blown up.
    floor = 0.1 * deviation.mean() + 1e-12
    return centre, 1 / ((deviation + floor) * len(deviation) ** 0.5)


class Ridge:
    """Fits `labels`, (n), from `features`, (n, width). Every class weighs the same.

    Rows with one number in `groups` are held out together; by default, each is alone.
    `penalty` is for rows of about unit length, which `standardise` makes them, and
    `sample_weight` counts within each class.
    """

    def __init__(
        self,
        features: Tensor,
        labels: Indices,
        classes: int,
        groups: Indices | None = None,
        *,
        penalty: float = PENALTY,
        sample_weight: np.ndarray | None = None,
        standardise: bool = True,
    ) -> None:
        self._centre, self._scale = measure_standardisation(features.double())
        if not standardise:
            self._scale = torch.ones_like(self._scale)
        self._known = known = self._standardise(features)
        self._groups = torch.arange(len(labels)) if groups is None else torch.from_numpy(groups)
        targets = functional.one_hot(torch.from_numpy(labels), classes).double()
        weights = np.ones(len(labels)) if sample_weight is None else sample_weight
        weights = weights / np.bincount(labels, weights)[labels] * len(labels) / classes
        self._penalties = torch.from_numpy(penalty / weights)
        self._targets = targets - 1 / classes
        # The dual and the primal system give the same weights, so the smaller is solved.
        if len(known) < known.shape[1]:
            self._factor = torch.linalg.cholesky(known @ known.T + self._penalties.diag())
            self._weights = known.T @ self._targets.cholesky_solve(self._factor)
        else:
            weighted = known.T / self._penalties
            self._factor = torch.linalg.cholesky(weighted @ known + torch.eye(known.shape[1]))
            self._weights = (weighted @ self._targets).cholesky_solve(self._factor)

    def to_linear(self) -> tuple[Tensor, Tensor]:
        """Return the weight, (classes, width), and the bias that score unstandardised features."""
        weight = self._weights[:-1].T * self._scale
        return weight, self._weights[-1] - weight @ self._centre

    def score(self, features: Tensor) -> Tensor:
        """Score each row for each class."""
        return self._standardise(features) @ self._weights

    def score_held_out(self, features: Tensor) -> Tensor:
        """Score row i of `features` by the classifier that lacks the group of training row i."""
        asked = self._standardise(features)
        scores = asked @ self._weights
        for rows, residuals in self._held_out_residuals:
            scores[rows] -= asked[rows] @ self._influence[rows].mT @ residuals
        return scores

    @cached_property
    def _influence(self) -> Tensor:
        """The matrix whose row i takes target i to its part of the weights."""
        if len(self._known) < self._known.shape[1]:
            return self._known.cholesky_solve(self._factor)
        return (self._known.T / self._penalties).cholesky_solve(self._factor).T

    @cached_property
    def _held_out_residuals(self) -> list[tuple[Tensor, Tensor]]:
        """For the groups of each size: their rows, (groups, size), and held-out residuals."""
        order = self._groups.argsort(stable=True)
        sizes = self._groups.bincount()[self._groups[order]]
        residuals, found = self._targets - self._known @ self._weights, []
        for size in sizes.unique().tolist():
            rows = order[sizes == size].view(-1, size)
            kept = torch.eye(size) - self._known[rows] @ self._influence[rows].mT
            found.append((rows, torch.linalg.solve(kept, residuals[rows])))
        return found

    def _standardise(self, features: Tensor) -> Tensor:
        """Standardise the features, and append a column of ones for the bias."""
        return functional.pad((features.double() - self._centre) * self._scale, (0, 1), value=1)
