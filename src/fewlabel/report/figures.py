"""What the pictures that Matplotlib draws have in common."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE = "#2f6fb5"
_DOTS_AN_INCH, _MOST_LETTERS = 120, 32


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


def shorten(name: str) -> str:
    """Cut the middle out of a name that would crowd a picture."""
    half = _MOST_LETTERS // 2
    return name if len(name) <= _MOST_LETTERS else f"{name[:half]}…{name[1 - half :]}"
