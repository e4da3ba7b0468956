"""The commands that help with labelling."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fewlabel.cli.common import (
    Images,
    ModelFolder,
    Quiet,
    begin,
    check_suffix,
    load,
)
from fewlabel.cli.options import add_options
from fewlabel.config import LabelOptions, SuggestOptions
from fewlabel.declarations import Scope
from fewlabel.errors import format_count


@add_options(LabelOptions, Scope.LABELS, without=["overwrite", "label_pattern"])
def label(
    images: Images,
    out: Annotated[Path, Option(metavar="FILE.csv", help="The table of labels, new or begun.")],
    no_browser: Annotated[
        bool, Option("--no-browser", help="Print the address, and do not open it.")
    ] = False,
    *,
    options: LabelOptions,
    quiet: Quiet = False,
) -> None:
    """Label images in the browser, while a model learns from each label."""
    check_suffix(out, ".csv")
    reporter = begin(quiet=quiet)
    from fewlabel.labeling.app import run_app

    run_app(images, out, options, reporter, browser=not no_browser)


@add_options(SuggestOptions, Scope.LABELS)
def suggest(
    model: ModelFolder,
    images: Images,
    out: Annotated[Path, Option(metavar="FILE.csv", help="The table to fill in.")],
    labeled: Annotated[
        list[Path] | None, Option(metavar="DATA", help="The labels so far. Repeatable.")
    ] = None,
    *,
    options: SuggestOptions,
    quiet: Quiet = False,
) -> None:
    """Pick the images that are most worth labelling, and write a table to fill in."""
    check_suffix(out, ".csv")
    reporter = begin(quiet=quiet)
    from fewlabel.labeling import suggestions

    table = suggestions.prepare_table(out, overwrite=options.overwrite, reads=[images, labeled])
    loaded, device = load(model, options)
    chosen = suggestions.suggest(loaded, images, labeled or None, options, device, reporter)
    suggestions.write_suggestions(table, chosen)
    reporter.say(
        f"Wrote {format_count(len(chosen), 'image')} to {out}. Fill in its labels with a "
        f"spreadsheet, or with: fewlabel label {out} --out {out}"
    )
