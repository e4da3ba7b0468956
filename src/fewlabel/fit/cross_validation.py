"""Predict each label by a model that was built like the final one, but without that label."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fewlabel.data.labels import is_confirmed_in_bulk
from fewlabel.fit.context import RunContext
from fewlabel.fit.folds import split_into_folds
from fewlabel.fit.labels import Labels
from fewlabel.fit.self_training import choose_pseudo_labels, fit_linear_head
from fewlabel.fit.stacking import Teacher
from fewlabel.inference.estimate import weigh_against_selection
from fewlabel.inference.head import compute_margins

# Each fold is divided further while the labels are few, so that a model lacks few of them.
_MOST_PARTS, _LABELS_FOR_ONE_PART = 3, 450


@dataclass(frozen=True)
class HeldOut:
    """Out-of-fold `logits` for `labels`, as if all classes were equally common.

    `weights` make the labeled images as hard as the unlabeled ones.
    """

    labels: Labels
    logits: Tensor
    weights: np.ndarray

    @property
    def right(self) -> np.ndarray:
        """Whether each label was predicted."""
        return self.logits.argmax(dim=1).numpy() == self.labels.indices

    @property
    def confusion(self) -> np.ndarray:
        """The number of labels of each class, in rows, that were taken for each, in columns."""
        confusion = np.zeros((len(self.labels.classes),) * 2, int)
        np.add.at(confusion, (self.labels.indices, self.logits.argmax(dim=1).numpy()), 1)
        return confusion

    def __getitem__(self, rows: np.ndarray) -> Self:
        logits = self.logits[torch.from_numpy(rows)]
        return type(self)(self.labels[rows], logits, self.weights[rows])


def cross_validate(run: RunContext, teacher: Teacher, final: Teacher, labels: Labels) -> HeldOut:
    """Repeat self-training without each fold: the probes, the pseudo-labels and the head.

    It must come before fine-tuning. Labels that were only confirmed are not scored, since a model
    chose them for being easy.
    """
    bulk = np.array([is_confirmed_in_bulk(run.images.entries[row]) for row in labels.images])
    usable = np.isin(labels.images, teacher.labels.images) & ~bulk
    parts = int(np.clip(_LABELS_FOR_ONE_PART // len(labels), 1, _MOST_PARTS))
    logits = torch.zeros(len(labels), len(labels.classes), dtype=torch.float64)
    scored = np.zeros(len(labels), bool)
    for fold in split_into_folds(run, labels, parts):
        if (fold & usable).any():
            logits[torch.from_numpy(fold)] = _predict_fold(run, teacher, final, labels, fold)
            scored |= fold & usable

    weights = np.ones(len(labels))
    if scored.any():
        own = teacher.held_out[np.isin(teacher.labels.images, labels.images[scored]).tolist()]
        margins = (compute_margins(each).numpy() for each in (own, teacher.score_pool()))
        weights[scored] = weigh_against_selection(*margins)
    return HeldOut(labels, logits, weights)[scored]


def _predict_fold(
    run: RunContext, teacher: Teacher, final: Teacher, labels: Labels, fold: np.ndarray
) -> Tensor:
    rows = labels.images[fold]
    encoders = {encoder: encoder.get_copy_without(rows) for encoder in final.shares}
    pseudo = choose_pseudo_labels(teacher.pool, teacher.score_pool(fold))
    weight, bias = fit_linear_head(run, final, encoders, labels[~fold], pseudo)
    features = torch.cat([copy.embed(run, rows) for copy in encoders.values()], dim=1)
    return features.double() @ weight.T + bias
