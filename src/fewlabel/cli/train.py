"""The commands that train a model."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fewlabel.cli.common import (
    DATA_HELP,
    Device,
    Images,
    LabelColumn,
    Minutes,
    Overwrite,
    PathColumn,
    Quiet,
    Resume,
    Seed,
    Stack,
    begin,
    options_from,
)
from fewlabel.config import Flips, Method, Options

Out = Annotated[Path, Option(metavar="MODEL", help="The model folder to write.")]
Steps = Annotated[int | None, Option(metavar="N", help="Training steps, in place of --minutes.")]
Size = Annotated[int | None, Option(metavar="PX", help="The side that images are resized to.")]
Init = Annotated[
    str | None, Option(metavar="MODEL", help="Start from this model, or timm hub name or folder.")
]
Layers = Annotated[str | None, Option(metavar="NOTATION", help="Such as 64c5-64c5-128f.")]
Pretraining = Annotated[Method | None, Option(help="How to pretrain.")]
Flipping = Annotated[Flips | None, Option(help="Which flips keep an image in its class.")]
Turns = Annotated[bool | None, Option(help="Whether quarter turns keep an image in its class.")]
Colour = Annotated[
    float | None, Option(metavar="S", help="Strength of colour changes: 0 none, 1 strong.")
]


def fit(
    context: typer.Context,
    data: Annotated[list[Path], Argument(metavar="DATA", help=DATA_HELP)],
    out: Out,
    unlabeled: Annotated[
        list[Path] | None, Option(metavar="IMAGES", help="More images to learn from. Repeatable.")
    ] = None,
    minutes: Minutes = None,
    steps: Steps = None,
    seed: Seed = Options.seed,
    size: Size = None,
    device: Device = Options.device,
    init: Init = None,
    network: Layers = None,
    method: Pretraining = None,
    flips: Flipping = None,
    turns: Turns = None,
    colour: Colour = None,
    crop: Annotated[
        float | None, Option(metavar="SHARE", help="Of the side, that a labeled view shows.")
    ] = None,
    alpha: Annotated[float, Option(help="DisturbLabel's noise rate.")] = Options.alpha,
    dropout: Annotated[float, Option(help="Dropout's rate on the features.")] = Options.dropout,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
    group_column: Annotated[
        str | None, Option(metavar="NAME", help="A table's column of groups, such as patients.")
    ] = None,
    stack: Stack = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Train a classifier on a few labels and any unlabeled images.

    Size, flips, turns, colour strength and crop are chosen from the data, unless given.
    """
    started, options, reporter = (
        time.monotonic(),
        options_from(context, Options),
        begin(quiet=quiet),
    )
    from fewlabel import fit as recipe
    from fewlabel.data.sources import find_training_data
    from fewlabel.report import report

    page, metrics = map(report.checked_destination, report.files_beside(out))
    find = partial(find_training_data, data, None, unlabeled or None, reading=options)
    trained = recipe.train_into(out, find, options, reporter, started, labeled=True)
    if trained and trained.findings:
        report.write_metrics(metrics, trained.findings)
        report.write_fit_report(page, trained.model, trained.findings)
        reporter.say(f"The report is {page}.")


def pretrain(
    context: typer.Context,
    images: Images,
    out: Out,
    minutes: Minutes = None,
    steps: Steps = None,
    seed: Seed = Options.seed,
    size: Size = None,
    device: Device = Options.device,
    init: Init = None,
    network: Layers = None,
    method: Pretraining = None,
    flips: Flipping = None,
    turns: Turns = None,
    colour: Colour = None,
    path_column: PathColumn = None,
    stack: Stack = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Learn features from images without labels.

    With no labels to ask, the views use no flips, no turns and medium colour changes, unless given.
    """
    started, options, reporter = (
        time.monotonic(),
        options_from(context, Options),
        begin(quiet=quiet),
    )
    from fewlabel import fit as recipe
    from fewlabel.data.sources import find_images

    find = partial(find_images, images, purpose="train", reading=options)
    recipe.train_into(out, find, options, reporter, started, labeled=False)


def demo(
    context: typer.Context,
    minutes: Minutes = None,
    steps: Steps = None,
    seed: Seed = Options.seed,
    device: Device = Options.device,
) -> None:
    """Run fit for a minute on a sample of Fashion-MNIST."""
    started, options, reporter = (
        time.monotonic(),
        options_from(context, Options),
        begin(quiet=False),
    )
    from fewlabel.demo import run_demo

    scores = run_demo(
        options if minutes or steps else replace(options, minutes=1), reporter, started
    )
    typer.echo(f"Test accuracy: {scores.accuracy:.1%} on {scores.images:,} images")
