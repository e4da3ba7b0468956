"""The `fewlabel` command. Each command imports what it needs, so that `--help` is quick."""

import io
import re
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Annotated

import typer

from fewlabel import __version__
from fewlabel.cli import apply, explore, label, papers, train
from fewlabel.errors import FewlabelError
from fewlabel.progress import guard_pipe

app = typer.Typer(
    help="A folder of images and a few labels in, an accurate classifier out.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    label.label,
    train.fit,
    train.pretrain,
    apply.predict,
    apply.evaluate,
    apply.count,
    explore.map,
    explore.explain,
    explore.similar,
    apply.embed,
    label.suggest,
    apply.export,
    papers.preview,
    papers.reproduce,
    train.demo,
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"fewlabel {__version__}")
        raise typer.Exit


@app.callback()
def _take_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and turn a user's mistake into one message and a non-zero exit."""
    # To unwind as for Ctrl-C, which removes drafts and says how to go on.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a class name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with redirect_stdout(guard_pipe(sys.stdout)), redirect_stderr(guard_pipe(sys.stderr)):
            app(arguments, prog_name="fewlabel")
    except FewlabelError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.strerror or error}: {error.filename or 'while writing'}")
    except (MemoryError, RuntimeError) as error:
        # PyTorch says so in a RuntimeError.
        if isinstance(error, RuntimeError) and not re.search(
            "(out of|allocate) memory", str(error)
        ):
            raise
        sys.exit("Error: Out of memory. Use fewer images, or a smaller --size.")
