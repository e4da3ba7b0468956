"""Read labels and groups from lists and from file names."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fewlabel.data.images import Entry, Label, normalise_name, spelling_key
from fewlabel.errors import FewlabelError, format_count, format_list
from fewlabel.progress import Reporter

Field = Literal["label", "group"]

# The column in which `fewlabel label` records how each label was given, and one of its values.
HOW_LABELED, IN_BULK = "how_labeled", "in bulk"

_LOOK_MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "None", "null", "NULL")


def convert_label(value: Any) -> Label | None:
    """Convert a value to a plain label. None, NaN, pandas' NA and empty text mean no label."""
    if hasattr(value, "item") and np.asarray(value).size == 1:
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return normalise_name(value) or None
    if value is None or type(value).__name__ == "NAType":
        return None
    if not isinstance(value, Label):
        raise FewlabelError(f"A label or group is text or a number, not {value!r}.")
    return None if isinstance(value, float) and math.isnan(value) else value


def count_values(values: Any) -> int | None:
    """Count the labels or groups in a list, if it is one."""
    return len(values) if hasattr(values, "__len__") and not isinstance(values, str) else None


def assign_values(entries: Sequence[Entry], field: Field, values: Any) -> None:
    """Give each entry its label or its group, from a list with one for each."""
    if isinstance(values, str | Path):
        raise FewlabelError(f"Got a path, not a list of {field}s. For more images, use unlabeled=.")
    cells = np.asarray(values, dtype=object)
    if cells.shape not in ((len(entries),), (len(entries), 1)):
        raise FewlabelError(
            f"There are {len(entries):,} images, but the {field}s have shape {cells.shape}. "
            f"Give one {field} for each image."
        )
    for entry, cell in zip(entries, cells.ravel(), strict=True):
        value = convert_label(cell)
        if field == "label" and isinstance(value, float) and not value.is_integer():
            raise FewlabelError(
                f"Unknown label type: continuous. A label such as {value} is a measurement, and a "
                "classifier needs classes. Give whole numbers or text."
            )
        setattr(entry, field, value)


def assign_from_names(
    entries: Sequence[Entry], field: Field, pattern: str, root: Path, reporter: Reporter
) -> None:
    """Give each entry the label or group that `pattern` finds in its name, unless it has one.

    A pattern with a slash in it is matched against the path below `root`.
    """
    top, unmatched = os.path.join(root, ""), []
    wanting = [entry for entry in entries if getattr(entry, field) is None]
    for entry in wanting:
        path = normalise_name(entry.name.removeprefix(top)).replace(os.sep, "/")
        text = path if "/" in pattern else path.rpartition("/")[2]
        if found := re.search(normalise_name(pattern), text):
            setattr(entry, field, convert_label(found[1 if found.re.groups else 0]))
        elif not (entry.split and entry.split.kind != "train"):  # test images often have none
            unmatched.append(text)
    if unmatched:
        reporter.warn(
            f"--{field}-pattern {pattern} finds no {field} for "
            f"{format_count(len(unmatched), 'image')}: {format_list(unmatched)}."
        )


def clear_missing_labels(entries: Sequence[Entry], reporter: Reporter) -> None:
    """Take -1 for no label, as scikit-learn does, unless it is more likely a class."""
    labels = {entry.label for entry in entries} - {None}
    if doubtful := [name for name in _LOOK_MISSING if name in labels]:
        reporter.warn(
            f"{format_list(map(repr, doubtful))} is taken for a class. If it means that there is "
            "no label, leave those labels empty."
        )
    marks = {label for label in labels if spelling_key(label) == "-1"}
    others = {spelling_key(label) for label in labels - marks}
    if marks and (others <= {"1", "+1"} or any(re.match(r"-\d", name) for name in others)):
        reporter.warn(
            "-1 is taken for a class. If it means that there is no label, leave those labels empty."
        )
    elif marks:
        cleared = [entry for entry in entries if entry.label in marks]
        for entry in cleared:
            entry.label = None
        reporter.warn(
            f"-1 is taken to mean no label, for {format_count(len(cleared), 'image')}. "
            "If it is a class, rename it."
        )


def unify_labels(entries: Sequence[Entry]) -> None:
    """Make all labels text if some are: one source may hold as numbers what another spells."""
    if len({isinstance(e.label, str) for e in entries if e.label is not None}) > 1:
        for entry in entries:
            entry.label = None if entry.label is None else str(entry.label)


def is_confirmed_in_bulk(entry: Entry) -> bool:
    """Tell whether the image's table says that its label was a model's guess, confirmed."""
    return (entry.columns or {}).get(HOW_LABELED) == IN_BULK
