"""Reduce embeddings to short vectors, for quick and accurate linear models and searches."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn import functional

from fewlabel.models.ridge import measure_standardisation

WIDTH, SAMPLE = 256, 2048  # the length of a vector, and how many images are enough to fit on
_NOISE_FLOOR = 10.0  # weaker components than this many times the mean are not amplified in full
_NEIGHBOURS, _FROM_NEIGHBOURS, _ROUNDS = 8, 0.5, 4


@dataclass(frozen=True)
class Projection:
    """Whitens features along the principal `axes` of a sample, and moves them to its clusters.

    Each vector is averaged with its nearest neighbours among the sample's, the `anchors`, which
    spreads labels through clusters. So the cost grows only linearly with the number of images.
    """

    PARTS: ClassVar = "centre", "axes", "anchors", "smoothed"
    centre: Tensor
    axes: Tensor
    anchors: Tensor
    smoothed: Tensor

    @classmethod
    def fit(cls, sample: Tensor) -> Self:
        """Fit it to features, (n, width)."""
        centre, scale = measure_standardisation(sample)
        rows = (sample - centre) * scale
        # By the rows' own products, which is exact, and needs no random generator.
        variances, vectors = torch.linalg.eigh(rows @ rows.T)
        variances, vectors = variances[-WIDTH:].clamp(min=1e-6), vectors[:, -WIDTH:]
        floor = _NOISE_FLOOR * rows.square().sum() / rows.shape[1]
        axes = rows.T @ vectors / (variances * (variances + floor)).sqrt()
        axes = functional.pad(axes, (0, WIDTH - axes.shape[1]))
        anchors = functional.normalize(rows @ axes)
        fitted = cls(centre, scale[:, None] * axes, anchors, anchors)
        for _ in range(_ROUNDS):
            fitted = replace(fitted, smoothed=fitted._average(anchors))
        return fitted

    def __call__(self, features: Tensor) -> Tensor:
        """Map features, (n, width), to unit vectors, (n, WIDTH)."""
        points = functional.normalize((features - self.centre) @ self.axes)
        return functional.normalize(self._average(points))

    def _average(self, points: Tensor) -> Tensor:
        nearest = (points @ self.anchors.T).topk(min(_NEIGHBOURS, len(self.anchors))).indices
        return points.lerp(self.smoothed[nearest].mean(dim=1), _FROM_NEIGHBOURS)
