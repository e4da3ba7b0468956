"""Whitening and nearest-neighbour smoothing of features."""

import torch
from torch import Tensor
from torch.nn import functional

from fewlabel.models.ridge import measure_standardisation

_NOISE_FLOOR = 3.0  # weaker components than this many times the mean are not amplified in full
_NEIGHBOURS, _FROM_NEIGHBOURS, _ROUNDS = 8, 0.85, 12


def whiten(features: Tensor) -> Tensor:
    """Whiten the features and scale each row to unit length, so that distances are meaningful."""
    centre, scale = measure_standardisation(features)
    features = (features - centre) * scale
    # Whitening from the left or from the right is the same, so the smaller side is used.
    wide = len(features) < features.shape[1]
    tall = features.T if wide else features
    variances, axes = torch.linalg.eigh(tall.T @ tall)
    floor = _NOISE_FLOOR * variances.sum() / features.shape[1] + 1e-12
    tall = tall @ (axes * (variances.clamp(min=0) + floor).rsqrt() @ axes.T)
    return functional.normalize(tall.T if wide else tall)


def smooth_over_neighbours(features: Tensor) -> Tensor:
    """Average the whitened features along a short random walk between nearest neighbours.

    A linear classifier on these spreads labels through clusters, as label propagation does. But
    no label goes into them, so its held-out scores stay honest.
    """
    from scipy import sparse

    points, count = whiten(features), min(_NEIGHBOURS, len(features) - 1)
    nearest = torch.cat([(part @ points.T).topk(count + 1).indices for part in points.split(512)])
    ends = torch.arange(len(points)).repeat_interleave(count), nearest[:, 1:].flatten()
    links = sparse.csr_array((torch.ones(len(ends[0])), ends), shape=(len(points),) * 2)
    links = links + links.T
    walk = sparse.diags_array(_FROM_NEIGHBOURS / links.sum(axis=1)) @ links
    result, own = points.numpy(), (1 - _FROM_NEIGHBOURS) * points.numpy()
    for _ in range(_ROUNDS):
        result = walk @ result + own
    return functional.normalize(torch.from_numpy(result))
