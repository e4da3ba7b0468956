"""The arguments that several commands share, and their common start."""

import gc
import importlib
import sys
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from fewlabel.config import Reading
from fewlabel.errors import FewlabelError

if TYPE_CHECKING:
    import torch

    from fewlabel.inference.model import Model
    from fewlabel.progress import Reporter


IMAGES_HELP = (
    "An image, a folder (searched recursively), an archive, a table of paths or an array file."
)
DATA_HELP = "Class folders, or a table with the columns path and label."

Images = Annotated[Path, Argument(metavar="IMAGES", help=IMAGES_HELP)]
ModelFolder = Annotated[
    Path, Argument(metavar="MODEL", help="A folder that fit or pretrain wrote.")
]
Device = Annotated[str, Option(metavar="D", help="auto, cpu, cuda, cuda:N or mps.")]
Seed = Annotated[int, Option(metavar="N", help="The seed of all random choices.")]
Minutes = Annotated[float | None, Option(metavar="M", help="How long the whole command takes.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result at --out.")]
Resume = Annotated[bool, Option("--resume", help="Go on with a run that was stopped.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show warnings, but no progress.")]
PathColumn = Annotated[str | None, Option(metavar="NAME", help="A table's column of images.")]
LabelColumn = Annotated[str | None, Option(metavar="NAME", help="A table's column of labels.")]
Stack = Annotated[
    str | None, Option(metavar="HOW", help="For stacks: max, mean, or a plane's number from 0.")
]


def begin(*, quiet: bool) -> "Reporter":
    """Set the process up for heavy work."""
    # Or the collector would look through all that PyTorch makes, again and again, and at the exit.
    if "torch" not in sys.modules:
        gc.disable()
        importlib.import_module("torch")
        gc.freeze()
        gc.enable()
    from fewlabel.engine.hardware import keep_freed_memory
    from fewlabel.progress import Reporter

    keep_freed_memory()
    return Reporter(verbose=not quiet)


def options_from[AnyOptions: Reading](context: Context, kind: type[AnyOptions]) -> AnyOptions:
    """The command's arguments that `kind` has fields for."""
    names = {field.name for field in fields(kind)}
    return kind(**{name: value for name, value in context.params.items() if name in names})


def check_suffix(out: Path, *suffixes: str) -> None:
    if out.suffix.lower() not in suffixes:
        raise FewlabelError(f"--out is {out}, but must end in {' or '.join(suffixes)}.")


def check_out(out: Path, suffixes: tuple[str, ...], source: Path, *, overwrite: bool) -> None:
    from fewlabel.outputs import check_file

    check_suffix(out, *suffixes)
    if out.resolve() == source.resolve():
        raise FewlabelError(f"{out} is also the input, which would be lost. Choose another name.")
    check_file(out, overwrite=overwrite)


def load(context: Context, folder: Path, device: str) -> "tuple[Model, torch.device, Reading]":
    from fewlabel.engine.hardware import Hardware
    from fewlabel.inference.model_folder import load_model

    reading = options_from(context, Reading)
    return load_model(folder).with_stack(reading.stack), Hardware.choose(device).device, reading
