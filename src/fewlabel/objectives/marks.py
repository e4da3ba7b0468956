"""Pretraining for small defects: add synthetic ones to the images, and learn to locate them.

From whole-image labels alone, a network rarely finds a mark that covers a thousandth of the image.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.augment import Views, Windows, to_device
from fewlabel.augment.transformations import map_log_uniform
from fewlabel.models.network import Network

_HALF_WIDTHS, _HALF_LENGTHS = (0.5, 3.0), (2.0, 60.0)  # in pixels: from spots to scratches
_CONTRASTS = (2.0, 12.0)  # times the mean difference between neighbouring pixels
_MIN_TEXTURE = 0.004


class SyntheticDefectObjective(nn.Module):
    """Adds a faint spot or scratch to each view, and trains a per-location detector for it."""

    def __init__(self, network: Network, views: Views, *, batch: int) -> None:
        super().__init__()
        self.network, self.head = network, nn.Conv2d(network.width, 1, 1)
        self._views, self._batch = views, batch
        self._texture = max(float(views.sample().diff(dim=3).abs().mean()), _MIN_TEXTURE)

    def forward(self, rng: np.random.Generator) -> Tensor:
        images = rng.integers(len(self._views.pixels), size=self._batch)
        views = self._views.draw(Windows.whole(images), rng)
        marks = _draw_defects(len(views), self._views.size, rng, views.device)
        contrasts = map_log_uniform(_CONTRASTS, rng.random(len(views))) * rng.choice(
            [-1, 1], len(views)
        )
        views += marks * to_device(self._texture * contrasts, views.device)[:, None, None, None]
        found = self.head(self.network.last_maps(views)).float()
        marked = functional.adaptive_max_pool2d(marks, found.shape[2:]) > 0.5
        return functional.binary_cross_entropy_with_logits(found, marked.float())


def _draw_defects(count: int, side: int, rng: np.random.Generator, device: torch.device) -> Tensor:
    """Draw elongated Gaussians, (count, 1, side, side), most of them thin and long."""
    uniform = rng.random((5, count, 1, 1, 1))
    sizes = (
        map_log_uniform(_HALF_WIDTHS, uniform[0] ** 2),
        map_log_uniform(_HALF_LENGTHS, uniform[1] ** 0.5),
    )
    numbers = np.stack([*sizes, np.pi * uniform[2], *side * (0.1 + 0.8 * uniform[3:])])
    width, length, angle, centre_x, centre_y = to_device(numbers, device)
    steps = torch.arange(side, device=device)
    x, y = steps - centre_x, steps[:, None] - centre_y
    along, across = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    return (-((across / width).square() + (along / length).square()).clamp(max=30)).exp()
