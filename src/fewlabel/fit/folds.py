"""Deal the labels into the folds that every step of a run holds out."""

import math

import numpy as np

from fewlabel.fit.context import RunContext
from fewlabel.fit.labels import Labels
from fewlabel.inference.estimate import has_enough_labels

_LEAST_FOLDS = 3
_HELD_OUT_LABELS = 500  # are enough to weigh the probes, so later folds are not run
_HELD_OUT_A_CLASS = 7  # but an estimate needs about this many of each class


def split_into_folds(run: RunContext, labels: Labels, parts: int = 1) -> list[np.ndarray]:
    """List the folds as masks over the labels, or none if there are too few labels.

    With `parts`, each fold is divided further, so each mask lies within one of the usual folds.
    """
    if not has_enough_labels(labels[labels.can_be_held_out].counts):
        return []
    groups = len(np.unique(labels.groups))
    wanted = max(_HELD_OUT_LABELS, _HELD_OUT_A_CLASS * len(labels.classes))
    count = min(groups, max(_LEAST_FOLDS, groups // wanted))
    used = min(count, math.ceil(wanted * count / groups))
    with run.trainer.fork_rng("Folds") as rng:
        folds = labels.assign_folds(count * parts, rng)
    return [folds == fold for fold in np.unique(folds) if fold % count < used]
