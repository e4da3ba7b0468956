"""Reduce embeddings to short vectors, on which a linear model is quick and accurate."""

import torch
from torch import Tensor
from torch.nn import functional

from fewlabel.models.ridge import measure_standardisation

WIDTH = 256
_NOISE_FLOOR = 10.0  # weaker components than this many times the mean are not amplified in full
_NEIGHBOURS, _FROM_NEIGHBOURS, _ROUNDS = 8, 0.5, 4


class Projection:
    """Whitens features by the principal components of a `sample`, and moves them to its clusters.

    Each vector is averaged with its nearest neighbours in the sample, which spreads labels through
    clusters. So the cost grows only linearly with the number of images.
    """

    def __init__(self, sample: Tensor) -> None:
        self._centre, self._scale = measure_standardisation(sample)
        rows = (sample - self._centre) * self._scale
        # By the rows' own products, which is exact, and needs no random generator.
        variances, vectors = torch.linalg.eigh(rows @ rows.T)
        variances, vectors = variances[-WIDTH:].clamp(min=1e-6), vectors[:, -WIDTH:]
        floor = _NOISE_FLOOR * rows.square().sum() / rows.shape[1]
        axes = rows.T @ vectors / (variances * (variances + floor)).sqrt()
        self._axes = functional.pad(axes, (0, WIDTH - axes.shape[1]))
        self._anchors = self._smoothed = functional.normalize(rows @ self._axes)
        for _ in range(_ROUNDS):
            self._smoothed = self._average(self._anchors)

    def __call__(self, features: Tensor) -> Tensor:
        """Map features, (n, width), to unit vectors, (n, WIDTH)."""
        rows = (features - self._centre) * self._scale
        return functional.normalize(self._average(functional.normalize(rows @ self._axes)))

    def _average(self, points: Tensor) -> Tensor:
        nearest = (points @ self._anchors.T).topk(min(_NEIGHBOURS, len(self._anchors))).indices
        return points.lerp(self._smoothed[nearest].mean(dim=1), _FROM_NEIGHBOURS)
