"""The entry that stands for an image before it is decoded, and the spelling of its label."""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fewlabel.data.splits import Split
from fewlabel.errors import FewlabelError, format_count

Pixels = NDArray[Any]
# Text is a file's path: a Path for each would take longer than reading it from the cache.
Source = str | bytes | Pixels | Image.Image | Callable[[], Any]  # the last gives one of the others
Label = str | int | float | bool

_DIGITS = re.compile(r"(\d+)")


@dataclass(slots=True, eq=False)  # frozen ones are slower to make
class Entry:
    """One image. `name` is its path, or its place in an array or a list.

    Images of one `group`, such as a patient, stay on one side of any split. `split` is what its
    folder, table or array says that the image is for. `columns` has the other cells of its row in
    a table, as text.
    """

    source: Source
    name: str
    label: Label | None = None
    group: Label | None = None
    split: Split | None = None
    columns: Mapping[str, str] | None = None


def hash_bytes(content: bytes | memoryview) -> int:
    """Hash bytes to a number that fits an int64."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def measure_bytes(entry: Entry) -> int:
    """Measure an image's file or array without decoding it. 0 if that cannot be done."""
    source = entry.source
    with suppress(OSError, TypeError):
        return os.stat(source).st_size if isinstance(source, str) else memoryview(source).nbytes  # type: ignore[arg-type]
    return 0


def find_duplicates(entries: Sequence[Entry], hashes: np.ndarray) -> list[list[Entry]]:
    """Find the sets of images with one hash, first those whose labels differ."""
    values, counts = np.unique(hashes, return_counts=True)
    sets: dict[int, list[Entry]] = {}
    for row in np.flatnonzero(np.isin(hashes, values[counts > 1])).tolist():
        sets.setdefault(hashes[row], []).append(entries[row])
    return sorted(sets.values(), key=lambda copies: -len({e.label for e in copies} - {None}))


def natural_key(name: str) -> tuple[list[str | int], str]:
    """The sort key that puts `2` before `10`, and sorts the same way on every system."""
    parts = _DIGITS.split(name.casefold())
    parts[1::2] = map(int, parts[1::2])
    return parts, name


def normalise_name(text: str) -> str:
    """Trim a name and compose its accents, which macOS stores as separate letters."""
    return unicodedata.normalize("NFC", text.replace("\0", "").strip())


def spelling_key(label: Label | None) -> str:
    """The key under which `Cat` equals `cat`, and `1` the `1.0` that pandas makes of it."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", normalise_name(str(label))).casefold()


def find_spelling_clashes(names: Iterable[str]) -> list[list[str]]:
    """Find the sets of names that differ in spelling alone."""
    spellings = defaultdict(set)
    for name in names:
        spellings[spelling_key(name)].add(name)
    return [sorted(group) for group in spellings.values() if len(group) > 1]


def sort_classes(labels: Iterable[Label]) -> list[Label]:
    """Sort the distinct labels: text in natural order, numbers by size."""
    distinct = set(labels)
    names = [label for label in distinct if isinstance(label, str)]
    if not names:
        return sorted(distinct)
    if len(names) < len(distinct):
        raise FewlabelError("The labels mix text and numbers. Give them all as one or the other.")
    for group in find_spelling_clashes(names):
        raise FewlabelError(
            f"The classes {' and '.join(map(repr, group))} differ in spelling alone. "
            "Spell them alike if they are one class, or else rename one."
        )
    return [*sorted(names, key=natural_key)]


def make_no_labels_error(images: int) -> FewlabelError:
    """Make the error for images of which none has a label."""
    return FewlabelError(
        f"Found {format_count(images, 'image')}, but no labels. Give the folder that holds a "
        "folder for each class, or a table with the columns path and label. If the labels are in "
        'file names, as in cat.1.jpg, add --label-pattern "^([a-z]+)" (in Python, label_pattern=).'
    )
