"""The commands for the two papers."""

import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fewlabel.cli.common import (
    Device,
    Images,
    Minutes,
    Overwrite,
    PathColumn,
    Quiet,
    Resume,
    Seed,
    Stack,
    begin,
    check_suffix,
    options_from,
)
from fewlabel.config import Experiment, ExperimentOptions, PresetName

Settings = Annotated[PresetName | None, Option(help="Exemplar-CNN: whose settings to use.")]


def reproduce(
    context: typer.Context,
    experiment: Annotated[Experiment, Argument(metavar="EXPERIMENT", help="One of those above.")],
    data: Annotated[Path, Argument(metavar="DATA", help="Official files, or class folders.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the results.")],
    minutes: Minutes = None,
    steps: Annotated[int | None, Option(metavar="N", help="Steps for each run.")] = None,
    seed: Seed = ExperimentOptions.seed,
    device: Device = ExperimentOptions.device,
    network: Annotated[
        str | None, Option(metavar="NOTATION", help="Other layers, or bignet.")
    ] = None,
    seeds: Annotated[int | None, Option(metavar="N", help="DisturbLabel: runs to average.")] = None,
    settings: Settings = None,
    classes: Annotated[int | None, Option(metavar="N", help="Exemplar-CNN: classes.")] = None,
    samples: Annotated[int | None, Option(metavar="K", help="Exemplar-CNN: views a class.")] = None,
    merge: Annotated[bool, Option("--merge", help="Exemplar-CNN: merge similar classes.")] = False,
    init: Annotated[Path | None, Option(metavar="MODEL", help="Exemplar-CNN: score this.")] = None,
    stack: Stack = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Run one of the papers' experiments.

    \b
    Exemplar-CNN: exemplar-stl10, exemplar-cifar10, exemplar-caltech101,
      exemplar-classes, exemplar-samples, exemplar-merging
    DisturbLabel: disturb-mnist, disturb-svhn, disturb-cifar10, disturb-cifar100,
      disturb-imagenet, disturb-alpha, disturb-curves, disturb-soft-labels,
      disturb-ensemble, disturb-little-data, disturb-projection

    It follows the whole schedule, or a shortened one under --minutes or --steps, and writes a
    table and a figure.
    """
    started, options = time.monotonic(), options_from(context, ExperimentOptions)
    reporter = begin(quiet=quiet)
    from fewlabel.papers.reproduce import run

    typer.echo(run(options, data, out, reporter, started).format_markdown())


def preview(
    images: Images,
    out: Annotated[Path, Option(metavar="FILE.png", help="The picture to write.")],
    settings: Settings = "paper",
    seed: Seed = 0,
    path_column: PathColumn = None,
    stack: Stack = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw Exemplar-CNN's seed patches and transformed views."""
    check_suffix(out, ".png")
    from fewlabel.papers.exemplar.presets import PRESETS
    from fewlabel.papers.exemplar.preview import preview

    chosen = PRESETS[settings or "paper"].settings
    preview(
        images, out, chosen, seed=seed, path_column=path_column, stack=stack, overwrite=overwrite
    )
