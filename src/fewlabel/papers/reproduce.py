"""Run one of the papers' experiments, and write its results."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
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


@dataclass(frozen=True)
class _Plan:
    """An experiment's function, and how it reads class folders: see `read_benchmark`."""

    measure: Callable[[ExperimentContext], Result]
    size: int | None = None
    reserve: bool = False


def _plan_evaluation(
    evaluation: exemplar.Evaluation, size: int | None = None, *, reserve: bool = False
) -> _Plan:
    return _Plan(partial(exemplar.evaluate_features, evaluation=evaluation), size, reserve)


def _plan_table(preset: disturb_presets.Preset, size: int) -> _Plan:
    return _Plan(partial(disturb.compare_regularisers, preset=preset), size)


_EXPERIMENTS: dict[Experiment, _Plan] = {
    "exemplar-stl10": _plan_evaluation(exemplar.STL10, size=96),
    "exemplar-cifar10": _plan_evaluation(exemplar.CIFAR10),
    "exemplar-caltech101": _plan_evaluation(exemplar.CALTECH101, size=150, reserve=True),
    "exemplar-classes": _Plan(exemplar.sweep_classes, size=96),
    "exemplar-samples": _Plan(exemplar.sweep_samples, size=96),
    "exemplar-merging": _Plan(exemplar.compare_merging, size=96),
    "disturb-mnist": _plan_table(disturb_presets.MNIST, size=28),
    "disturb-svhn": _plan_table(disturb_presets.SVHN, size=32),
    "disturb-cifar10": _plan_table(disturb_presets.CIFAR10, size=32),
    "disturb-cifar100": _plan_table(disturb_presets.CIFAR100, size=32),
    "disturb-imagenet": _plan_table(disturb_presets.IMAGENET, size=256),
    "disturb-alpha": _Plan(disturb.sweep_alpha),
    "disturb-curves": _Plan(disturb.record_curves),
    "disturb-soft-labels": _Plan(disturb.compare_soft_labels),
    "disturb-ensemble": _Plan(disturb.compare_ensemble),
    "disturb-little-data": _Plan(disturb.sweep_data_share),
    "disturb-projection": _Plan(disturb.project_labels),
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
    plan = _EXPERIMENTS[options.experiment]
    with open_checkpointer(out, options, started, reporter) as checkpointer:
        data = read_benchmark(
            folder,
            plan.size,
            reporter,
            options.stack,
            validating=options.validation,
            reserve=plan.reserve,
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
        result = plan.measure(context)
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
