"""What holds for the planes of a file of any format: their limits, and stacks of them."""

from collections.abc import Callable, Sequence

from fewlabel.data.images import Pixels
from fewlabel.errors import FewlabelError

MOST_BANDS = 16
MOST_PIXELS = 170_000_000  # just under Pillow's own limit
MOST_BYTES = 2 * 10**9  # of one file, decoded


def check_size(pixels: int, size: int) -> None:
    if pixels > MOST_PIXELS or size > MOST_BYTES:
        raise too_large()


def too_large() -> FewlabelError:
    return FewlabelError(
        f"over the limit of {MOST_PIXELS / 1e6:g} million pixels and {MOST_BYTES / 1e9:g} GB; "
        "shrink it, or cut it into tiles"
    )


def flattened(
    shape: Sequence[int], axes: dict[int, str], stack: str | None, read: Callable[[], Pixels]
) -> Pixels:
    """What `read` gives, with the named `axes` taken out in the way that `stack` says."""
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
    pixels = read()
    flat = (pixels.max if stack == "max" else pixels.mean)((*single, *axes))
    return (flat.round() if pixels.dtype.kind in "ui" else flat).astype(pixels.dtype)
