"""`fit` and `pretrain`, from a list of images to a model."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from fewlabel.data.images import Entry
from fewlabel.engine.hardware import Hardware
from fewlabel.engine.journal import journal_for
from fewlabel.engine.team import Team
from fewlabel.errors import FewlabelError, some
from fewlabel.estimate import TOO_FEW, Estimate
from fewlabel.model_folder import check_destination, run_that_saved, save_model
from fewlabel.options import Options
from fewlabel.progress import SILENT, Reporter
from fewlabel.recipe import plan
from fewlabel.recipe.findings import Findings, Trained
from fewlabel.recipe.job import Job
from fewlabel.recipe.labels import Labels
from fewlabel.recipe.learning import learn
from fewlabel.recipe.stages import Stages
from fewlabel.recipe.survey import surveyed
from fewlabel.recipe.teacher import Teacher
from fewlabel.views import Transformations, Windows

_EXAMPLES, _VIEWS_OF_EACH = 4, 8


def train(
    entries: list[Entry], options: Options, reporter: Reporter, started: float, *, labeled: bool
) -> Trained:
    """A classifier if `labeled`, and else features. `minutes` count from `started`."""
    return _trained(Job.prepare(entries, options, reporter, started, None, labeled=labeled))


def train_into(
    out: Path,
    find: Callable[[Reporter], list[Entry]],
    options: Options,
    reporter: Reporter,
    started: float,
    *,
    labeled: bool,
) -> Trained | None:
    """Train on what `find` gives, in a way that can be resumed, and save the model in `out`.

    Under torchrun, the processes train as one team. None if this one has not saved the model.
    """
    team = Team.launched()
    reporter = reporter if team.leads else SILENT
    # A run may have been killed after it saved its model, and before it could say so.
    earlier = run_that_saved(out) if options.resume and team.leads else None
    with team.joined(Hardware.choose(options.device, team).device):
        entries = find(reporter)  # only now, so that the others learn of a fault at once
        if team.leads:
            check_destination(out, overwrite=options.overwrite or bool(earlier))
        with journal_for(out, options, started, reporter, team) as journal:
            job = Job.prepare(entries, options, reporter, started, journal, labeled=labeled)
            if team.agreed(journal.run == earlier):
                reporter.say(f"This run has finished already. Its model is in {out}.")
                return None
            if team.leads:
                check_destination(out, overwrite=options.overwrite)
            trained = _trained(job)
            if not team.leads:
                return None
            settings = trained.model.settings | {"run": journal.run}
            save_model(replace(trained.model, settings=settings), out, overwrite=options.overwrite)
    reporter.say(f"Saved the {'classifier' if labeled else 'pretrained model'} in {out}.")
    return trained


def _trained(job: Job) -> Trained:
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
    effort = plan.label_effort(labeled, survey.invariances.crop) if gentle else 1.0
    work = plan.Work.of(stages.pace, labels, count - labeled, effort)
    first = work.pretraining_steps(stages.pace, count) if pretrains else 0

    budget = job.budget(survey.steps + first + work.steps).after(survey.steps)
    share = plan.pretraining_share(first, work, job.options)
    steps = stages.pretrain(budget.first(share)) if first else 0
    budget, before = budget.after(steps), job.learned_before()
    learned = learn(stages, labels, work, effort, budget, pretrained=pretrained, learned=before)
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
        fingerprints=job.images.fingerprints,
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
        names = some(repr(labels.classes[c]) for c in np.flatnonzero(teacher.labels.counts == 0))
        reporter.warn(f"The estimate leaves out {names}, of which no label could be held out.")
    return estimate


def _examples(stages: Stages, labels: Labels) -> np.ndarray:
    views = stages.pace.labels.of(stages.views)
    with stages.trainer.seeded("Examples") as rng:
        images = labels.at_most(_EXAMPLES, rng).images[:_EXAMPLES]
        plain = replace(views, changes=Transformations())
        columns = [v.draw(Windows.whole(images), rng) for v in (plain, *[views] * _VIEWS_OF_EACH)]
    return torch.stack(columns, dim=1).cpu().numpy()
