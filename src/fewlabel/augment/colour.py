"""Colour augmentation: one affine map for each view, then curves on saturation and value."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fewlabel.augment.transformations import Floats, Transformations, map_log_uniform, map_symmetric

RANDOM_NUMBERS = 9  # and two for each band

_TO_GREY = np.full((3, 3), 1 / 3)
_AROUND_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)
_TINY = 1e-6


@dataclass(frozen=True)
class ColourPCA:
    """The mean colour of a set of pixels, and their principal components as columns."""

    mean: Floats
    components: Floats

    @classmethod
    def fit(cls, images: Tensor) -> Self:
        """Compute the PCA of all the pixels of `images`, (n, bands, height, width)."""
        pixels = images.transpose(0, 1).flatten(1).cpu().numpy().astype(np.float64)
        covariance = np.atleast_2d(np.cov(pixels, bias=True))
        return cls(pixels.mean(axis=1), np.linalg.eigh(covariance).eigenvectors)


def build_colour_maps(
    augmentations: Transformations, colours: ColourPCA, uniform: Floats
) -> tuple[Floats, Floats]:
    """Build each view's matrix and offset for PCA colour, brightness, cast, hue and grey.

    The hue change turns colours around the grey axis. That is linear, and so costs nothing.
    """
    brightness_u, hue_u, grey_u = uniform[:, :3].T[:, :, None, None]
    pca_u, cast_u = np.split(uniform[:, None, RANDOM_NUMBERS:], 2, axis=2)
    factors = map_log_uniform(augmentations.pca, pca_u)
    pca = (colours.components * factors) @ colours.components.T
    offset = colours.mean - pca @ colours.mean

    gains = map_log_uniform(augmentations.brightness, brightness_u) * map_log_uniform(
        augmentations.cast, cast_u
    )
    after = gains * np.eye(len(colours.mean))
    if len(colours.mean) == 3:
        angle = 2 * np.pi * map_symmetric(augmentations.hue, hue_u)
        chroma = np.cos(angle) * (np.eye(3) - _TO_GREY) + np.sin(angle) * _AROUND_GREY
        after = (_TO_GREY + chroma * (grey_u >= augmentations.grey)) @ after
    return after @ pca, after @ offset[:, :, None]


def build_tone_curves(augmentations: Transformations, uniform: Floats) -> Floats:
    """Build each view's power, gain and offset for saturation and value: (views, 2, 3)."""
    power = map_log_uniform(augmentations.power, uniform[:, 3:5])
    gain = map_log_uniform(augmentations.gain, uniform[:, 5:7])
    return np.stack([power, gain, map_symmetric(augmentations.offset, uniform[:, 7:9])], axis=2)


def change_tone(rgb: Tensor, curves: Tensor) -> None:
    """Apply the curves to the saturation and value of `rgb`, (views, 3, pixels), in place.

    With the hue fixed, each channel's distance below V scales with S·V, so HSV is never formed.
    """
    tone = rgb.new_empty(2, len(rgb), 1, rgb.shape[2])
    saturation, value = tone
    torch.amax(rgb.clamp_(0, 1), dim=1, keepdim=True, out=value)
    below = rgb.sub_(value).amin(dim=1, keepdim=True).clamp_(max=-_TINY)
    torch.div(below, value, out=saturation).clamp_(min=-1).neg_()
    power, gain, offset = curves.permute(2, 1, 0)[..., None, None]
    # Three times as fast as `pow` with a tensor of exponents.
    tone.log2_().mul_(power).exp2_().mul_(gain).add_(offset).clamp_(0, 1)
    torch.addcmul(value, rgb, saturation.mul_(value).div_(below), value=-1, out=rgb)
