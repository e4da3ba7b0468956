"""The error that names a user's mistake, and helpers for wording it."""

from collections.abc import Iterable


class FewlabelError(ValueError):
    """Input that fewlabel cannot use. The message gives the cause and the remedy."""


def format_list(things: Iterable[object], *, most: int = 5, separator: str = ", ") -> str:
    """List the first few things, and count the rest."""
    names = [str(thing) for thing in things]
    rest = [f"and {len(names) - most:,} more"] if len(names) > most else []
    return separator.join(names[:most] + rest)


def format_count(count: int, noun: str) -> str:
    """Put a count before a noun, as in `1 image` or `2,000 images`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
