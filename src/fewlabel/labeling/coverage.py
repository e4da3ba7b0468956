"""Choose images to label, so that every image is near a labeled one."""

import numpy as np
import torch

from fewlabel.augment.windows import Indices
from fewlabel.models.neighbours import whiten

_POOL = 5000  # the work is quadratic in this, and no longer in the number of images


def draw_candidates(
    weights: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[Indices, np.ndarray]:
    """Draw a pool of rows by importance sampling, and reweight it to stand for all the rows."""
    weights = weights.astype(np.float64) + 1e-9
    pool = np.arange(len(weights))
    if len(pool) > _POOL:
        # Drawn by weight, so that a few doubtful images among very many are not missed.
        chances = weights / weights.sum()
        pool = rng.choice(pool, max(_POOL, count), replace=False, p=chances)
        weights = weights / np.minimum(chances * len(pool), 1)
    return pool, (weights[pool] / weights[pool].max()).astype(np.float32)


def select_covering(
    features: np.ndarray, weights: np.ndarray, known: np.ndarray, count: int
) -> Indices:
    """Select `count` rows of `features` by greedy weighted k-medoids, the most useful first.

    Each one most shortens the weighted sum of every image's distance to the nearest selected or
    labeled one. `known` has the features of the labeled images.
    """
    both = torch.from_numpy(np.concatenate([features, known])).float()
    points, known = np.split(whiten(both).numpy(), [len(features)])
    nearness = points @ points.T
    parts = np.array_split(known, 1 + len(known) // _POOL)
    covered = np.max([(points @ part.T).max(axis=1, initial=-1) for part in parts], axis=0)
    gains = weights @ (nearness - covered[:, None]).clip(0)
    chosen = []
    for _ in range(count):
        chosen.append(best := int(gains.argmax()))
        rows = np.flatnonzero(nearness[best] > covered)
        before, after = covered[rows, None], nearness[best, rows, None]
        gains -= weights[rows] @ (nearness[rows].clip(before, after) - before)
        covered[rows], gains[best] = after[:, 0], -np.inf
    return np.array(chosen)
