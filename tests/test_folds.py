from types import SimpleNamespace

import numpy as np
import pytest

from fewlabel.engine.hardware import Hardware
from fewlabel.engine.trainer import Trainer
from fewlabel.fit.folds import split_into_folds
from fewlabel.fit.labels import Labels
from fewlabel.inference.estimate import has_enough_labels

RUN = SimpleNamespace(trainer=Trainer(hardware=Hardware.choose("cpu")))


@pytest.mark.parametrize(("classes", "each"), [(10, 10), (10, 400), (120, 13), (150, 10), (600, 9)])
def test_the_folds_that_are_run_hold_out_enough_labels_for_an_estimate(classes, each):
    rows = np.arange(classes * each)
    labels = Labels([*range(classes)], rows, rows % classes, rows)
    held_out = labels[np.any(split_into_folds(RUN, labels), axis=0)]
    assert has_enough_labels(held_out.counts)
    assert len(held_out) < 2 * max(500, 7 * classes)


@pytest.mark.parametrize(("groups", "folds_run"), [(2100, 1), (6, 3)])
def test_large_groups_get_every_fold(groups, folds_run):
    rows = np.arange(2100)
    labels = Labels([0, 1], rows, rows % 2, rows % groups)
    assert len(folds := split_into_folds(RUN, labels)) == folds_run
    for part in split_into_folds(RUN, labels, parts=3):
        assert sum(fold[part].all() for fold in folds) == 1
