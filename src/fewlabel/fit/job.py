"""What `fit` and `pretrain` begin with: the images on the device, and the time that is left."""

import importlib
import time
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from fewlabel.augment import Transformations, Views
from fewlabel.augment.windows import Indices
from fewlabel.config import Options
from fewlabel.data.images import Entry
from fewlabel.data.reader import ImageSet
from fewlabel.engine.budget import Budget
from fewlabel.engine.checkpoint import Checkpointer
from fewlabel.engine.distributed import SINGLE_PROCESS
from fewlabel.engine.hardware import Hardware
from fewlabel.engine.trainer import Trainer, check_finite
from fewlabel.fit import plan
from fewlabel.fit.intake import labels_in, read_for_training, with_few_unlabeled
from fewlabel.fit.invariances import Invariances
from fewlabel.fit.labels import Labels
from fewlabel.fit.stages import Stages
from fewlabel.fit.start import Pretrained, start_from
from fewlabel.inference.model import Head, Model, Seen
from fewlabel.models.network import Network
from fewlabel.progress import SILENT, Reporter

_SECONDS_TO_FINISH, _SHARE_TO_FINISH = 1.0, 0.01
_LEAST_SECONDS_OF_TRAINING = 2.0
_SHRINKING_TO_MENTION = 4


@dataclass(frozen=True)
class Job:
    """`start` is what --init names. A job for `pretrain` has no `labels`.

    `side` is that of a typical image, before it was resized.
    """

    options: Options
    trainer: Trainer
    start: Model | None
    images: ImageSet
    side: int
    labels: Labels | None
    deadline: float | None

    @classmethod
    def prepare(
        cls,
        entries: list[Entry],
        options: Options,
        reporter: Reporter,
        started: float,
        checkpointer: Checkpointer | None,
        *,
        labeled: bool,
    ) -> Self:
        """`minutes` count from `started`, a `time.monotonic`."""
        if labeled:
            Labels.of(entries)  # any fault in them shows before the long reading
        process_group = checkpointer.process_group if checkpointer else SINGLE_PROCESS
        hardware, start = Hardware.choose(options.device, process_group), start_from(options)
        hardware = replace(hardware, bfloat16=process_group.all_agree(hardware.bfloat16))
        model = start if isinstance(start, Model) else None
        if model and model.settings.get("method") == "marks" and not options.method:
            options = replace(options, method="marks")
        largest, most = None, len(entries)
        if options.method == "marks":
            largest, most = plan.MARKS_SIZES[-1], plan.MARKS_POOL
        elif isinstance(start, Pretrained) or (model and model.network.backbone):
            largest, most = plan.BACKBONE_SIZE, plan.BACKBONE_POOL
        elif start and labeled:
            most = plan.POOL
        entries = with_few_unlabeled(entries, most, reporter)

        before_reading = time.monotonic()
        images, side = read_for_training(
            entries, reporter, size=options.size, largest=largest, start=model, stack=options.stack
        )
        reading = time.monotonic() - before_reading
        labels = labels_in(images, reporter) if labeled else None
        extra = reading if options.minutes and reading > 60 * options.minutes / 3 else 0.0
        if extra:
            reporter.say(f"Reading took {reading:.0f} s, over a third of the time: adding that.")
        started += extra
        if isinstance(start, Pretrained):
            start = start.model(images.preprocessing, options.size or plan.BACKBONE_SIZE)
        if checkpointer:
            weights = start.layers().state_dict().values() if start else []
            started = checkpointer.begin(
                extra,
                images=[images.hashes],
                labels=[np.array([repr(entry.label) for entry in images.entries])],
                groups=[np.array([repr(entry.group) for entry in images.entries])],
                starting_weights=[weight.numpy().ravel() for weight in weights],
            )
        deadline = options.minutes and (
            started + 60 * options.minutes * (1 - _SHARE_TO_FINISH) - _SECONDS_TO_FINISH
        )
        trainer = Trainer(
            hardware=hardware,
            seed=options.seed,
            reporter=reporter,
            checkpointer=checkpointer,
            process_group=process_group,
        )
        return cls(options, trainer, start, images, side, labels, deadline)

    def for_marks(self) -> Self:
        """The same job, with the images read again, at a size that shows small marks."""
        options, reporter = self.options, self.trainer.reporter
        entries = with_few_unlabeled(self.images.entries, plan.MARKS_POOL, reporter)
        images, _ = read_for_training(
            entries, reporter, size=options.size, largest=plan.MARKS_SIZES[-1], stack=options.stack
        )
        images = replace(images, failures=self.images.failures | images.failures)
        labels = labels_in(images, SILENT)
        return replace(self, options=replace(options, method="marks"), images=images, labels=labels)

    @cached_property
    def views(self) -> Views:
        preprocessing, device = self.images.preprocessing, self.trainer.hardware.device
        pixels = torch.from_numpy(self.images.pixels).to(device)
        return Views(pixels, preprocessing, Transformations(), preprocessing.size)

    def budget(self, default_steps: int) -> Budget:
        if self.deadline:
            importlib.import_module("torch._dynamo")  # the first optimiser would, for a second
            soonest = time.monotonic() + _LEAST_SECONDS_OF_TRAINING
            if soonest > self.deadline and not self.options.resume:
                self.trainer.reporter.warn("Starting took most of the time, so this will run over.")
            return Budget(deadline=max(self.deadline, soonest))
        return Budget(steps=self.options.steps or default_steps)

    def learned_before(self) -> Indices:
        """The images whose labels the starting model may have learned."""
        if not (self.start and len(self.start.seen.labeled)):
            return np.arange(0)
        comparable = self.start.preprocessing == self.images.preprocessing
        return np.flatnonzero(
            np.isin(self.images.hashes, self.start.seen.labeled) | (not comparable)
        )

    def unjudged_invariances(self) -> Invariances:
        """A mark is one wherever it lies, and whichever way it points."""
        marks = Invariances(flips="both", turns=True, colour=0.3, crop=1.0)
        return marks if self.options.method == "marks" else Invariances()

    def stages(self, invariances: Invariances) -> tuple[Stages, Invariances]:
        """The stages, and their invariances: the user's options over those given."""
        options, preprocessing = self.options, self.images.preprocessing
        invariances = invariances.overridden_by(options)
        colour = max(invariances.colour, plan.LEAST_PRETRAINING_COLOUR)
        pretraining = replace(invariances, colour=colour).overridden_by(options).transformations()
        pace = plan.Pace.usual(preprocessing.size, invariances.crop, invariances.colour)
        notation = plan.default_network(
            preprocessing.size, options.minutes, *invariances.symmetries[:1]
        )
        if options.method == "marks":
            pace, notation = plan.Pace.for_marks(preprocessing.size), plan.MARKS_NETWORK
        network = self._network(options.network or notation, pace.pretraining.view)
        if self.start and self.labels and network.invariance not in (None, *invariances.symmetries):
            self.trainer.reporter.say("The starting model ignores direction; this one will not.")
            network.drop_invariance()
        if network.backbone:
            pace = plan.Pace.for_backbone(preprocessing.size, invariances.crop)
        if self.labels and plan.has_plenty(self.labels):
            colour = min(invariances.colour, plan.MOST_COLOUR_FOR_PLENTY)
            invariances = replace(invariances, colour=colour).overridden_by(options)
        views = replace(self.views, augmentations=invariances.transformations())
        network.to(self.trainer.hardware.device)
        return Stages(self.trainer, network, views, options, pace, pretraining), invariances

    def announce(self, invariances: Invariances) -> None:
        reporter, size = self.trainer.reporter, self.images.preprocessing.size
        if self.side > _SHRINKING_TO_MENTION * size:
            reporter.say(
                f"At {size} px, the images are under 1/{_SHRINKING_TO_MENTION} of their size. "
                "If small details tell the classes apart, raise --size."
            )
        place = str(self.trainer.hardware)
        if (processes := self.trainer.process_group.size) > 1:
            place += f" by {processes} processes"
        reporter.say(f"Training on {place} at {size} px. Views use {invariances}.")

    def model(
        self, network: Network, head: Head | None, views: Invariances, settings: dict[str, Any]
    ) -> Model:
        """The finished model."""
        hashes, labels, options = self.images.hashes, self.labels, self.options
        seen = self.start.seen if self.start else Seen()
        given = {"seed": options.seed, "minutes": options.minutes, "method": options.method}
        settings = settings | {"options": options.export_user_choices()}
        model = Model(
            preprocessing=self.images.preprocessing,
            network=network,
            head=head,
            classes=labels.classes if labels else [],
            settings=given | asdict(views) | {"turns": bool(views.turns)} | settings,
            seen=seen.including(hashes, labeled=hashes[labels.images] if labels else hashes[:0]),
        )
        check_finite("Training", model.layers().state_dict().values())
        return model

    def _network(self, notation: str, view: int) -> Network:
        bands = self.images.preprocessing.bands
        if self.start:
            return self.start.network
        with self.trainer.fork_rng("Network"):
            network = Network(notation, bands=bands, size=view)
        network.measure_inputs(self.views.sample().cpu())
        return network
