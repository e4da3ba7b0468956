"""The command that helps with labelling."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from fewlabel.cli.common import (
    Device,
    Images,
    LabelColumn,
    ModelFolder,
    Overwrite,
    PathColumn,
    Quiet,
    Seed,
    Stack,
    begin,
    check_out,
    load,
    options_from,
)
from fewlabel.config import SuggestOptions
from fewlabel.errors import format_count


def suggest(
    context: typer.Context,
    model: ModelFolder,
    images: Images,
    count: Annotated[int, Option(metavar="N", help="How many images to pick.")],
    out: Annotated[Path, Option(metavar="FILE.csv", help="The table to fill in.")],
    labeled: Annotated[
        list[Path] | None, Option(metavar="DATA", help="The labels so far. Repeatable.")
    ] = None,
    seed: Seed = 0,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
    stack: Stack = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Pick the images that are most worth labelling.

    It writes a table to fill in, and beside it a page that does so by key or click.
    """
    options, reporter = options_from(context, SuggestOptions), begin(quiet=quiet)
    from fewlabel.data.sources import find_images, find_labeled
    from fewlabel.labeling import suggestions

    suggestions.check_destination(out, overwrite=overwrite)
    check_out(out, (".csv",), images, overwrite=overwrite)
    loaded, hardware, _ = load(context, model, device)
    entries = find_images(images, reporter, "train", options)
    known = find_labeled(labeled, None, "train", reporter, options) if labeled else []
    chosen = suggestions.suggest(loaded, entries, known, options, hardware, reporter)
    suggestions.write_suggestions(out, loaded, chosen, known, overwrite=overwrite)
    reporter.say(
        f"Wrote {format_count(len(chosen), 'image')} to {out}. Fill in its labels, "
        f"or open {suggestions.page_beside(out)} in a browser."
    )
