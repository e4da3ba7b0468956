"""Fit the detector of unfamiliar images, and set its threshold on images that it has not seen."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fewlabel.augment.windows import Indices
from fewlabel.fit.context import RunContext
from fewlabel.fit.folds import split_into_folds
from fewlabel.fit.labels import Labels
from fewlabel.fit.self_training import Student
from fewlabel.fit.stacking import Teacher
from fewlabel.inference.novelty import NoveltyDetector, measure_contrast
from fewlabel.models.gaussians import ClassGaussians
from fewlabel.models.near_copies import find_components, find_near_copies, shrink_to_grey

_POOL_FOLDS = 4
_MOST_POOL = 2000
# Of the held-out images. The networks have seen the pool, so more of the new images are flagged.
_FAMILIAR_SHARE = 0.97
_QUICK_SHARE = 0.9  # of ordinary images may take the early exit
_BLANK = 0.25  # times the least contrast among the labeled images


@torch.no_grad()
def fit_novelty(
    run: RunContext, teacher: Teacher, student: Student, labels: Labels
) -> tuple[NoveltyDetector | None, Tensor]:
    """Return the detector, and held-out scores of the pool's first images.

    There is no detector if there is no pool, and too few labels to hold some out.
    """
    pool = student.pool[:_MOST_POOL]
    features = student.features[: len(labels) + len(pool)]
    classes = torch.cat([torch.from_numpy(labels.indices), student.head(pool).argmax(dim=1)])

    def fit(features: Tensor, classes: Tensor) -> NoveltyDetector:
        detector = NoveltyDetector(student.network.widths, len(labels.classes))
        for at, block in enumerate(features.split(detector.widths, dim=1)):
            detector.branches[at] = ClassGaussians.fit(block, classes, len(labels.classes))
        return detector

    with run.trainer.fork_rng("Novelty"):
        if len(pool):
            folds = _assign_pool_folds(
                run, np.r_[labels.images, teacher.pool[: len(pool)]], classes
            )
            splits = [(features, folds == fold) for fold in np.unique(folds) if folds.any()]
        else:
            splits = [*_split_labels(run, teacher, labels)]
        measures = torch.full((len(features), len(teacher.shares), 2), torch.nan)
        for each, fold in splits:
            held = torch.from_numpy(fold)
            measures[held] = fit(each[~held], classes[~held]).measure(each[held])
        # With a pool, the networks have learned the labels, so those are not new to them.
        held_out = measures[len(labels) :] if len(pool) else measures
        if not len(held_out := held_out[held_out.isfinite().all(dim=(1, 2))]):
            return None, torch.empty(0)
        detector = fit(features, classes)

    detector.usual.copy_(held_out.quantile(0.5, dim=0))
    detector.spread.copy_((held_out.quantile(0.9, dim=0) - detector.usual).clamp(min=1e-4))
    scores = detector.combine(held_out)
    detector.threshold.copy_(scores.quantile(_FAMILIAR_SHARE, interpolation="higher"))
    if any(quick := [not branch.is_slow for branch in student.network.branches]):
        detector.quick_limit.copy_(detector.combine(held_out, quick).quantile(_QUICK_SHARE))
    parts = np.array_split(labels.images, 1 + len(labels) // 256)
    contrasts = torch.cat([measure_contrast(run.images.pixels[rows]) for rows in parts])
    detector.least_contrast.copy_(_BLANK * contrasts.min())
    return detector, scores[: len(pool)]


def _assign_pool_folds(run: RunContext, rows: Indices, classes: Tensor) -> Indices:
    """Give each of these rows a fold. A near-copy in another would make it look too familiar."""
    grey, rng = shrink_to_grey(run.images.pixels, rows), np.random.default_rng(0)
    groups = find_components(find_near_copies(grey, classes.numpy(), rng), len(rows))
    return Labels([], rows, classes.numpy(), groups).assign_folds(_POOL_FOLDS, rng)


def _split_labels(
    run: RunContext, teacher: Teacher, labels: Labels
) -> Iterator[tuple[Tensor, np.ndarray]]:
    """Hold out each fold of the labels, in the features of networks that have not learned it."""
    for fold in split_into_folds(run, labels, parts=3):
        copies = (encoder.get_copy_without(labels.images[fold]) for encoder in teacher.shares)
        yield torch.cat([e.embed(run, labels.images) for e in copies], 1), fold
