"""The arguments that several commands share, and their common start."""

import gc
import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fewlabel.config import CommandOptions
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
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show warnings, but no progress.")]


def begin(*, quiet: bool) -> "Reporter":
    """Import PyTorch, tune the process for it, and return the reporter."""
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


def check_suffix(out: Path, *suffixes: str) -> None:
    """Refuse an --out of another file type."""
    if out.suffix.lower() not in suffixes:
        raise FewlabelError(f"--out is {out}, but must end in {' or '.join(suffixes)}.")


def print_result(text: str) -> None:
    """Print to standard output at once, while `main` still guards against a closed pipe."""
    print(text, flush=True)


def load(folder: Path, options: CommandOptions) -> "tuple[Model, torch.device]":
    """Load a model, and choose the device to run it on."""
    from fewlabel.engine.hardware import Hardware
    from fewlabel.inference.model_folder import load_model

    return load_model(folder).replace_stack(options.stack), Hardware.choose(options.device).device
