"""The commands for the two papers."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fewlabel.cli.common import (
    Images,
    Quiet,
    begin,
    check_suffix,
    print_result,
)
from fewlabel.cli.options import add_options
from fewlabel.config import Experiment, ExperimentOptions, PresetName, Reading, SeededOptions
from fewlabel.declarations import list_declarations

# An experiment reads official files or class folders, never a table.
_UNUSED_BY_EXPERIMENTS = {option.name for option in list_declarations(Reading)} - {"stack"}


@add_options(ExperimentOptions, without=_UNUSED_BY_EXPERIMENTS)
def reproduce(
    experiment: Annotated[Experiment, Argument(metavar="EXPERIMENT", help="One of those above.")],
    data: Annotated[Path, Argument(metavar="DATA", help="Official files, or class folders.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the results.")],
    *,
    options: ExperimentOptions,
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
    started, reporter = time.monotonic(), begin(quiet=quiet)
    from fewlabel.papers.reproduce import run

    print_result(run(options, data, out, reporter, started).format_markdown())


@add_options(SeededOptions, without=["device"])
def preview(
    images: Images,
    out: Annotated[Path, Option(metavar="FILE.png", help="The picture to write.")],
    settings: Annotated[PresetName, Option(help="Whose transformations to draw.")] = "paper",
    *,
    options: SeededOptions,
) -> None:
    """Draw Exemplar-CNN's seed patches and transformed views."""
    check_suffix(out, ".png")
    from fewlabel.papers.exemplar.presets import PRESETS
    from fewlabel.papers.exemplar.preview import preview

    preview(images, out, PRESETS[settings].settings, **vars(options))
