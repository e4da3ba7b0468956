"""`fit` and `pretrain`, from a list of images to a model."""

from dataclasses import replace
from pathlib import Path

from fewlabel.data.images import Entry
from fewlabel.engine.journal import journal_for
from fewlabel.errors import FewlabelError
from fewlabel.model import Model
from fewlabel.model_folder import check_destination, run_that_saved, save_model
from fewlabel.options import Options
from fewlabel.progress import Reporter
from fewlabel.recipe import plan
from fewlabel.recipe.intake import Labels
from fewlabel.recipe.invariances import Invariances, invariances_of
from fewlabel.recipe.job import Job

_LABELS_FOR_INVARIANCES = 500


def train(
    entries: list[Entry], options: Options, reporter: Reporter, started: float, *, labeled: bool
) -> Model:
    """A classifier if `labeled`, and else features. `minutes` count from `started`."""
    return _trained(Job.prepare(entries, options, reporter, started, None, labeled=labeled))


def train_into(
    out: Path,
    entries: list[Entry],
    options: Options,
    reporter: Reporter,
    started: float,
    *,
    labeled: bool,
) -> None:
    """Train in a way that can be resumed, and save the model in `out`."""
    # A run may have been killed after it saved its model, and before it could say so.
    earlier = run_that_saved(out) if options.resume else None
    check_destination(out, overwrite=options.overwrite or bool(earlier))
    with journal_for(out, options, started, reporter) as journal:
        job = Job.prepare(entries, options, reporter, started, journal, labeled=labeled)
        if journal.run == earlier:
            reporter.say(f"This run has finished already. Its model is in {out}.")
            return
        check_destination(out, overwrite=options.overwrite)
        model = _trained(job)
        model = replace(model, settings=model.settings | {"run": journal.run})
        save_model(model, out, overwrite=options.overwrite)
    reporter.say(f"Saved the {'classifier' if labeled else 'pretrained model'} in {out}.")


def _trained(job: Job) -> Model:
    return _fit(job, job.labels) if job.labels else _pretrain(job)


def _pretrain(job: Job) -> Model:
    count = len(job.images.entries)
    if count < 2:
        raise FewlabelError("Found only one image. Pretraining tells images apart, so needs more.")
    stages, settings = job.stages(Invariances())
    steps = stages.pretrain(job.budget(plan.pretraining_steps(count)))
    return job.model(stages.network, None, settings | {"pretraining_steps": steps})


def _fit(job: Job, labels: Labels) -> Model:
    """Pretrain on all the images, and then learn the labels of those that have one."""
    count, labeled = len(job.images.entries), len(labels.images)
    with job.trainer.seeded("Invariances") as rng:
        invariances = invariances_of(job.views, labels.at_most(_LABELS_FOR_INVARIANCES, rng), rng)
    stages, settings = job.stages(invariances or Invariances())

    first = plan.pretraining_steps(count) if count > labeled else 0
    pretrained = bool(first or job.start)
    # Pretraining may well miss classes that are too subtle for the judge of invariances.
    effort = plan.label_effort(labeled, stages.crop) if pretrained and invariances else 1.0
    second = plan.supervised_steps(labeled, effort)
    budget = job.budget(first + second)
    steps = stages.pretrain(budget.first(first / (first + second))) if first else 0
    head, last_steps = stages.learn_labels(labels, effort, budget.after(steps), probe=pretrained)
    settings |= {"alpha": job.options.alpha, "dropout": job.options.dropout}
    settings |= {"pretraining_steps": steps, "label_steps": last_steps}
    return job.model(stages.network, head, settings)
