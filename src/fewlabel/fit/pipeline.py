"""`fit` and `pretrain`, from a list of images to a model."""

from dataclasses import asdict, replace

import numpy as np
import torch

from fewlabel.augment import Transformations, Windows
from fewlabel.config import Options
from fewlabel.data.images import Entry
from fewlabel.errors import FewlabelError, format_list
from fewlabel.fit import plan
from fewlabel.fit.findings import Findings, Trained
from fewlabel.fit.job import Job
from fewlabel.fit.labels import Labels
from fewlabel.fit.learning import learn
from fewlabel.fit.stages import Stages
from fewlabel.fit.survey import surveyed
from fewlabel.fit.teacher import Teacher
from fewlabel.inference.estimate import TOO_FEW, Estimate
from fewlabel.progress import Reporter

_EXAMPLES, _VIEWS_OF_EACH = 4, 8


def train(
    entries: list[Entry], options: Options, reporter: Reporter, started: float, *, labeled: bool
) -> Trained:
    """A classifier if `labeled`, and else features. `minutes` count from `started`."""
    return train_model(Job.prepare(entries, options, reporter, started, None, labeled=labeled))


prepare_run = Job.prepare


def train_model(job: Job) -> Trained:
    return _fit(job) if job.labels else _pretrain(job)


def _pretrain(job: Job) -> Trained:
    count = len(job.images.entries)
    if count < 2:
        raise FewlabelError("Found only one image. Pretraining tells images apart, so needs more.")
    stages, invariances = job.stages(job.unjudged_invariances())
    job.announce(invariances)
    steps = stages.pretrain(job.budget(stages.pace.pretraining_steps(count)))
    return Trained(job.model(stages.network, None, invariances, {"pretraining_steps": steps}))


def _fit(job: Job) -> Trained:
    """Pretrain on all the images, and then learn the labels of those that have one."""
    survey = surveyed(job)
    job, stages, labels = survey.job, survey.stages, survey.job.labels
    assert labels
    job.announce(survey.invariances)
    count, labeled = len(job.images.entries), len(labels.images)
    started = bool(job.start or survey.pretrained)
    pretrains = not started and (count > labeled or job.options.method == "marks")
    pretrained = started or pretrains

    # Pretraining may well miss classes that are too subtle for the judge of invariances.
    gentle = pretrained and survey.judged and not stages.network.backbone
    lr_scale = plan.label_effort(labeled, survey.invariances.crop) if gentle else 1.0
    work = plan.Work.of(stages.pace, labels, count - labeled, lr_scale)
    first = work.pretraining_steps(stages.pace, count) if pretrains else 0

    budget = job.budget(survey.steps + first + work.steps).subtract_steps(survey.steps)
    share = plan.pretraining_share(first, work, job.options)
    steps = stages.pretrain(budget.take_share(share)) if first else 0
    budget, before = budget.subtract_steps(steps), job.learned_before()
    learned = learn(stages, labels, work, lr_scale, budget, pretrained=pretrained, learned=before)
    estimate = _estimate(learned.teacher, labels, job.trainer.reporter)
    settings = {
        "alpha": job.options.alpha,
        "dropout": job.options.dropout,
        "pretraining_steps": survey.steps + steps,
        "label_steps": learned.steps,
        "estimate": estimate and asdict(estimate),
    }
    findings = Findings(
        entries=job.images.entries,
        hashes=job.images.hashes,
        left_out={entry.name: reason for entry, reason in job.images.failures.items()},
        learned=learned,
        views=str(survey.invariances),
        examples=_examples(stages, labels),
        curves=job.trainer.curves,
    )
    return Trained(job.model(stages.network, learned.head, survey.invariances, settings), findings)


def _estimate(teacher: Teacher | None, labels: Labels, reporter: Reporter) -> Estimate | None:
    estimate = teacher.estimate(labels.counts) if teacher else None
    reporter.say(str(estimate or TOO_FEW))
    if teacher and estimate and not teacher.labels.counts.all():
        names = format_list(
            repr(labels.classes[c]) for c in np.flatnonzero(teacher.labels.counts == 0)
        )
        reporter.warn(f"The estimate leaves out {names}, of which no label could be held out.")
    return estimate


def _examples(stages: Stages, labels: Labels) -> np.ndarray:
    views = stages.pace.labels.of(stages.views)
    with stages.trainer.fork_rng("Examples") as rng:
        images = labels.at_most(_EXAMPLES, rng).images[:_EXAMPLES]
        plain = replace(views, augmentations=Transformations())
        columns = [v.draw(Windows.whole(images), rng) for v in (plain, *[views] * _VIEWS_OF_EACH)]
    return torch.stack(columns, dim=1).cpu().numpy()
