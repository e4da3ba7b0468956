"""Self-supervised training for small defects: paste synthetic ones, and learn to locate them.

This is the idea of CutPaste (arXiv 2104.04015) and DRAEM (arXiv 2108.07610). From whole-image
labels alone, a network rarely finds a mark that covers a thousandth of the image.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.augment import Views, scale_pixels
from fewlabel.models.defect_detector import DefectDetector

_HALF_WIDTHS = (0.7, 6.0)  # in pixels
_ELONGATIONS, _SHARE_ELONGATED, _LINE = (1.0, 20.0), 0.6, 3.0  # a line is this times its width
_EDGE_BLURS = (0.7, 2.0)  # in pixels
_WARP_CELL = 6  # pixels between the random displacements that make an outline irregular
_OPACITIES = (0.06, 2.0)  # clipped at 1, so that a fifth of the stains are opaque
_SHARE_PASTED = 0.35  # show a piece of another image, and not a stain
_LEAST_CONTRAST = 0.02  # of the images' range; a fainter change is not marked


class SyntheticDefectObjective(nn.Module):
    """Adds one defect to each crop of `views.size` pixels, and trains `detector` to segment it."""

    def __init__(self, detector: DefectDetector, views: Views, *, batch: int) -> None:
        super().__init__()
        self.detector, self._views, self._batch = detector, views, batch
        self._low, self._high = (float(end) for end in views.sample().aminmax())

    def forward(self, rng: np.random.Generator) -> Tensor:
        crops = self._crop(rng)
        with torch.autocast(crops.device.type, enabled=False):
            images, visible, kinds = add_defects(crops, self._low, self._high)
        logits = self.detector.segment(images).float()
        area = functional.adaptive_avg_pool2d(visible, (logits.shape[2], logits.shape[3]))[:, 0]
        marked = area * (images.shape[2] / logits.shape[2]) ** 2 >= 2  # pixels in each location
        return functional.cross_entropy(logits, marked * kinds[:, None, None])

    def _crop(self, rng: np.random.Generator) -> Tensor:
        """Cut crops at the images' own scale, since resampling would blur their grain."""
        pixels, side = self._views.pixels, self._views.size
        room = pixels.shape[1] - side
        # Clipped, so that the images' edges are seen as often as their middles.
        corners = rng.integers(-side // 4, room + side // 4 + 1, (self._batch, 2)).clip(0, room)
        rows = rng.integers(len(pixels), size=self._batch)
        crops = [
            pixels[row, top : top + side, left : left + side].float()
            for row, (top, left) in zip(rows.tolist(), corners.tolist(), strict=True)
        ]
        flipped = [axis for axis in (1, 2) if rng.random() < 0.5]
        return scale_pixels(torch.stack(crops).flip(flipped), self._views.preprocessing)


def add_defects(images: Tensor, low: float, high: float) -> tuple[Tensor, Tensor, Tensor]:
    """Add a spot or a line to each of `images`, whose values lie between `low` and `high`.

    Returns the changed images, a mask of the pixels that visibly changed, (n, 1, side, side),
    and each defect's kind, from 1 to 4.
    """
    gradient = functional.pad(images.diff(dim=2).abs(), (0, 0, 0, 1))
    gradient = (gradient + functional.pad(images.diff(dim=3).abs(), (0, 1))).mean(1, keepdim=True)
    masks, is_line = _draw_shapes(gradient)

    # A stain moves towards black or white, whichever shows, or towards a random colour.
    level = (images * masks).mean(1, True).sum((2, 3), True) / (masks.sum((2, 3), True) + 1e-6)
    level = (level - low) / (high - low + 1e-12)
    lighter = ((_draw_uniform(images) < 0.5) & (level < 0.9)) | (level < 0.1)
    tint = torch.rand_like(images[:, :, :1, :1])
    tint = (tint - tint.amin(dim=1, keepdim=True)) * (_draw_uniform(images) < 0.5)
    colour = low + (high - low) * torch.where(lighter, 1 - tint, tint)
    stained = images.lerp(colour, _draw_log_uniform(_OPACITIES, images).clamp(max=1))
    filling = torch.where(_draw_uniform(images) < _SHARE_PASTED, images.roll(1, 0).mT, stained)

    change = masks * (filling - images)
    threshold = gradient.mean().clamp(min=_LEAST_CONTRAST * (high - low))
    visible = change.abs().amax(dim=1, keepdim=True) > threshold
    kinds = 1 + (change.sum(dim=(1, 2, 3)) > 0).long() + 2 * is_line.flatten().long()
    return images + change, visible.float(), kinds


def _draw_shapes(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Draw a warped ellipse for each image, most often on an edge, and say which are lines."""
    count, side = len(gradient), gradient.shape[2]
    weights = gradient.flatten(1) + 0.7 * gradient.mean(dim=(1, 2, 3))[:, None] + 1e-6
    centres = torch.searchsorted(
        weights.cumsum(dim=1), weights.sum(dim=1, keepdim=True) * _draw_uniform(gradient)[..., 0, 0]
    )[..., None, None]
    width = _draw_log_uniform(_HALF_WIDTHS, gradient)
    elongated = _draw_uniform(gradient) < _SHARE_ELONGATED
    elongation = _draw_log_uniform(_ELONGATIONS, gradient).where(elongated, 1)
    cells = max(side // _WARP_CELL, 2)
    warp = torch.randn(count, 2, cells, cells, device=gradient.device)
    warp = functional.interpolate(warp, side, mode="bilinear")
    warp = warp * (1.5 + width / 2) * _draw_uniform(gradient)
    steps, angle = torch.arange(side, device=gradient.device), math.pi * _draw_uniform(gradient)
    x, y = steps - centres % side + warp[:, :1], steps[:, None] - centres // side + warp[:, 1:]
    along, across = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    distance = width - torch.hypot(along / elongation, across)
    masks = (distance / _draw_log_uniform(_EDGE_BLURS, gradient) + 0.5).clamp(0, 1)
    return masks, elongation > _LINE


def _draw_uniform(images: Tensor) -> Tensor:
    """Draw a number from 0 to 1 for each image: (n, 1, 1, 1)."""
    return torch.rand(len(images), 1, 1, 1, device=images.device)


def _draw_log_uniform(limits: tuple[float, float], images: Tensor) -> Tensor:
    return limits[0] * (limits[1] / limits[0]) ** _draw_uniform(images)
