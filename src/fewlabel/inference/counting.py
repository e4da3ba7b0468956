"""Count the images of each class in each group, allowing for the classifier's errors."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fewlabel.augment.windows import Indices
from fewlabel.data.copies import drop_repeats
from fewlabel.data.images import Entry, Label, natural_key, spelling_key
from fewlabel.data.labels import assign_values
from fewlabel.data.matching import count_shared_parts
from fewlabel.data.reader import describe_failures
from fewlabel.errors import FewlabelError, format_count, format_list
from fewlabel.inference.evaluation import index_labels, select_labeled
from fewlabel.inference.model import Model
from fewlabel.inference.prevalence import Shares, combine_with_checked, correct_for_errors
from fewlabel.progress import Reporter

WHOLE = "all"  # the name of the only group
_LEAST_CHECKED = 10  # in a group; fewer say next to nothing about it
_EVIDENCE_OF_SELECTION = 5.0  # standard errors


@dataclass(frozen=True)
class Count:
    """The estimated number of `images` of one class in one group, and their `share` of it.

    The share's 95% interval runs from `low` to `high`. What cannot be estimated is None.
    """

    group: str
    label: Label
    images: int
    share: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class _Sample:
    """The checked images: their probabilities and classes, and their rows among all, or -1."""

    probabilities: np.ndarray
    truth: Indices
    rows: Indices


def count_classes(
    model: Model,
    entries: Sequence[Entry],
    by: Any,
    checked: Sequence[Entry] | None,
    device: torch.device,
    reporter: Reporter,
) -> list[Count]:
    """Estimate each class's share of each group. `checked` is a labeled random sample.

    `by` is a table's column, `folder`, a value for each image, or None for one group.
    """
    model.require_head()
    group_of = dict(zip(entries, _name_groups(entries, by), strict=True))
    checked = None if checked is None else _require_known_labels(model, checked, reporter)
    outputs = model.classify(entries, device, reporter)
    probabilities = outputs.values
    if outputs.failures:
        reporter.warn(describe_failures(outputs.failures))
    names = sorted(set(group_of.values()), key=natural_key)
    places = {name: place for place, name in enumerate(names)}
    groups = np.array([places[group_of[entry]] for entry in outputs.entries])
    learned = np.isin(outputs.hashes, model.seen.labeled)

    sample, confusion = _Sample(probabilities[:0], groups[:0], groups[:0]), model.confusion
    if checked is not None:
        sample = _read_sample(model, checked, outputs.entries, outputs.hashes, device, reporter)
        confusion = np.zeros((len(model.classes),) * 2) + (0 if confusion is None else confusion)
        np.add.at(confusion, (sample.truth, sample.probabilities.argmax(axis=1)), 1)
    elif confusion is None:
        reporter.warn(
            "This model has no record of its errors, so there are no intervals. Give a --checked "
            "sample, or train it again with at least 5 labels a class."
        )
    # A checked image that is not among the others belongs to their group, if there is only one.
    sampled = np.where(sample.rows >= 0, groups[sample.rows], 0 if len(names) == 1 else -1)

    counts, unchecked = [], []
    for place, name in enumerate(names):
        rows, own = np.flatnonzero(groups == place), sampled == place
        rng = np.random.default_rng(0)
        if not len(rows):
            reporter.warn(f"The group {name!r} has no usable image, so it has no shares.")
            shares = Shares(*np.full((3, len(model.classes)), np.nan))
        elif own.sum() >= _LEAST_CHECKED:
            rest = probabilities[np.setdiff1d(rows[~learned[rows]], sample.rows)]
            if not _is_like(sample.probabilities[own], rest):
                raise FewlabelError(
                    f"The checked images are no random sample of the group {name!r}: the model "
                    "tells them from the others. Label every row of: fewlabel suggest --random"
                )
            shares = combine_with_checked(rest, sample.probabilities[own], sample.truth[own], rng)
            shares = _add_learned(shares, probabilities[rows[learned[rows]]], len(rows))
        else:
            unchecked.append(name)
            shares = correct_for_errors(probabilities[rows], confusion, rng)
        counts += _list_counts(name, model.classes, shares, len(rows))
    if checked is not None and unchecked:
        reporter.warn(
            f"Under {_LEAST_CHECKED} images are checked in {format_list(map(repr, unchecked))}. "
            "Those shares hold only if the model errs there as it does elsewhere."
        )
    return counts


def _name_groups(entries: Sequence[Entry], by: Any) -> list[str]:
    columns = [*dict.fromkeys(name for entry in entries for name in entry.columns or ())]
    if by is None:
        return [WHOLE] * len(entries)
    if not isinstance(by, str):
        assign_values(copies := [replace(entry) for entry in entries], "group", by)
        names = ["" if entry.group is None else str(entry.group) for entry in copies]
    elif found := [name for name in columns if spelling_key(name) == spelling_key(by)]:
        column = by if by in found else found[0]
        names = [(entry.columns or {}).get(column, "") for entry in entries]
    elif by == "folder":
        return _name_folders(entries)
    else:
        has = f"The table has {format_list(columns, most=20)}" if columns else "Give a table"
        raise FewlabelError(f"The images have no column {by!r}. {has}, or use --by folder.")
    if blank := [entry.name for entry, name in zip(entries, names, strict=True) if not name]:
        raise FewlabelError(
            f"The group is empty for {format_count(len(blank), 'image')}: {format_list(blank)}. "
            "Give each a group, or remove those rows."
        )
    return names


def _name_folders(entries: Sequence[Entry]) -> list[str]:
    """Name each image's folder by its path below the folder that holds them all."""
    folders = [os.path.dirname(entry.name) for entry in entries]  # noqa: PTH120 (Path is slow)
    parts = {folder: Path(folder).absolute().parts for folder in set(folders)}
    shared = count_shared_parts(parts.values())
    names = {folder: "/".join(each[shared:]) for folder, each in parts.items()}
    return [names[folder] or ("." if len(parts) > 1 else parts[folder][-1]) for folder in folders]


def _require_known_labels(
    model: Model, entries: Sequence[Entry], reporter: Reporter
) -> list[Entry]:
    labeled = drop_repeats(select_labeled(entries, reporter))
    if unknown := index_labels(model, labeled)[0][len(model.classes) :]:
        raise FewlabelError(
            f"The checked images have classes that the model lacks: {format_list(unknown)}. It "
            f"has {format_list(model.classes, most=20)}. Correct those labels, or train a model "
            "that has these classes."
        )
    return labeled


def _read_sample(
    model: Model,
    checked: Sequence[Entry],
    entries: Sequence[Entry],
    hashes: np.ndarray,
    device: torch.device,
    reporter: Reporter,
) -> _Sample:
    """Classify the checked images, but for any that the model has learned, and find their rows."""
    outputs = model.classify(checked, device, reporter)
    if outputs.failures:
        reporter.warn(describe_failures(outputs.failures))
    new = ~np.isin(outputs.hashes, model.seen.labeled)
    if not new.any():
        raise FewlabelError(
            "The model was trained on all the checked images, so they cannot show its errors. "
            "Draw a new sample with: fewlabel suggest MODEL IMAGES --random"
        )
    if not new.all():
        trained = format_count(int((~new).sum()), "checked image")
        reporter.warn(f"Left out {trained} that the model was trained on.")
    # By name too, since copies of one image may lie in several groups.
    by_pixels = {value: row for row, value in enumerate(hashes.tolist())}
    by_name = {(Path(e.name).parts[-2:], int(hashes[row])): row for row, e in enumerate(entries)}
    rows = [
        by_name.get((Path(entry.name).parts[-2:], value), by_pixels.get(value, -1))
        for entry, value in zip(outputs.entries, outputs.hashes.tolist(), strict=True)
    ]
    truth = index_labels(model, outputs.entries)[1]
    return _Sample(outputs.values[new], truth[new], np.array(rows)[new])


def _is_like(sample: np.ndarray, rest: np.ndarray) -> bool:
    """Tell whether a sample has about the classes and the confidence of the other images."""
    both = np.concatenate([sample, rest])
    both = np.c_[both, both.max(axis=1)]
    gap = np.abs(both[: len(sample)].mean(axis=0) - both.mean(axis=0))
    # One image more is allowed, since a rare class's mean is far from normal.
    noise = _EVIDENCE_OF_SELECTION * both.std(axis=0) / len(sample) ** 0.5 + 1 / len(sample)
    return bool((gap <= noise).all())


def _add_learned(shares: Shares, learned: np.ndarray, total: int) -> Shares:
    """Add the images whose labels the model has learned. The sample does not stand for those."""
    known = np.bincount(learned.argmax(axis=1), minlength=len(shares.share)) / total
    return Shares(*(known + (1 - len(learned) / total) * each for each in vars(shares).values()))


def _list_counts(group: str, classes: Sequence[Label], shares: Shares, total: int) -> list[Count]:
    exact = np.nan_to_num(shares.share) * total
    images = exact.astype(int)
    images[np.argsort(images - exact, kind="stable")[: total - images.sum()]] += 1  # so they add up
    columns = ([None if np.isnan(x) else float(x) for x in each] for each in vars(shares).values())
    return [Count(group, *row) for row in zip(classes, images.tolist(), *columns, strict=True)]
