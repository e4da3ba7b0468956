"""What the pictures that go with tables have in common."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fewlabel.errors import FewlabelError
from fewlabel.outputs import OutputFile

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE = "#2f6fb5"
_DOTS_AN_INCH = 120


@dataclass(frozen=True)
class TableAndPicture:
    """A table to write, and beside it a picture of the same name."""

    table: OutputFile
    picture: OutputFile

    @classmethod
    def prepare(cls, name: str | os.PathLike[str], *, overwrite: bool, reads: object) -> Self:
        """Check that both may be written."""
        table = Path(name).expanduser()
        if table.suffix.lower() not in (".csv", ".tsv"):
            raise FewlabelError(f"{table} is to be a table, so it must end in .csv or .tsv.")
        files = table, table.with_suffix(".png")
        return cls(*(OutputFile(file, overwrite=overwrite, reads=reads) for file in files))


def make_figure(width: float, height: float) -> "Figure":
    """Make a figure of this size in inches, which needs no screen."""
    from matplotlib.figure import Figure

    return Figure((width, height), _DOTS_AN_INCH, layout="constrained")


def save_figure(figure: "Figure", file: Path) -> None:
    """Save a figure as PNG."""
    with warnings.catch_warnings():
        # A letter that the font lacks shows as a box, and the table beside it has the name.
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file, format="png")


def shorten(name: str, most: int = 32) -> str:
    """Cut the middle out of a name that would crowd a picture."""
    half = most // 2
    return name if len(name) <= most else f"{name[:half]}...{name[3 - half :]}"
