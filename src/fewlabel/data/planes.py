"""Size limits, stacks and orientation, which are the same for every file format."""

from collections.abc import Callable, Sequence

import numpy as np

from fewlabel.data.images import Pixels
from fewlabel.data.outliers import is_no_data_code
from fewlabel.errors import FewlabelError

MOST_BANDS = 16
MOST_PIXELS = 170_000_000  # just under Pillow's own limit
MOST_BYTES = 2 * 10**9  # of one file, decoded


def check_size(pixels: int, size: int) -> None:
    """Refuse an image of too many `pixels`, or of too large a decoded `size` in bytes."""
    if pixels > MOST_PIXELS or size > MOST_BYTES:
        raise make_size_error()


def make_size_error() -> FewlabelError:
    return FewlabelError(
        f"over the limit of {MOST_PIXELS / 1e6:g} million pixels and {MOST_BYTES / 1e9:g} GB; "
        "shrink it, cut it into tiles, or use fewlabel map"
    )


def flatten_stack(
    shape: Sequence[int], axes: dict[int, str], stack: str | None, read: Callable[[], Pixels]
) -> Pixels:
    """Call `read`, and remove the stack's `axes` by projecting or picking as `stack` says."""
    single = tuple(at for at in axes if shape[at] == 1)
    axes = {at: name for at, name in axes.items() if at not in single}
    if not axes:
        return read().squeeze(single)
    described = "a stack of " + " and ".join(f"{shape[at]} along {axes[at]}" for at in axes)
    if stack is None:
        raise FewlabelError(
            f"{described}; project it with --stack max or --stack mean, or pick a plane with "
            "--stack 0 (in Python, stack=)"
        )
    if stack.isdigit():
        (axis, *more) = axes
        if more or int(stack) >= shape[axis]:
            raise FewlabelError(f"{described}, of which --stack {stack} does not name one plane")
        return read().take([int(stack)], axis).squeeze((*single, axis))
    pixels, along = read(), (*single, *axes)
    if stack == "max":
        return pixels.max(along)
    with np.errstate(over="ignore"):
        mean, lowest = pixels.mean(along), pixels.min(along)
    mean = (mean.round() if pixels.dtype.kind in "ui" else mean).astype(pixels.dtype)
    # A no-data code in one plane must stay a code, which its mean with real values is not.
    coded = np.ma.filled((lowest < 0) & is_no_data_code(lowest), False)
    mean[coded] = lowest[coded]
    return mean


def turn_upright(pixels: Pixels, orientation: int) -> Pixels:
    """Undo an EXIF or TIFF orientation, for an array whose first axes are height and width."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::down, ::across]
