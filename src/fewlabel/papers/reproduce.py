"""Run one of the papers' experiments, and write its results."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fewlabel.config import Experiment, ExperimentOptions
from fewlabel.engine.checkpoint import open_checkpointer
from fewlabel.engine.hardware import Hardware
from fewlabel.engine.trainer import Trainer
from fewlabel.errors import FewlabelError, format_count
from fewlabel.outputs import OutputFolder
from fewlabel.papers import results
from fewlabel.papers.context import ExperimentContext
from fewlabel.papers.datasets import read_benchmark
from fewlabel.papers.disturb import experiments as disturb
from fewlabel.papers.disturb import presets as disturb_presets
from fewlabel.papers.exemplar import experiments as exemplar
from fewlabel.papers.results import Result
from fewlabel.progress import Reporter

_SECONDS_TO_FINISH = 2.0

# Each experiment, and the size that it reads class folders at, if not at their own.
_EXPERIMENTS: dict[Experiment, tuple[Callable[[ExperimentContext], Result], int | None]] = {
    "exemplar-stl10": (partial(exemplar.evaluate_features, evaluation=exemplar.STL10), 96),
    "exemplar-cifar10": (partial(exemplar.evaluate_features, evaluation=exemplar.CIFAR10), None),
    "exemplar-caltech101": (
        partial(exemplar.evaluate_features, evaluation=exemplar.CALTECH101),
        150,
    ),
    "exemplar-classes": (exemplar.sweep_classes, 96),
    "exemplar-samples": (exemplar.sweep_samples, 96),
    "exemplar-merging": (exemplar.compare_merging, 96),
    "disturb-mnist": (partial(disturb.compare_regularisers, preset=disturb_presets.MNIST), 28),
    "disturb-svhn": (partial(disturb.compare_regularisers, preset=disturb_presets.SVHN), 32),
    "disturb-cifar10": (partial(disturb.compare_regularisers, preset=disturb_presets.CIFAR10), 32),
    "disturb-cifar100": (
        partial(disturb.compare_regularisers, preset=disturb_presets.CIFAR100),
        32,
    ),
    "disturb-imagenet": (
        partial(disturb.compare_regularisers, preset=disturb_presets.IMAGENET),
        256,
    ),
    "disturb-alpha": (disturb.sweep_alpha, None),
    "disturb-curves": (disturb.record_curves, None),
    "disturb-soft-labels": (disturb.compare_soft_labels, None),
    "disturb-ensemble": (disturb.compare_ensemble, None),
    "disturb-little-data": (disturb.sweep_data_share, None),
    "disturb-projection": (disturb.project_labels, None),
}


def reproduce(
    experiment: Experiment,
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    verbose: bool = True,
    **options: Any,
) -> Result:
    """Do what `fewlabel reproduce` does. `options` are the command's, such as `minutes=15`."""
    settings = ExperimentOptions(experiment=experiment, **options)
    return run(settings, Path(data), Path(out), Reporter(verbose=verbose), time.monotonic())


def run(
    options: ExperimentOptions, folder: Path, out: Path, reporter: Reporter, started: float
) -> Result:
    """Run an experiment and write its results. `minutes` count from `started`, a monotonic time."""
    output = OutputFolder(out, results.read_manifest, overwrite=options.overwrite)
    if options.init and out.resolve() in Path(options.init).resolve().parents:
        raise FewlabelError(f"--init lies inside {out}. Choose another folder for these results.")
    hardware = Hardware.choose(options.device)
    experiment, size = _EXPERIMENTS[options.experiment]
    with open_checkpointer(out, options, started, reporter) as checkpointer:
        data = read_benchmark(
            folder,
            size,
            reporter,
            options.stack,
            validating=options.validation,
            reserve=options.experiment == "exemplar-caltech101",
        )
        started = checkpointer.begin(data=data.list_arrays())
        trainer = Trainer(
            hardware=hardware, seed=options.seed, reporter=reporter, checkpointer=checkpointer
        )
        deadline = options.minutes and started + 60 * options.minutes - _SECONDS_TO_FINISH
        context = ExperimentContext(
            data=data,
            options=options,
            trainer=trainer,
            checkpointer=checkpointer,
            deadline=deadline,
        )
        result = experiment(context)
        facts = {
            "experiment": options.experiment,
            "scored_on": data.describe_scored(),
            "hardware": f"{hardware}, {format_count(torch.get_num_threads(), 'thread')}",
            "minutes": round((time.monotonic() - started) / 60, 1),
        }
        method = f"{result.method} It took {facts['minutes']} minutes on {facts['hardware']}."
        result = replace(result, method=method, summary=result.summary | facts)
        if data.validating:
            result = result.mark_as_validation()
        result.write(output)
    return result
