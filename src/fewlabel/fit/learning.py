"""From a network and labels to a classifier: a teacher first, and then the model learns from it."""

import time
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fewlabel.augment.windows import Indices
from fewlabel.engine.budget import Budget
from fewlabel.fit import plan
from fewlabel.fit.calibration import TYPICAL_SCALE, scale_for
from fewlabel.fit.labels import Labels
from fewlabel.fit.stages import Stages
from fewlabel.fit.teacher import Opinion, Teacher, on_frozen, on_tuned
from fewlabel.inference.model import Head

_MOST_LABELS_FOR_HEADS, _LEAST_LABELS_FOR_HEADS = 6000, 500
_TIME_FOR_POOL = 0.15  # of the time left
_POOL_FOR_HEAD, _POOLS_FOR_HEAD = 0.2, (500, 3000)  # its share, and its least and most
_LEAST_POOL = 50
_GENTLE_EFFORT, _GENTLE_STEPS = 0.05, 300
_PSEUDO_TO_TRUE = 3  # at most, in a batch


@dataclass(frozen=True)
class Learned:
    """`features` are the finished network's, of `labels` and then of unlabeled ones."""

    head: Head
    teacher: Teacher | None
    steps: int
    labels: Labels
    features: Tensor


def learn(
    stages: Stages,
    labels: Labels,
    work: plan.Work,
    lr_scale: float,
    budget: Budget,
    *,
    pretrained: bool,
    learned: Indices,
) -> Learned:
    """Train `stages.network` on the `labels`, and on the other images as a teacher labels them.

    The network has `learned` some images' labels already.
    """
    known, pool, budget = _within_time(stages, labels, work, pretrained, budget)
    both, count = np.concatenate([known.images, pool]), len(known.images)
    opinions, probe, steps = [], None, 0
    if pretrained:
        asked = known.images if work.plenty else both
        frozen = stages.trainer.compute_once(
            "Features", lambda: stages.features(asked, both_ways=True)
        )
        opinions, probe = [] if work.plenty else on_frozen(frozen, known), (known, frozen[:count])

    with stages.trainer.fork_rng("Folds") as rng:
        folds = labels.folds(work.folds, rng)
    trials = []
    for fold in range(work.trials):
        tried = stages if work.trials == 1 else replace(stages, network=deepcopy(stages.network))
        rows = np.isin(known.images, labels.images[folds == fold])
        steps += tried.learn_labels(
            f"Trial {fold + 1} of {work.trials}",
            labels[folds != fold],
            lr_scale,
            budget.subtract_steps(steps).take_share(
                work.trial_steps / (work.steps - fold * work.trial_steps)
            ),
            probe=probe and (known[~rows], probe[1][np.flatnonzero(~rows)]),
        )
        trials.append((rows, tried.features(both, both_ways=work.trials == 1)))
    if trials:
        opinions.append(on_tuned(trials, known))
    if work.trials == 1:
        probe, lr_scale = (known, trials[0][1][:count]), lr_scale / 2
    teacher = Teacher.of(opinions, known, learned) if opinions else None

    stage, taught, sample_weight = "Learning the labels", labels, None
    may_keep = pretrained and work.trials != 1 and stages.pace.quick
    if teacher and len(pool):
        sure, guesses = teacher.pseudo_labels()
        stage = "Learning the labels and pseudo-labels"
        taught = labels.extended(pool[sure], guesses)
        sample_weight = np.ones(len(taught.images))
        sample_weight[: len(labels.images)] = max(
            1, len(sure) / (_PSEUDO_TO_TRUE * len(labels.images))
        )
    elif may_keep and stages.trainer.process_group.broadcast(_frozen_suffice(opinions, known)):
        lr_scale = _GENTLE_EFFORT
        if not (stages.options.steps or budget.deadline):
            budget = Budget(steps=steps + _GENTLE_STEPS)
    last = budget.subtract_steps(steps)
    steps += stages.learn_labels(
        stage, taught, lr_scale, last, probe=probe, sample_weight=sample_weight
    )
    return _finished(stages, known, pool, teacher, steps)


def _frozen_suffice(opinions: list[Opinion], labels: Labels) -> bool:
    """Whether no trial beat the frozen features, which hard training on few labels would spoil."""
    return opinions[0].right(labels) >= opinions[-1].right(labels)


def _within_time(
    stages: Stages, labels: Labels, work: plan.Work, pretrained: bool, budget: Budget
) -> tuple[Labels, Indices, Budget]:
    """The labels and the pool that there is time to embed, and the time that is left to train."""
    passes = work.trials + pretrained

    def seconds_an_image() -> Tensor:
        sample = np.resize(labels.images, 4 * stages.pace.labels.batch)
        stages.features(sample[:2])
        started = time.monotonic()
        stages.features(sample)
        seconds = (time.monotonic() - started) / len(sample)
        left = (budget.deadline or 0) - time.monotonic()
        return torch.tensor([seconds, _TIME_FOR_POOL * left / seconds / max(passes, 1)])

    seconds, most = 0.0, max(_MOST_LABELS_FOR_HEADS, work.pool)
    if budget.deadline:
        seconds, most = stages.trainer.compute_once("Speed", seconds_an_image).tolist()
    with stages.trainer.fork_rng("Pool") as rng:
        count = int(np.clip(most, _LEAST_LABELS_FOR_HEADS, _MOST_LABELS_FOR_HEADS))
        known = labels if len(labels.images) <= count else labels.at_most(count, rng)
        pool = rng.permutation(np.setdiff1d(np.arange(len(stages.views.pixels)), labels.images))
    pool = pool[: int(np.clip(most, 0, work.pool))]
    pool = pool if passes and len(pool) >= _LEAST_POOL else pool[:0]
    if budget.deadline:
        finishing = seconds * (len(known.images) + _for_head(len(pool)))
        budget = replace(budget, deadline=budget.deadline - min(finishing, seconds * most))
    return known, pool, budget


def _for_head(pool: int) -> int:
    return min(pool, int(np.clip(_POOL_FOR_HEAD * pool, *_POOLS_FOR_HEAD)))


def _finished(
    stages: Stages, known: Labels, pool: Indices, teacher: Teacher | None, steps: int
) -> Learned:
    """Fit the head afresh on whole images, and make it as sure of the pool as the teacher says."""
    pool, count = pool[: _for_head(len(pool))], len(known.images)
    features = stages.features(np.concatenate([known.images, pool]))
    if teacher and len(pool):
        sure, guesses = teacher.pseudo_labels()
        sure, guesses = sure[sure < len(pool)], guesses[sure < len(pool)]
        taught = known.extended(pool[sure], guesses)
        ridge = taught.ridge(torch.cat([features[:count], features[count:][sure]]))
        scale = scale_for(ridge.scores(features[count:]), teacher.confidence())
    else:
        ridge, scale = known.ridge(features), teacher.scale if teacher else TYPICAL_SCALE
    with stages.trainer.fork_rng("Head"):
        head = Head(stages.network.width, len(known.classes))
    head.imitate(ridge, features, scale)
    return Learned(head.eval(), teacher, steps, known, features)
