"""Tell which images are unfamiliar: unlike all of a model's classes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fewlabel.errors import format_count
from fewlabel.models.gaussians import ClassGaussians
from fewlabel.progress import Reporter

_FALSE_ALARMS = 0.05
_DISTANCE_WEIGHT = 0.7  # against the angle, which is the better guide to a new class
_IMAGES_AT_A_TIME, _ROWS, _EVIDENCE = 64, 32, 4.0  # for the contrast; the last in standard errors
_MANY, _LEAST_MANY = 0.2, 5  # the share and the number of unfamiliar images that earn a warning


class NoveltyDetector(nn.Module):
    """Scores images by their features in each branch. Over `threshold`, they are unfamiliar.

    `usual` and `spread` put the branches' measures on one scale. An image takes the early exit
    only if the small networks alone score it under `quick_limit`. One with under `least_contrast`
    is blank, and unfamiliar whatever its features.
    """

    def __init__(self, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.widths = list(widths)
        self.branches = nn.ModuleList(ClassGaussians(width, classes) for width in widths)
        self.usual = nn.Buffer(torch.zeros(len(widths), 2))
        self.spread = nn.Buffer(torch.ones(len(widths), 2))
        self.threshold = nn.Buffer(torch.tensor(0.0))
        self.quick_limit = nn.Buffer(torch.tensor(0.0))
        self.least_contrast = nn.Buffer(torch.tensor(0.0))

    def measure(self, features: Tensor) -> Tensor:
        """Compute each branch's measures of novelty: (n, branches, 2)."""
        blocks = zip(self.branches, features.split(self.widths, dim=1), strict=True)
        return torch.stack([branch(block) for branch, block in blocks], dim=1)

    def combine(self, measures: Tensor, branches: Sequence[bool] | None = None) -> Tensor:
        """Combine the measures of all the branches, or of the marked ones, into one score."""
        scaled = (measures - self.usual) / self.spread
        distances, angles = (scaled if branches is None else scaled[:, branches]).unbind(dim=2)
        return _DISTANCE_WEIGHT * distances.amax(dim=1).clamp(min=0) + angles.mean(dim=1)

    def forward(self, features: Tensor) -> Tensor:
        return self.combine(self.measure(features))


def measure_contrast(pixels: np.ndarray) -> Tensor:
    """Measure how much each stored image varies, apart from noise, in its most varied band.

    That is the root of the covariance of neighbouring pixels, less what chance could give.
    """
    contrasts = []
    for start in range(0, len(pixels), _IMAGES_AT_A_TIME):
        rows = pixels[start : start + _IMAGES_AT_A_TIME, :: max(1, pixels.shape[1] // _ROWS)]
        values = torch.from_numpy(np.moveaxis(rows, 3, 1).astype(np.float32, order="C")).flatten(2)
        values -= values.mean(dim=2, keepdim=True)
        covariance = (values[..., 1:] * values[..., :-1]).mean(dim=2)
        chance = _EVIDENCE * values.square().mean(dim=2) / values.shape[2] ** 0.5
        contrasts.append((covariance - chance).amax(dim=1).clamp(min=0).sqrt())
    return torch.cat(contrasts)


def warn_if_many(unfamiliar: int, images: int, reporter: Reporter) -> None:
    """Warn if far more images are unfamiliar than chance would give."""
    if unfamiliar >= max(_LEAST_MANY, _MANY * images):
        reporter.warn(
            f"{unfamiliar:,} of {format_count(images, 'image')} are unfamiliar "
            f"({unfamiliar / images:.0%}, where about {_FALSE_ALARMS:.0%} is usual), so their "
            "classes may be wrong. Has the microscope, camera or lighting changed? If so, label "
            "some of these images, and train again."
        )
