"""How far features lie from their nearest class, under Gaussians with one shared covariance."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.models.ridge import measure_standardisation

_MOST_AXES = 128  # of the covariance; the other directions count as equally narrow
_NOISE_FLOOR = 3.0  # times the mean variance


class ClassGaussians(nn.Module):
    """Maps features, (n, width), to two measures of novelty, (n, 2).

    The first is the logarithm of the Mahalanobis distance between unit vectors (Mahalanobis++,
    Müller and Hein, 2025), which finds images of quite another kind. The second is the cosine
    distance in that metric, seen from the centre, which finds those between the classes.
    """

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.scale, self.centre = nn.Buffer(torch.ones(width)), nn.Buffer(torch.zeros(width))
        self.axes = nn.Buffer(torch.zeros(width, min(width, _MOST_AXES)))
        self.means = nn.Buffer(torch.zeros(classes, width))

    @classmethod
    def fit(cls, features: Tensor, labels: Tensor, classes: int) -> Self:
        """Fit the means and the covariance. It draws from PyTorch's random generator."""
        fitted = cls(features.shape[1], classes)
        fitted.scale.copy_(measure_standardisation(features)[1])
        points = functional.normalize(features * fitted.scale)
        members = functional.one_hot(labels, classes).float()
        members = members[:, members.any(dim=0).bool()]
        means = members.T @ points / members.sum(dim=0)[:, None]
        residuals = points - members @ means
        rank = min(_MOST_AXES, *residuals.shape)
        _, lengths, axes = torch.svd_lowrank(residuals, rank)
        floor = _NOISE_FLOOR * residuals.square().sum() / features.shape[1] + 1e-12
        fitted.axes[:, :rank] = axes * (1 - (floor / (lengths**2 + floor)).sqrt()).sqrt()
        fitted.centre.copy_(means.mean(dim=0))
        # A class with no image repeats another, so it is never the nearest alone.
        fitted.means.copy_(fitted._whiten(means)[torch.arange(classes) % len(means)])
        return fitted

    def forward(self, features: Tensor) -> Tensor:
        points = self._whiten(functional.normalize(features * self.scale))
        distances = torch.cdist(points, self.means).amin(dim=1)
        cosines = functional.normalize(points) @ functional.normalize(self.means).T
        return torch.stack([(distances + 1e-3).log(), 1 - cosines.amax(dim=1)], dim=1)

    def _whiten(self, points: Tensor) -> Tensor:
        points = points - self.centre
        return points - points @ self.axes @ self.axes.T
