"""`fit` and `pretrain`, from a list of images to a model."""

import importlib
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fewlabel.data.images import Entry
from fewlabel.data.reader import ImageSet
from fewlabel.engine.budget import Budget
from fewlabel.engine.hardware import Hardware
from fewlabel.engine.journal import Journal, journal_for
from fewlabel.engine.loop import Trainer
from fewlabel.errors import FewlabelError, counted, some
from fewlabel.model import Model
from fewlabel.model_folder import check_destination, load_model, save_model
from fewlabel.nets.network import Network
from fewlabel.options import Options
from fewlabel.progress import Reporter
from fewlabel.recipe import plan
from fewlabel.recipe.intake import Labels, read_for_training
from fewlabel.recipe.invariances import Invariances, invariances_of
from fewlabel.recipe.stages import Stages
from fewlabel.views import Transformations, Views

_LABELS_FOR_INVARIANCES = 500
_SECONDS_TO_FINISH = 1.0
_LEAST_SECONDS_OF_TRAINING = 2.0


def train_into(
    out: Path,
    train: Callable[[list[Entry], Options, Reporter, float, Journal], Model],
    entries: list[Entry],
    options: Options,
    reporter: Reporter,
    started: float,
) -> None:
    """Run `fit` or `pretrain` so that it can be resumed, and save the model in `out`."""
    check_destination(out, overwrite=options.overwrite)
    with journal_for(out, options, started, reporter) as journal:
        model = train(entries, options, reporter, started, journal)
        save_model(model, out, overwrite=options.overwrite)


def pretrain(
    entries: list[Entry],
    options: Options,
    reporter: Reporter,
    started: float,
    journal: Journal | None = None,
) -> Model:
    """Learn features without labels. `minutes` count from `started`, a `time.monotonic`."""
    job = _Job.prepare(entries, options, reporter, started, journal)
    count = len(job.images.entries)
    if count < 2:
        raise FewlabelError("Found only one image. Pretraining tells images apart, so needs more.")
    stages, settings = job.stages(Invariances())
    steps = stages.pretrain(job.budget(plan.pretraining_steps(count)))
    return Model(
        preprocessing=job.images.preprocessing,
        network=stages.network,
        settings=settings | {"pretraining_steps": steps},
    )


def fit(
    entries: list[Entry],
    options: Options,
    reporter: Reporter,
    started: float,
    journal: Journal | None = None,
) -> Model:
    """Pretrain on all the images, and then learn the labels of those that have one."""
    listed = Labels.of(entries)
    if options.init and len(listed.images) < len(entries):
        reporter.warn(
            "With --init, fit does not pretrain again, so it leaves out the unlabeled images. "
            "To learn from them, run pretrain --init first."
        )
        entries = [entries[row] for row in listed.images]
    job = _Job.prepare(entries, options, reporter, started, journal)
    if lost := set(listed.classes) - {entry.label for entry in job.images.entries}:
        raise FewlabelError(
            f"No image of {some(sorted(map(repr, lost)))} could be used; see above."
        )
    labels = Labels.of(job.images.entries)
    count, labeled = len(job.images.entries), len(labels.images)
    reporter.say(f"Found {labels}; and {counted(count - labeled, 'unlabeled image')}.")

    with job.trainer.seeded("Invariances") as rng:
        few = labels.at_most(_LABELS_FOR_INVARIANCES, rng)
        invariances = invariances_of(job.views, few.images, few.indices, rng)
    stages, settings = job.stages(invariances or Invariances())

    first = plan.pretraining_steps(count) if count > labeled else 0
    pretrained = bool(first or job.start)
    # Pretraining may well miss classes that are too subtle for the judge of invariances.
    effort = plan.label_effort(labeled, stages.crop) if pretrained and invariances else 1.0
    second = plan.supervised_steps(labeled, effort)
    budget = job.budget(first + second)
    steps = stages.pretrain(budget.first(first / (first + second))) if first else 0
    head, last_steps = stages.learn_labels(labels, effort, budget.after(steps), probe=pretrained)
    settings |= {"alpha": options.alpha, "dropout": options.dropout}
    return Model(
        preprocessing=job.images.preprocessing,
        network=stages.network,
        head=head,
        classes=labels.classes,
        settings=settings | {"pretraining_steps": steps, "label_steps": last_steps},
    )


@dataclass(frozen=True)
class _Job:
    """What both commands begin with: the images on the device, and the time that is left."""

    options: Options
    trainer: Trainer
    start: Model | None
    images: ImageSet
    views: Views
    deadline: float | None

    @classmethod
    def prepare(
        cls,
        entries: list[Entry],
        options: Options,
        reporter: Reporter,
        started: float,
        journal: Journal | None = None,
    ) -> "_Job":
        hardware = Hardware.choose(options.device)
        start = load_model(Path(options.init).expanduser()) if options.init else None
        before_reading = time.monotonic()
        images = read_for_training(entries, options.size, start, reporter)
        reading = time.monotonic() - before_reading
        if journal:
            labels = np.array([repr(entry.label) for entry in images.entries])
            started = journal.begin(images=[images.pixels], labels=[labels])
        deadline = None
        if options.minutes:
            deadline = started + 60 * options.minutes - _SECONDS_TO_FINISH
            if reading > 60 * options.minutes / 3:
                reporter.say(
                    f"Reading took {reading:.0f} s, over a third of the time: adding that."
                )
                deadline += reading
        rule = images.preprocessing
        pixels = torch.from_numpy(images.pixels).to(hardware.device)
        views = Views(pixels, rule, Transformations(), rule.size)
        trainer = Trainer(hardware=hardware, seed=options.seed, reporter=reporter, journal=journal)
        return cls(options, trainer, start, images, views, deadline)

    def budget(self, default_steps: int) -> Budget:
        if self.deadline:
            importlib.import_module("torch._dynamo")  # the first optimiser would, for a second
            soonest = time.monotonic() + _LEAST_SECONDS_OF_TRAINING
            if soonest > self.deadline and not self.options.resume:
                self.trainer.reporter.warn("Starting took most of the time, so this will run over.")
            return Budget(deadline=max(self.deadline, soonest))
        return Budget(steps=self.options.steps or default_steps)

    def stages(self, invariances: Invariances) -> tuple[Stages, dict[str, Any]]:
        """The stages, with the user's options over `invariances`, and the settings to save."""
        options = self.options
        invariances = invariances.overridden_by(options)
        self.trainer.reporter.say(f"Training on {self.trainer.hardware}. Views use {invariances}.")
        views = replace(self.views, changes=invariances.transformations())
        network = self.start.network if self.start else self._new_network(invariances.crop)
        settings = {"seed": options.seed, "minutes": options.minutes, "method": options.method}
        network.to(self.trainer.hardware.device)
        stages = Stages(self.trainer, network, views, options, invariances.crop)
        return stages, settings | asdict(invariances) | {"turns": bool(invariances.turns)}

    def _new_network(self, crop: float) -> Network:
        rule = self.views.rule
        notation = self.options.network or plan.default_network(rule.size)
        with self.trainer.seeded("Network"):
            network = Network(
                notation, bands=rule.bands, size=plan.pretraining_view(rule.size, crop)
            )
        network.measure_inputs(self.views.sample().cpu())
        return network
