"""A ridge classifier on fixed features, with its held-out scores in closed form."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from fewlabel.augment.windows import Indices

_PENALTY = 0.3  # for features of unit length


def standardisation(features: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and the scale that make features equally strong, and rows of about unit length."""
    deviation, centre = torch.std_mean(features, dim=0, correction=0)
    # The floor keeps a feature that is nearly dead from being blown up.
    floor = 0.1 * deviation.mean() + 1e-12
    return centre, 1 / ((deviation + floor) * len(deviation) ** 0.5)


class Ridge:
    """Fits `labels`, (n), from `features`, (n, width). Every class weighs the same.

    Rows with one number in `groups` are held out together; by default, each is alone.
    """

    def __init__(
        self, features: Tensor, labels: Indices, classes: int, groups: Indices | None = None
    ) -> None:
        self._centre, self._scale = standardisation(features.double())
        self._known = self._standardised(features)
        self._groups = torch.arange(len(labels)) if groups is None else torch.from_numpy(groups)
        targets = functional.one_hot(torch.from_numpy(labels), classes).double()
        counts = targets.sum(dim=0)
        penalties = _PENALTY * (counts / counts.mean())[labels]
        self._targets = targets - 1 / classes
        # Row i of the influence takes target i to the weights. The smaller system gives it.
        known = self._known
        if len(known) < known.shape[1]:
            self._influence = torch.linalg.solve(known @ known.T + penalties.diag(), known)
        else:
            weighted = known / penalties[:, None]
            gram = known.T @ weighted + torch.eye(known.shape[1])
            self._influence = torch.linalg.solve(gram, weighted.T).T
        self._weights = self._influence.T @ self._targets

    def linear(self) -> tuple[Tensor, Tensor]:
        """The weight, (classes, width), and the bias that give the scores from raw features."""
        weight = self._weights[:-1].T * self._scale
        return weight, self._weights[-1] - weight @ self._centre

    def scores(self, features: Tensor) -> Tensor:
        return self._standardised(features) @ self._weights

    def held_out_scores(self, features: Tensor) -> Tensor:
        """The scores of each row by the classifier that lacks the examples of that row's group."""
        asked = self._standardised(features)
        scores = asked @ self._weights
        for rows, residuals in self._held_out:
            scores[rows] -= asked[rows] @ self._influence[rows].mT @ residuals
        return scores

    @cached_property
    def _held_out(self) -> list[tuple[Tensor, Tensor]]:
        """For the groups of each size: their rows, (groups, size), and held-out residuals."""
        order = self._groups.argsort(stable=True)
        sizes = self._groups.bincount()[self._groups[order]]
        residuals, found = self._targets - self._known @ self._weights, []
        for size in sizes.unique().tolist():
            rows = order[sizes == size].view(-1, size)
            kept = torch.eye(size) - self._known[rows] @ self._influence[rows].mT
            found.append((rows, torch.linalg.solve(kept, residuals[rows])))
        return found

    def _standardised(self, features: Tensor) -> Tensor:
        """With a last column of ones, for the bias."""
        return functional.pad((features.double() - self._centre) * self._scale, (0, 1), value=1)
