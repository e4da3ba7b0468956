"""What `fit` and `pretrain` begin with: the images on the device, and the time that is left."""

import importlib
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from fewlabel.data.images import Entry
from fewlabel.data.reader import ImageSet
from fewlabel.engine.budget import Budget
from fewlabel.engine.hardware import Hardware
from fewlabel.engine.journal import Journal
from fewlabel.engine.loop import Trainer, check_finite
from fewlabel.model import Head, Model, Seen
from fewlabel.model_folder import load_model
from fewlabel.nets.network import Network
from fewlabel.options import Options
from fewlabel.progress import Reporter
from fewlabel.recipe import plan
from fewlabel.recipe.intake import Labels, read_for_training
from fewlabel.recipe.invariances import Invariances
from fewlabel.recipe.stages import Stages
from fewlabel.views import Transformations, Views

_SECONDS_TO_FINISH = 1.0
_LEAST_SECONDS_OF_TRAINING = 2.0


@dataclass(frozen=True)
class Job:
    """`start` is the model of --init. A job for `pretrain` has no `labels`."""

    options: Options
    trainer: Trainer
    start: Model | None
    images: ImageSet
    labels: Labels | None
    views: Views
    deadline: float | None

    @classmethod
    def prepare(
        cls,
        entries: list[Entry],
        options: Options,
        reporter: Reporter,
        started: float,
        journal: Journal | None,
        *,
        labeled: bool,
    ) -> Self:
        """`minutes` count from `started`, a `time.monotonic`."""
        if labeled:
            rows = Labels.of(entries).images  # any fault in them shows before the long reading
            if options.init and len(rows) < len(entries):
                reporter.warn(
                    "With --init, fit does not pretrain again, so it leaves out the unlabeled "
                    "images. To learn from them, run pretrain --init first."
                )
                entries = [entries[row] for row in rows]
        hardware = Hardware.choose(options.device)
        start = load_model(Path(options.init).expanduser()) if options.init else None
        before_reading = time.monotonic()
        images = read_for_training(entries, options.size, start, reporter, options.stack)
        reading = time.monotonic() - before_reading
        labels = Labels.found_in(images, reporter) if labeled else None
        extra = reading if options.minutes and reading > 60 * options.minutes / 3 else 0.0
        if extra:
            reporter.say(f"Reading took {reading:.0f} s, over a third of the time: adding that.")
        started += extra
        if journal:
            weights = start.layers().state_dict().values() if start else []
            started = journal.begin(
                extra,
                images=[images.fingerprints],
                labels=[np.array([repr(entry.label) for entry in images.entries])],
                groups=[np.array([repr(entry.group) for entry in images.entries])],
                starting_weights=[weight.numpy().ravel() for weight in weights],
            )
        deadline = options.minutes and started + 60 * options.minutes - _SECONDS_TO_FINISH
        rule = images.preprocessing
        pixels = torch.from_numpy(images.pixels).to(hardware.device)
        views = Views(pixels, rule, Transformations(), rule.size)
        trainer = Trainer(hardware=hardware, seed=options.seed, reporter=reporter, journal=journal)
        return cls(options, trainer, start, images, labels, views, deadline)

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

    def model(self, network: Network, head: Head | None, settings: dict[str, Any]) -> Model:
        """The finished model."""
        prints, labels = self.images.fingerprints, self.labels
        seen = self.start.seen if self.start else Seen()
        model = Model(
            preprocessing=self.images.preprocessing,
            network=network,
            head=head,
            classes=labels.classes if labels else [],
            settings=settings,
            seen=seen.including(prints, labeled=prints[labels.images] if labels else prints[:0]),
        )
        check_finite("Training", model.layers().state_dict().values())
        return model

    def _new_network(self, crop: float) -> Network:
        rule = self.views.rule
        notation = self.options.network or plan.default_network(rule.size)
        with self.trainer.seeded("Network"):
            network = Network(
                notation, bands=rule.bands, size=plan.pretraining_view(rule.size, crop)
            )
        network.measure_inputs(self.views.sample().cpu())
        return network
