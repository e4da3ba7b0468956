"""The app's linear model, and the images that it offers to label."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch

from fewlabel.augment.windows import Indices
from fewlabel.labeling.coverage import draw_candidates, select_covering
from fewlabel.labeling.embedding import Embedded
from fewlabel.models.ridge import Ridge

_PENALTY = 0.3
_CANDIDATES, _MOST_KNOWN = 1000, 2000  # which keep a choice to some milliseconds
_SURE_SHARE = 0.9  # of the images that are taken for a class; a screenful comes from those
_DOUBT_POWER = 16  # of an image's rank by doubt, in its weight


class Learner:
    """A ridge classifier of `labels`, which has the class of each labeled image by its row.

    `guesses` has each image's class, or -1 if it has no embedding or there are not two classes. A
    labeled image's guess is made without its own label.
    """

    def __init__(self, embedded: Embedded, labels: Mapping[int, int]) -> None:
        self._points, count = embedded.points, len(embedded.points)
        self.is_ready = np.zeros(count, bool)
        self.is_ready[embedded.rows] = True
        self._labels = np.full(count, -1)
        self._labels[[*labels]] = [*labels.values()]
        self._known = np.flatnonzero(self.is_ready & (self._labels >= 0))
        self.guesses, self._margins = np.full(count, -1), np.zeros(count)
        classes, indices = np.unique(self._labels[self._known], return_inverse=True)
        if len(classes) < 2:
            return
        points = torch.from_numpy(self._points)
        rows = torch.from_numpy(self._known)
        known = points[rows]
        ridge = Ridge(known, indices, len(classes), penalty=_PENALTY, standardise=False)
        weight, bias = ridge.to_linear()
        scores = torch.addmm(bias.float(), points, weight.T.float())
        scores[rows] = ridge.score_held_out(known).float()
        best = scores.topk(2)
        self.guesses = np.where(self.is_ready, classes[best.indices[:, 0].numpy()], -1)
        self._margins = (best.values[:, 0] - best.values[:, 1]).numpy()

    def select_varied(self, rows: Indices, count: int) -> Indices:
        """Select images that stand for as many of the others as possible."""
        return self._cover(rows, np.ones(len(rows)), count)

    def select_doubtful(self, rows: Indices, count: int) -> Indices:
        """Select varied images of which the model is least sure."""
        return self._cover(rows, _rank(-self._margins[rows]) ** _DOUBT_POWER, count)

    def select_members(self, rows: Indices, label: int, count: int) -> Indices:
        """Select varied images that the model takes for this class, from the surest on."""
        rows = rows[self.guesses[rows] == label]
        rows = rows[np.argsort(-self._margins[rows], kind="stable")]
        rows = rows[: max(count, int(_SURE_SHARE * len(rows)))]
        chosen = self.select_varied(rows, count)
        return chosen[np.argsort(-self._margins[chosen], kind="stable")]

    def select_similar(self, rows: Indices, image: int, count: int) -> Indices:
        """Select the nearest images to one."""
        return rows[np.argsort(-(self._points @ self._points[image])[rows], kind="stable")[:count]]

    def select_unfamiliar(self, rows: Indices, count: int) -> Indices:
        """Select varied images that are far from every labeled one."""
        nearness = (self._points @ self._known_points[:_CANDIDATES].T).max(axis=1, initial=-1)
        return self._cover(rows, _rank(-nearness[rows]) ** _DOUBT_POWER, count)

    def select_suspects(self) -> Indices:
        """Select the labeled images that it takes for another class, from the surest on."""
        guesses = self.guesses[self._known]
        rows = self._known[(guesses >= 0) & (guesses != self._labels[self._known])]
        return rows[np.argsort(-self._margins[rows], kind="stable")]

    @cached_property
    def _known_points(self) -> np.ndarray:
        return self._points[np.random.default_rng(0).permutation(self._known)[:_MOST_KNOWN]]

    def _cover(self, rows: Indices, weights: np.ndarray, count: int) -> Indices:
        if len(rows) <= 1:
            return rows
        pool, weights = draw_candidates(weights, _CANDIDATES, np.random.default_rng(0))
        points = self._points[rows[pool]]
        return rows[
            pool[select_covering(points, weights, self._known_points, min(count, len(pool)))]
        ]


def _rank(values: np.ndarray) -> np.ndarray:
    """Rank the values from above 0 up to 1. Equal ones share the highest of their ranks."""
    return np.searchsorted(np.sort(values), values, side="right") / max(len(values), 1)
