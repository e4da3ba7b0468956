"""Geometric augmentation, composed into one affine map and one resampling."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewlabel.augment.transformations import Floats, Transformations, map_log_uniform, map_symmetric
from fewlabel.augment.windows import Indices, Windows

RANDOM_NUMBERS = 11


def build_affine_maps(augmentations: Transformations, windows: Windows, uniform: Floats) -> Floats:
    """Build each window's 2×3 matrix, which maps a point of the view to one of the image."""
    crop_u, scale_u, stretch_u, rotation_u, turn_u = uniform[:, :5].T
    flip_u, place_u, shift_u = uniform[:, 5:7], uniform[:, 7:9], uniform[:, 9:11]

    if augmentations.crop_places > 1:
        place_u = np.floor(place_u * augmentations.crop_places) / (augmentations.crop_places - 1)

    stretch = np.sqrt(map_log_uniform(augmentations.stretch, stretch_u))
    kept = map_log_uniform(augmentations.crop, crop_u)[:, None] * np.stack(
        [stretch, 1 / stretch], axis=1
    )
    move = map_symmetric(np.maximum(1 - kept, 0), place_u) + map_symmetric(
        2 * augmentations.shift, shift_u
    )
    extent = kept / map_log_uniform(augmentations.scale, scale_u)[:, None]

    angle = np.radians(map_symmetric(augmentations.rotation, rotation_u))
    if augmentations.turns:
        angle += np.floor(4 * turn_u) * np.pi / 2
    cos, sin = np.cos(angle), np.sin(angle)
    turn = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
    mirror = np.where(
        (flip_u < 0.5) & [augmentations.flip_horizontal, augmentations.flip_vertical], -1, 1
    )

    sides = windows.sides[:, None]
    linear = (sides * extent)[:, :, None] * turn * mirror[:, None, :]
    return np.concatenate([linear, (windows.centres + sides * move)[:, :, None]], axis=2)


def choose_source_sizes(maps: Floats, image_size: int, view_size: int) -> Indices:
    """Choose the size to shrink each image to before sampling, so that it does not alias.

    The sizes are half an octave apart, which keeps them few and leaves a step of at most
    1.19 pixels between samples. They are counted from the view's size, so that a view of the
    whole image is a plain resize.
    """
    extent = np.linalg.norm(maps[:, :, :2], axis=2).max(axis=1)
    sizes = np.round(view_size * 2 ** (np.round(-2 * np.log2(extent)) / 2))
    aliases = extent * image_size > 2**0.25 * view_size
    return np.where(aliases, sizes.clip(1, image_size), image_size).astype(np.int64)


def warp(pixels: Tensor, maps: Tensor, source_size: int, view_size: int) -> Tensor:
    """Resample `pixels`, (n, size, size, bands), into (n, bands, view_size, view_size).

    Beyond its edge, an image repeats its outermost pixels.
    """
    images = pixels.permute(0, 3, 1, 2)
    if source_size != images.shape[-1]:
        if not (images.is_cpu and images.dtype == torch.uint8):  # that one has a fast resize
            images = images.float()
        images = functional.interpolate(images, source_size, mode="bilinear", antialias=True)
    grid = (maps.flatten(1) @ _build_grid_basis(view_size, maps.device)).view(
        -1, view_size, view_size, 2
    )
    # Clamping, unlike padding_mode="border", is there on every device.
    edge = 1 - 1 / source_size
    return functional.grid_sample(images.float(), grid.clamp_(-edge, edge), align_corners=False)


@cache
def _build_grid_basis(size: int, device: torch.device) -> Tensor:
    """Build the matrix that turns flattened 2×3 maps into sampling grids in one product."""
    steps = (2 * torch.arange(size) + 1) / size - 1
    y, x = torch.meshgrid(steps, steps, indexing="ij")
    points = torch.stack([x, y, torch.ones_like(x)]).flatten(1)
    return torch.einsum("ab,kp->akpb", torch.eye(2), points).reshape(6, -1).to(device)
