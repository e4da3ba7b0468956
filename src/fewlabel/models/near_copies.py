"""Find near-copies among images.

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
from fewlabel.models.ensemble import Resize

_SIDE = 32  # images are compared at this size, in grey
_MARGIN = 4  # the largest shift that is tried, in pixels
CENTRE = _SIDE - 2 * _MARGIN
_CANDIDATES, _CLASSMATES = 12, 9  # for each image: its likeliest copies, and its baseline
# Frequencies weaker than this times the mean power are mostly noise, and are not amplified.
_NOISE_FLOOR = 1.0
# A copy closes this share of the gap between the baseline's correlation and a perfect one.
_THRESHOLD = 0.6
_IMAGES_AT_A_TIME = 128


def shrink_to_grey(pixels: np.ndarray, rows: Indices | None = None) -> Tensor:
    """Convert stored images, or those in `rows`, to the small grey ones that are compared."""
    rows, resize = np.arange(len(pixels)) if rows is None else rows, Resize(pixels.shape[1], _SIDE)
    parts = np.array_split(rows, 1 + len(rows) // _IMAGES_AT_A_TIME)
    return torch.cat([resize(torch.from_numpy(pixels[part]).float().mean(3)) for part in parts])


def find_near_copies(grey: Tensor, classes: Indices, rng: np.random.Generator) -> Indices:
    """Return the pairs of near-copies, (2, pairs), among images from `shrink_to_grey`."""
    detail = extract_detail(grey, measure_power(grey))
    spectra = compute_spectra(detail)
    candidates = find_candidates(spectra - spectra.mean(dim=0))
    others = np.concatenate([candidates, draw_classmates(classes, rng)], axis=1)
    correlations = correlate(detail, cut_centres(detail), others)
    found, usual = np.split(correlations, [candidates.shape[1]], axis=1)
    baseline = measure_baseline(found, usual)
    limits = compute_limits((baseline[:, None] + baseline[candidates]) / 2, 1)
    rows, places = np.nonzero(found > limits)
    return np.stack([rows, candidates[rows, places]])


def measure_baseline(candidates: np.ndarray, classmates: np.ndarray) -> np.ndarray:
    """Measure each image's ordinary correlation with others."""
    # Simple shapes have many close neighbours, so the candidates raise the baseline too.
    return (np.median(classmates, axis=1) + np.median(candidates, axis=1)) / 2


def compute_limits(baseline: np.ndarray, perfect: np.ndarray | float) -> np.ndarray:
    """Compute the correlations above which images are near-copies."""
    return baseline + _THRESHOLD * np.maximum(perfect - baseline, 0) + 1e-4


def measure_power(grey: Tensor) -> np.ndarray:
    """Measure the images' mean power at each frequency."""
    power = np.square(_transform(grey)).mean(axis=0)
    return (power + power.T) / 2 + _NOISE_FLOOR * power.mean() + 1e-12


def extract_detail(grey: Tensor, power: np.ndarray) -> Tensor:
    """Whiten the spectrum, so that what all images share, such as lighting, fades."""
    spectra = _transform(grey) / np.sqrt(power)
    detail = torch.from_numpy(fft.idctn(spectra, axes=(1, 2), norm="ortho"))
    return detail.sign() * detail.abs().sqrt()  # or one strong edge would decide the match


def cut_centres(detail: Tensor) -> Tensor:
    """Cut out what stays in view under every shift that is tried."""
    return detail[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]


def _transform(grey: Tensor) -> np.ndarray:
    images = functional.layer_norm(grey, (_SIDE, _SIDE), eps=1e-12).numpy()
    return fft.dctn(images, axes=(1, 2), norm="ortho")


def _list_orientations(images: Tensor) -> Tensor:
    """Stack the eight flips and turns along a new axis before the last two."""
    both = images, images.flip(-1)
    return torch.stack([each.rot90(k, (-2, -1)) for each in both for k in range(4)], dim=-3)


def compute_spectra(detail: Tensor) -> Tensor:
    """Compute amplitude spectra, (n, 256), which shifts, flips and turns do not change."""
    window = torch.hann_window(_SIDE + 2, periodic=False)[1:-1].sqrt()
    spectra = torch.fft.fftshift(torch.fft.fft2(detail * window * window[:, None]), (1, 2)).abs()
    spectra = _list_orientations(spectra[:, 1:, 1:]).sum(dim=1)
    return spectra[:, : _SIDE // 2, : _SIDE // 2].flatten(1)


def find_candidates(spectra: Tensor, among: Tensor | None = None) -> Indices:
    """Find the nearest to each of the centred `spectra`: of `among`, or else of the others."""
    keys, nearest = functional.normalize(spectra if among is None else among), []
    for rows in torch.arange(len(spectra)).split(_IMAGES_AT_A_TIME):
        scores = spectra[rows] @ keys.T
        if among is None:
            scores.scatter_(1, rows[:, None], -torch.inf)
        nearest.append(scores.topk(min(_CANDIDATES, len(keys) - (among is None))).indices)
    return torch.cat(nearest).numpy()


def draw_classmates(classes: Indices, rng: np.random.Generator) -> Indices:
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


def correlate(detail: Tensor, centres: Tensor, others: Indices) -> np.ndarray:
    """Correlate each image with its `others` among `centres`, at the best shift and orientation."""
    best = []
    parts = (each.split(_IMAGES_AT_A_TIME) for each in (detail, torch.from_numpy(others)))
    for images, rows in zip(*parts, strict=True):
        shifted = functional.normalize(functional.unfold(images[:, None], CENTRE), dim=1)
        turned = functional.normalize(_list_orientations(centres[rows]).flatten(3), dim=3)
        best.append((turned.flatten(1, 2) @ shifted).view(*rows.shape, -1).amax(dim=2))
    return torch.cat(best).numpy()


def find_components(pairs: Indices, count: int) -> Indices:
    """Give one number to all of `count` rows that `pairs` connect."""
    from scipy import sparse

    links = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(count, count))
    return sparse.csgraph.connected_components(links, directed=False)[1]
