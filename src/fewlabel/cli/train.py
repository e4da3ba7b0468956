"""The commands that train a model."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fewlabel.cli.common import (
    DATA_HELP,
    Images,
    Quiet,
    begin,
    print_result,
)
from fewlabel.cli.options import add_options
from fewlabel.config import Options
from fewlabel.declarations import Scope

if TYPE_CHECKING:
    from fewlabel.fit.findings import Trained

Out = Annotated[Path, Option(metavar="MODEL", help="The model folder to write.")]


@add_options(Options, Scope.FIT)
def fit(
    data: Annotated[list[Path], Argument(metavar="DATA", help=DATA_HELP)],
    out: Out,
    unlabeled: Annotated[
        list[Path] | None, Option(metavar="IMAGES", help="More images to learn from. Repeatable.")
    ] = None,
    *,
    options: Options,
    quiet: Quiet = False,
) -> None:
    """Train a classifier on a few labels and any unlabeled images.

    Size, flips, turns, colour strength and crop are chosen from the data, unless given.
    """
    started, reporter = time.monotonic(), begin(quiet=quiet)
    from fewlabel.data.sources import find_training_data
    from fewlabel.fit import train_into
    from fewlabel.report.report import FitReports

    reports = FitReports.prepare(out, overwrite=options.overwrite, reads=[data, unlabeled])

    def write_reports(trained: "Trained") -> None:
        reports.write(trained)
        reporter.say(f"The report is {reports.page.path}.")

    find = partial(find_training_data, data, None, unlabeled or None, reading=options)
    train_into(out, find, options, reporter, started, labeled=True, finish=write_reports)


@add_options(Options)
def pretrain(
    images: Images,
    out: Out,
    *,
    options: Options,
    quiet: Quiet = False,
) -> None:
    """Learn features from images without labels.

    Unless you set them, it uses no flips, no turns and medium colour augmentation.
    """
    started, reporter = time.monotonic(), begin(quiet=quiet)
    from fewlabel.data.sources import find_images
    from fewlabel.fit import train_into

    find = partial(find_images, images, purpose="train", reading=options)
    train_into(out, find, options, reporter, started, labeled=False)


@add_options(Options, only=["minutes", "steps", "seed", "device"])
def demo(
    *,
    options: Options,
) -> None:
    """Run fit for a minute on a sample of Fashion-MNIST."""
    started, reporter = time.monotonic(), begin(quiet=False)
    from fewlabel.demo import run_demo

    scores = run_demo(
        options if options.minutes or options.steps else replace(options, minutes=1),
        reporter,
        started,
    )
    print_result(f"Test accuracy: {scores.accuracy:.1%} on {scores.images:,} images")
