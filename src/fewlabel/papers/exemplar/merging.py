"""Merging similar surrogate classes, as in the journal version of Exemplar-CNN."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from fewlabel.augment.windows import Indices

_NEAREST = 10
_SHARED_TO_MERGE = 4


def find_nearest_patches(scores: Iterable[Tensor]) -> Tensor:
    """Find each class's 10 likeliest patches, given batches of scores, (patches, classes).

    Patches are ranked by probability. By raw score, the few patches with the strongest features
    would be nearest to every class, and chain them all into one.
    """
    best, nearest, start = torch.empty(0), torch.empty(0, dtype=torch.int64), 0
    for batch in scores:
        likelihood = batch.float().log_softmax(dim=1).cpu()
        rows = torch.arange(start, start + len(batch))[:, None].expand_as(likelihood)
        start += len(batch)
        best, nearest = torch.cat([best, likelihood]), torch.cat([nearest, rows])
        best, places = best.topk(min(_NEAREST, len(best)), dim=0)
        nearest = nearest.gather(0, places)
    return nearest.T.contiguous()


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
