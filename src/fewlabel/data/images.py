"""A list of images that are not decoded yet, with whatever labels they have."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fewlabel.errors import FewlabelError, format_count

Pixels = NDArray[Any]
# Text is a file's path: a Path for each would take longer than reading it from the cache.
Source = str | bytes | Pixels | Image.Image | Callable[[], Any]  # the last gives one of the others
Label = str | int | float | bool

_DIGITS = re.compile(r"(\d+)")


@dataclass(slots=True, eq=False)  # frozen ones are slower to make
class Entry:
    """One image. `name` is its path, or its place in an array or a list.

    Images of one `group`, such as a patient, stay on one side of any split. `split` is what a
    table says that the image is for, such as `test`.
    """

    source: Source
    name: str
    label: Label | None = None
    group: Label | None = None
    split: str = ""


def hash_bytes(content: bytes | memoryview) -> int:
    """A digest that fits an int64."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def find_duplicates(entries: Sequence[Entry], hashes: np.ndarray) -> list[list[Entry]]:
    """The sets of images with one fingerprint, first those whose labels differ."""
    values, counts = np.unique(hashes, return_counts=True)
    sets: dict[int, list[Entry]] = {}
    for row in np.flatnonzero(np.isin(hashes, values[counts > 1])).tolist():
        sets.setdefault(hashes[row], []).append(entries[row])
    return sorted(sets.values(), key=lambda copies: -len({e.label for e in copies} - {None}))


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sort `2` before `10`, and the same way on every system."""
    parts = _DIGITS.split(name.casefold())
    parts[1::2] = map(int, parts[1::2])
    return parts, name


def class_name(text: str) -> str:
    """One spelling of a name: macOS stores the accents of folder names as separate letters."""
    return unicodedata.normalize("NFC", text.replace("\0", "").strip())


def spelling_key(label: Label | None) -> str:
    """What `Cat` and `cat` share, and `1` and the `1.0` that pandas makes of it beside blanks."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", str(label)).casefold()


def spelled_two_ways(names: Iterable[str]) -> list[list[str]]:
    """The groups of names that differ in spelling alone."""
    spellings = defaultdict(set)
    for name in names:
        spellings[spelling_key(name)].add(name)
    return [sorted(group) for group in spellings.values() if len(group) > 1]


def sort_classes(labels: Iterable[Label]) -> list[Label]:
    """The distinct labels: text in natural order, numbers by size."""
    distinct = set(labels)
    names = [label for label in distinct if isinstance(label, str)]
    if not names:
        return sorted(distinct)
    if len(names) < len(distinct):
        raise FewlabelError("The labels mix text and numbers. Give them all as one or the other.")
    for group in spelled_two_ways(names):
        raise FewlabelError(
            f"The classes {' and '.join(map(repr, group))} differ in spelling alone. "
            "Spell them alike if they are one class, or else rename one."
        )
    return [*sorted(names, key=natural_key)]


def make_no_labels_error(images: int) -> FewlabelError:
    return FewlabelError(
        f"Found {format_count(images, 'image')}, but no labels. Give the folder that holds a folder "
        "for each class, or a table with the columns path and label."
    )
