"""Choose images to label, so that every image is near a labeled one."""

import numpy as np

from fewlabel.augment.windows import Indices

_KNOWN_AT_A_TIME = 5000


def draw_candidates(
    weights: np.ndarray, most: int, rng: np.random.Generator
) -> tuple[Indices, np.ndarray]:
    """Draw at `most` so many rows by importance sampling, and reweight them to stand for all."""
    weights = weights.astype(np.float64) + 1e-9
    pool = np.arange(len(weights))
    if len(pool) > most:
        # Drawn by weight, so that a few doubtful images among very many are not missed.
        chances = weights / weights.sum()
        pool = rng.choice(pool, most, replace=False, p=chances)
        weights = weights / np.minimum(chances * len(pool), 1)
    return pool, (weights[pool] / weights[pool].max()).astype(np.float32)


def select_covering(
    points: np.ndarray, weights: np.ndarray, known: np.ndarray, count: int
) -> Indices:
    """Select `count` unit vectors of `points` by greedy weighted k-medoids, the most useful first.

    Each one most shortens the weighted sum of every image's distance to the nearest selected or
    labeled one. `known` has the vectors of the labeled images.
    """
    nearness = points @ points.T
    parts = np.array_split(known, 1 + len(known) // _KNOWN_AT_A_TIME)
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
