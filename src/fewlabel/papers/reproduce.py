"""Run one of the papers' experiments, and write its results."""

import os
import shutil
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fewlabel.data.benchmarks import Benchmark, read_benchmark
from fewlabel.engine.hardware import Hardware
from fewlabel.engine.journal import Journal, fingerprint
from fewlabel.engine.loop import Trainer
from fewlabel.errors import FewlabelError
from fewlabel.options import Experiment, ExperimentOptions
from fewlabel.outputs import check_folder
from fewlabel.papers import disturb, disturb_presets, exemplar
from fewlabel.papers.study import Study
from fewlabel.progress import Reporter
from fewlabel.report import results
from fewlabel.report.results import Result

_JOURNAL = ".fewlabel-journal"
_SECONDS_TO_FINISH = 2.0

# Each experiment, and the size that it reads class folders at, if not at their own.
_EXPERIMENTS: dict[Experiment, tuple[Callable[[Study], Result], int | None]] = {
    "exemplar-stl10": (partial(exemplar.classification, test=exemplar.STL10), 96),
    "exemplar-cifar10": (partial(exemplar.classification, test=exemplar.CIFAR10), None),
    "exemplar-caltech101": (partial(exemplar.classification, test=exemplar.CALTECH101), 150),
    "exemplar-classes": (exemplar.class_sweep, 96),
    "exemplar-samples": (exemplar.sample_sweep, 96),
    "exemplar-merging": (exemplar.merging, 96),
    "disturb-mnist": (partial(disturb.regularisers, preset=disturb_presets.MNIST), 28),
    "disturb-svhn": (partial(disturb.regularisers, preset=disturb_presets.SVHN), 32),
    "disturb-cifar10": (partial(disturb.regularisers, preset=disturb_presets.CIFAR10), 32),
    "disturb-cifar100": (partial(disturb.regularisers, preset=disturb_presets.CIFAR100), 32),
    "disturb-imagenet": (partial(disturb.regularisers, preset=disturb_presets.IMAGENET), 256),
    "disturb-alpha": (disturb.alpha_sweep, None),
    "disturb-curves": (disturb.curves, None),
    "disturb-soft-labels": (disturb.soft_labels, None),
    "disturb-ensemble": (disturb.ensemble, None),
    "disturb-little-data": (disturb.shares, None),
    "disturb-projection": (disturb.projection, None),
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
    """`minutes` count from `started`, a `time.monotonic`."""
    _check_out(out, options)
    hardware = Hardware.choose(options.device)
    experiment, size = _EXPERIMENTS[options.experiment]
    data = read_benchmark(folder, size, reporter)
    if not options.resume:
        shutil.rmtree(out / _JOURNAL, ignore_errors=True)
    identity = asdict(replace(options, resume=False, overwrite=False)) | {
        "data": _fingerprint(data)
    }
    journal = Journal(out / _JOURNAL, identity, started)
    study = Study(
        data=data,
        options=options,
        trainer=Trainer(hardware=hardware, seed=options.seed, reporter=reporter, journal=journal),
        journal=journal,
        out=out,
        deadline=options.minutes and journal.origin + 60 * options.minutes - _SECONDS_TO_FINISH,
    )
    result = experiment(study)
    facts = {
        "experiment": options.experiment,
        "hardware": f"{hardware}, {torch.get_num_threads()} threads",
        "minutes": round((time.monotonic() - journal.origin) / 60, 1),
    }
    method = f"{result.method} It took {facts['minutes']} minutes on {facts['hardware']}."
    result = replace(result, method=method, summary=result.summary | facts)
    result.write(out)
    journal.discard()
    return result


def _check_out(out: Path, options: ExperimentOptions) -> None:
    unfinished = (out / _JOURNAL).is_dir()
    if unfinished and not (options.resume or options.overwrite):
        raise FewlabelError(
            f"{out} holds an unfinished run. Go on with --resume, or start again with --overwrite."
        )
    own_files = [_JOURNAL] if unfinished else results.FILES
    overwrite = options.overwrite or unfinished
    check_folder(out, own_files, overwrite=overwrite, may_hold=[*results.FILES, "model"])
    if options.init and out.resolve() in Path(options.init).resolve().parents:
        raise FewlabelError(f"--init lies inside {out}. Choose another folder for these results.")


def _fingerprint(data: Benchmark) -> str:
    splits = [split for split in (data.train, data.test) if split]
    unlabeled = np.empty(0) if data.unlabeled is None else data.unlabeled
    return fingerprint(unlabeled, *(array for s in splits for array in (s.pixels, s.labels)))
