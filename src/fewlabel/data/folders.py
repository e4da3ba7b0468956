"""Read the layout of a folder or an archive: its classes, splits and wrappers."""

import re
from collections import Counter
from functools import lru_cache
from pathlib import Path

from fewlabel.data.images import Entry, class_name
from fewlabel.data.listing import Listing, Parts
from fewlabel.data.splits import TEST, TRAIN, VALIDATION, Purpose, for_scoring, split_name
from fewlabel.errors import format_count, format_list
from fewlabel.progress import Reporter

_UNLABELED = ("unlabeled", "unlabelled")


def images_in(listing: Listing, purpose: Purpose | None, reporter: Reporter) -> list[Entry]:
    """Every image, unlabeled. For training, test folders are left out."""
    found = list(listing.images)
    if purpose == "train":
        found = _without_held_out(listing.root, found, reporter)
    return [_entry(listing, parts) for parts in found]


def shards_in(listing: Listing, purpose: Purpose | None, reporter: Reporter) -> list[Path]:
    """The Parquet files for `purpose`. The start of a name such as `test-00.parquet` is a split."""
    files = {
        (*parts[:-1], re.split(r"[-_.]", parts[-1])[0], parts[-1]): listing.root.joinpath(*parts)
        for parts in listing.others
        if parts[-1].lower().endswith(".parquet") and listing.root.is_dir()
    }
    found = list(files)
    if purpose == "train":
        found = _without_held_out(listing.root, found, reporter, "file")
    elif purpose == "test":
        found = _held_out_among(found, 0) or found
    return [files[parts] for parts in found]


def classes_in(listing: Listing, purpose: Purpose, reporter: Reporter) -> list[Entry]:
    """The images, labeled by their class folders.

    Wrapper folders are entered, and of `train/`, `val/` and `test/` the one that suits `purpose`.
    Images in `unlabeled/`, or beside the class folders, get no label.
    """
    folder, found = listing.root, list(listing.images)
    depth = 0
    unlabeled: list[Parts] = []
    while True:
        unlabeled += [parts for parts in found if not _in_class(parts, depth)]
        found = [parts for parts in found if _in_class(parts, depth)]
        inner = _folder_to_enter(found, depth, purpose)
        if inner is None:
            break
        others = sorted({parts[depth] for parts in found} - {inner})
        found = [parts for parts in found if parts[depth] == inner]
        depth += 1
        left_out = f", and leaving out {', '.join(others)} beside it" if others else ""
        reporter.say(f"Reading the classes in {folder.joinpath(*found[0][:depth])}{left_out}.")
    if purpose == "train":
        found, unlabeled = (
            _without_held_out(folder, each, reporter) for each in (found, unlabeled)
        )
    elif held_out := _held_out_among(found, depth + 1):  # each class has its own splits
        found = held_out
    elif found and depth and split_name(found[0][depth - 1]) in TRAIN:
        reporter.warn(f"{folder} has no test folder, so these are its training images.")
    labeled = [_entry(listing, parts, class_name(parts[depth])) for parts in found]
    return labeled + [_entry(listing, parts) for parts in unlabeled]


def _in_class(parts: Parts, depth: int) -> bool:
    return len(parts) > depth + 1 and split_name(parts[depth]) not in _UNLABELED


def _folder_to_enter(found: list[Parts], depth: int, purpose: Purpose) -> str | None:
    # A folder named `train` with only images in it is a class, beside `bus` and `car`.
    parents = {split_name(parts[depth]): parts[depth] for parts in found if len(parts) > depth + 2}
    for split in TRAIN if purpose == "train" else TEST + VALIDATION + TRAIN:
        if split in parents:
            return parents[split]
    if parents and len({parts[depth] for parts in found}) == 1:
        return found[0][depth]
    return None


def _level(parts: Parts, names: tuple[str, ...]) -> int | None:
    """The depth of the first folder on this path that has one of `names`."""
    return _level_among(parts[:-1], names)


@lru_cache(1024)
def _level_among(folders: Parts, names: tuple[str, ...]) -> int | None:
    return next((level for level, part in enumerate(folders) if split_name(part) in names), None)


def _without_held_out(
    folder: Path, found: list[Parts], reporter: Reporter, noun: str = "image"
) -> list[Parts]:
    """Drop the images under test and validation folders, at any depth."""
    # `valid` is a split beside `train`, and elsewhere a class, as beside `invalid`.
    splits = {parts[:level] for parts in found if (level := _level(parts, TRAIN)) is not None}
    kept = []
    dropped: Counter[Parts] = Counter()
    for parts in found:
        level = _level(parts, TEST + VALIDATION)
        if level is not None and parts[level].casefold() == "valid" and parts[:level] not in splits:
            level = _level(parts, TEST + VALIDATION[:-1])
        if level is None:
            kept.append(parts)
        else:
            dropped[parts[: level + 1]] += 1
    if dropped:
        reporter.warn(
            f"Left out {format_count(dropped.total(), noun)} in "
            f"{format_list(folder.joinpath(*parts) for parts in dropped)}: test and validation folders "
            "are never trained on. To train on one, rename it, or give its own path."
        )
    return kept


def _held_out_among(found: list[Parts], depth: int) -> list[Parts]:
    return for_scoring(found, lambda parts, names: _level(parts[depth:], names) is not None)


def _entry(listing: Listing, parts: Parts, label: str | None = None) -> Entry:
    source = listing.images[parts]
    name = source if isinstance(source, str) else str(listing.root.joinpath(*parts))
    return Entry(source, name, label)
