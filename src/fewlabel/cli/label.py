"""The command that helps with labelling."""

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
from fewlabel.config import SuggestOptions
from fewlabel.declarations import Scope
from fewlabel.errors import format_count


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
    """Pick the images that are most worth labelling.

    It writes a table to fill in, and beside it a page that does so by key or click.
    """
    reporter = begin(quiet=quiet)
    from fewlabel.data.sources import find_candidates
    from fewlabel.labeling import suggestions

    check_suffix(out, ".csv")
    files = suggestions.prepare_files(out, overwrite=options.overwrite, reads=[images, labeled])
    loaded, hardware = load(model, options)
    reading = options.adapt_to(loaded.settings, loaded.preprocessing.bands)
    places, known = find_candidates(images, labeled or None, reporter, reading)
    chosen = suggestions.suggest(loaded, [*places], known, options, hardware, reporter)
    suggestions.write_suggestions(files, loaded, chosen, known)
    reporter.say(
        f"Wrote {format_count(len(chosen), 'image')} to {out}. Fill in its labels, "
        f"or open {files.page.path} in a browser."
    )
