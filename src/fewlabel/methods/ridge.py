"""A ridge classifier on fixed features, with its leave-one-out scores in closed form."""

import torch
from torch import Tensor
from torch.nn import functional

_PENALTY = 0.3  # for features of unit length


class Ridge:
    """Fits `labels`, (n), from `features`, (n, width). Every class weighs the same.

    The features are standardised by those of `population`, which may hold unlabeled images too.
    """

    def __init__(self, features: Tensor, labels: Tensor, population: Tensor) -> None:
        deviation, self._centre = torch.std_mean(population.double(), dim=0, correction=0)
        # The floor keeps a feature that is nearly dead from being blown up.
        floor = 0.1 * deviation.mean() + 1e-12
        self._scale = 1 / ((deviation + floor) * len(deviation) ** 0.5)
        self._known = self._standardised(features)
        targets = functional.one_hot(labels).double()
        counts = targets.sum(dim=0)
        penalties = _PENALTY * (counts / counts.mean())[labels]
        self._inverse = torch.linalg.inv(self._known @ self._known.T + penalties.diag() + 1)
        self._dual = self._inverse @ (targets - 1 / len(counts))

    def linear(self) -> tuple[Tensor, Tensor]:
        """The weight, (classes, width), and the bias that give the scores from raw features."""
        weight = self._dual.T @ self._known * self._scale
        return weight, self._dual.sum(dim=0) - weight @ self._centre

    def held_out_scores(self, features: Tensor) -> Tensor:
        """The scores of each row by the classifier that lacks that row's training example."""
        kernel = self._standardised(features) @ self._known.T + 1
        influence = (kernel * self._inverse).sum(dim=1) / self._inverse.diagonal()
        return kernel @ self._dual - influence[:, None] * self._dual

    def _standardised(self, features: Tensor) -> Tensor:
        return (features.double() - self._centre) * self._scale
