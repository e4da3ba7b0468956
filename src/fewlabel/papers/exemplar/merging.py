"""Merging similar surrogate classes, as in the journal version of Exemplar-CNN."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn

from fewlabel.augment.windows import Indices

_NEAREST = 10
_SHARED_TO_MERGE = 4


@torch.no_grad()
def find_nearest_patches(head: nn.Linear, features: Tensor) -> Indices:
    """Find the rows of `features` that each class of `head` scores highest: (classes, 10)."""
    count = min(_NEAREST, len(features))
    parts = head.weight.cpu().split(256)
    return torch.cat([(part @ features.T).topk(count).indices for part in parts]).numpy()


def merge_classes(nearest: Indices) -> tuple[Indices, Indices]:
    """Merge overlapping classes, and return the remaining patches and the new class of each.

    Classes that share more than 3 patches merge. Of two that share 1 to 3, the smaller is dropped.
    """
    rows = np.arange(len(nearest)).repeat(nearest.shape[1])
    members = sparse.csr_array((np.ones(nearest.size), (rows, nearest.ravel())))
    count, cluster_of = connected_components(members @ members.T >= _SHARED_TO_MERGE)
    clusters = [np.unique(nearest[cluster_of == cluster]) for cluster in range(count)]

    owners = np.full(nearest.max() + 1, -1)
    kept = 0
    for patches in sorted(clusters, key=len, reverse=True):
        if (owners[patches] < 0).all():
            owners[patches] = kept
            kept += 1
    return np.flatnonzero(owners >= 0), owners[owners >= 0]
