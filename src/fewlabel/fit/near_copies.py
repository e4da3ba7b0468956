"""Find near-copies among the labeled images, so that each set of them is held out together.

Near-copies are re-saved, shifted, flipped or recoloured versions of one image, or exposures of one
part. Two images count as such if their fine detail correlates far better than it does between
ordinary images of their class. Time and memory grow about linearly with the number of images.
"""

import numpy as np
import torch
from scipy import fft
from torch import Tensor
from torch.nn import functional

from fewlabel.augment.windows import Indices

SIDE = 32  # images are compared at this size, in grey
_MARGIN = 4  # the largest shift that is tried, in pixels
_CANDIDATES, _CLASSMATES = 12, 9  # for each image: its likeliest copies, and its baseline
# Frequencies weaker than this times the mean power are mostly noise, and are not amplified.
_NOISE_FLOOR = 1.0
# A copy closes this share of the gap between the baseline's correlation and 1.
_THRESHOLD = 0.6
_IMAGES_AT_A_TIME = 128


def find_near_copies(grey: Tensor, classes: Indices, rng: np.random.Generator) -> Indices:
    """Return the pairs of near-copies, (2, pairs), among `grey` images of (n, SIDE, SIDE)."""
    detail = _extract_detail(grey)
    candidates = _find_candidates(detail)
    others = np.concatenate([candidates, _draw_classmates(classes, rng)], axis=1)
    correlations = _correlate(detail, others)
    found, usual = np.split(correlations, [candidates.shape[1]], axis=1)
    # Simple shapes have many close neighbours, so the candidates raise the baseline too.
    baseline = (np.median(usual, axis=1) + np.median(found, axis=1)) / 2
    baseline = (baseline[:, None] + baseline[candidates]) / 2
    rows, places = np.nonzero(found > baseline + _THRESHOLD * (1 - baseline) + 1e-4)
    return np.stack([rows, candidates[rows, places]])


def _extract_detail(grey: Tensor) -> Tensor:
    """Whiten the set's spectrum, so that what all its images share, such as lighting, fades."""
    images = functional.layer_norm(grey, (SIDE, SIDE), eps=1e-12).numpy()
    spectra = fft.dctn(images, axes=(1, 2), norm="ortho")
    power = np.square(spectra).mean(axis=0)
    power = (power + power.T) / 2 + _NOISE_FLOOR * power.mean() + 1e-12
    detail = torch.from_numpy(fft.idctn(spectra / np.sqrt(power), axes=(1, 2), norm="ortho"))
    return detail.sign() * detail.abs().sqrt()  # or one strong edge would decide the match


def _list_orientations(images: Tensor) -> Tensor:
    """Stack the eight flips and turns along a new axis before the last two."""
    both = images, images.flip(-1)
    return torch.stack([each.rot90(k, (-2, -1)) for each in both for k in range(4)], dim=-3)


def _find_candidates(detail: Tensor) -> Indices:
    """Find each image's nearest by its amplitude spectrum, which shifts and flips do not change."""
    window = torch.hann_window(SIDE + 2, periodic=False)[1:-1].sqrt()
    spectra = torch.fft.fftshift(torch.fft.fft2(detail * window * window[:, None]), (1, 2)).abs()
    spectra = _list_orientations(spectra[:, 1:, 1:]).sum(dim=1)[:, : SIDE // 2, : SIDE // 2]
    keys = functional.normalize((spectra - spectra.mean(dim=0)).flatten(1))
    count, nearest = min(_CANDIDATES, len(keys) - 1), []
    for rows in torch.arange(len(keys)).split(_IMAGES_AT_A_TIME):
        scores = (keys[rows] @ keys.T).scatter_(1, rows[:, None], -2)
        nearest.append(scores.topk(count).indices)
    return torch.cat(nearest).numpy()


def _draw_classmates(classes: Indices, rng: np.random.Generator) -> Indices:
    """Draw other images of each image's class, or of any class if it is alone in its own."""
    mates = np.empty((len(classes), _CLASSMATES), np.int64)
    for index in np.unique(classes):
        rows = np.flatnonzero(classes == index)
        circle = rng.permutation(rows if len(rows) > 1 else len(classes))
        order = circle.argsort()
        places = order[circle.searchsorted(rows, sorter=order)]
        steps = 1 + np.arange(_CLASSMATES) % (len(circle) - 1)
        mates[rows] = circle[(places[:, None] + steps) % len(circle)]
    return mates


def _correlate(detail: Tensor, others: Indices) -> np.ndarray:
    """Correlate each image with each of its `others`, at the best shift and orientation."""
    width, best = SIDE - 2 * _MARGIN, []
    centres = detail[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    parts = (each.split(_IMAGES_AT_A_TIME) for each in (detail, torch.from_numpy(others)))
    for images, rows in zip(*parts, strict=True):
        shifted = functional.normalize(functional.unfold(images[:, None], width), dim=1)
        turned = functional.normalize(_list_orientations(centres[rows]).flatten(3), dim=3)
        best.append((turned.flatten(1, 2) @ shifted).view(*rows.shape, -1).amax(dim=2))
    return torch.cat(best).numpy()
