"""Set a run up: choose its encoders, read its images, and plan its budget."""

import importlib
import math
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fewlabel.config import Options
from fewlabel.data.images import Entry
from fewlabel.data.reader import ImageSet, measure_typical_shape
from fewlabel.engine.budget import Budget
from fewlabel.engine.checkpoint import Checkpointer
from fewlabel.engine.distributed import SINGLE_PROCESS
from fewlabel.engine.hardware import Hardware
from fewlabel.engine.trainer import Trainer
from fewlabel.errors import FewlabelError
from fewlabel.fit.budget_plan import BudgetPlan
from fewlabel.fit.context import RunContext
from fewlabel.fit.encoders import Encoder, Request, choose_encoders
from fewlabel.fit.labels import Labels
from fewlabel.fit.reading import read_for_training
from fewlabel.inference.model import Model
from fewlabel.inference.model_folder import load_model
from fewlabel.progress import Reporter

_POOL_PIXELS = 2**28  # of the unlabeled images that are read, for every five minutes or less
_LABELED_PIXELS = 2**30
_SECONDS_TO_FINISH, _SHARE_TO_FINISH = 3.0, 0.04  # kept back for the last probes and the report
_LEAST_SECONDS_OF_TRAINING = 2.0


@dataclass(frozen=True)
class PreparedRun:
    """A run whose images are read. It is `labeled` for `fit`, and not for `pretrain`."""

    context: RunContext
    encoders: list[Encoder]
    labeled: bool


def prepare_run(
    entries: list[Entry],
    options: Options,
    reporter: Reporter,
    started: float,
    checkpointer: Checkpointer | None,
    *,
    labeled: bool,
) -> PreparedRun:
    """Do all that comes before training. `minutes` count from `started`, a `time.monotonic`."""
    if labeled:
        Labels.from_entries(entries)  # so that a fault in them shows before the long reading
    process_group = checkpointer.process_group if checkpointer else SINGLE_PROCESS
    hardware = Hardware.choose(options.device, process_group)
    hardware = replace(hardware, bfloat16=process_group.all_agree(hardware.bfloat16))
    start, before_reading = _load_starting_model(options), time.monotonic()
    stack = options.stack or (start.preprocessing.stack if start else None)
    shape = measure_typical_shape(entries, stack)
    request = Request(
        options=options,
        side=max(*shape, 8) if shape else 64,
        labeled=labeled,
        start=start,
        reporter=reporter,
        process_group=process_group,
    )
    encoders = choose_encoders(request)
    # Images are stored at the largest size that an encoder needs, and never enlarged.
    needed = min(request.side, max(encoder.settings.size for encoder in encoders))
    # Tens of thousands of labeled images are stored smaller, or they would fill the disk.
    labels = 1 + sum(entry.label is not None for entry in entries)
    needed = min(needed, max(64, math.isqrt(_LABELED_PIXELS // labels)))
    size = options.size or (start.preprocessing.size if start else needed)
    images = read_for_training(
        entries,
        reporter,
        size=size,
        stack=stack,
        like=start.preprocessing if start else None,
        most_unlabeled=int(_POOL_PIXELS * max(1, (options.minutes or 0) / 5)) // size**2,
    )
    reading = time.monotonic() - before_reading
    extra = reading if options.minutes and reading > 60 * options.minutes / 3 else 0.0
    if extra:
        reporter.say(f"Reading took {reading:.0f} s, over a third of the time: adding that.")
    started += extra
    if checkpointer:
        started = checkpointer.begin(extra, **_identify_data(images, encoders, start))
    trainer = Trainer(
        hardware=hardware,
        seed=options.seed,
        reporter=reporter,
        checkpointer=checkpointer,
        process_group=process_group,
    )
    processes = f" by {process_group.size} processes" if process_group.size > 1 else ""
    reporter.say(f"Training on {hardware}{processes}.")
    plan = BudgetPlan(_make_budget(options, started, reporter))
    context = RunContext(
        options=options, trainer=trainer, plan=plan, images=images, image_shape=shape, start=start
    )
    return PreparedRun(context, encoders, labeled)


def _load_starting_model(options: Options) -> Model | None:
    """Load the model of --init, unless that names a timm backbone or nothing."""
    if (options.network or "").startswith("timm:"):
        raise FewlabelError("As a network, a backbone would have no weights. Give it as --init.")
    if not options.starting_model or options.hub_name:
        return None
    folder = Path(options.starting_model).expanduser()
    return None if (folder / "config.json").is_file() else load_model(folder)


def _identify_data(
    images: ImageSet, encoders: list[Encoder], start: Model | None
) -> dict[str, list[np.ndarray]]:
    """List what must be the same when a run is resumed, and in all its processes."""
    weights = start.collect_modules().state_dict().values() if start else []
    return {
        "images": [images.hashes],
        "labels": [np.array([repr(entry.label) for entry in images.entries])],
        "groups": [np.array([repr(entry.group) for entry in images.entries])],
        "encoders": [np.array([encoder.identify() for encoder in encoders])],
        "starting_weights": [weight.numpy().ravel() for weight in weights],
    }


def _make_budget(options: Options, started: float, reporter: Reporter) -> Budget:
    if not options.minutes:
        return Budget(steps=options.steps)
    importlib.import_module("torch._dynamo")  # or the first optimiser would, in its stage's time
    deadline = started + 60 * options.minutes * (1 - _SHARE_TO_FINISH) - _SECONDS_TO_FINISH
    soonest = time.monotonic() + _LEAST_SECONDS_OF_TRAINING
    if soonest > deadline and not options.resume:
        reporter.warn("Starting took most of the time, so this will run over.")
    return Budget(deadline=max(deadline, soonest))
