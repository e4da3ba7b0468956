"""Read the layout of a folder or an archive: its classes, splits and wrappers."""

from pathlib import Path
from typing import Literal

from fewlabel.data.images import Entry, class_name
from fewlabel.data.listing import Listing, Parts, list_images
from fewlabel.errors import counted
from fewlabel.progress import Reporter

Purpose = Literal["train", "test"]

_TRAIN = ("train", "training")
_TEST = ("test", "testing")
_VALIDATION = ("val", "valid", "validation")
_UNLABELED = ("unlabeled", "unlabelled")


def images_in(folder: Path, purpose: Purpose | None, reporter: Reporter) -> list[Entry]:
    """Every image under `folder`, unlabeled. For training, test folders are left out."""
    listing = list_images(folder)
    found = list(listing)
    if purpose == "train":
        found = _without(folder, found, _TEST, reporter, "test images are never trained on")
    return [_entry(folder, listing, parts) for parts in found]


def classes_in(folder: Path, purpose: Purpose, reporter: Reporter) -> list[Entry]:
    """The images under `folder`, labeled by their class folders.

    Wrapper folders are entered, and of `train/`, `val/` and `test/` the one that suits `purpose`.
    Images in `unlabeled/`, or beside the class folders, get no label.
    """
    listing = list_images(folder)
    found = list(listing)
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
        found = _without(folder, found, _TEST + _VALIDATION, reporter, "it is not a class", depth)
    labeled = [_entry(folder, listing, parts, class_name(parts[depth])) for parts in found]
    return labeled + [_entry(folder, listing, parts) for parts in unlabeled]


def _in_class(parts: Parts, depth: int) -> bool:
    return len(parts) > depth + 1 and parts[depth].casefold() not in _UNLABELED


def _folder_to_enter(found: list[Parts], depth: int, purpose: Purpose) -> str | None:
    # A folder named `train` with only images in it is a class, beside `bus` and `car`.
    parents = {parts[depth].casefold(): parts[depth] for parts in found if len(parts) > depth + 2}
    for split in _TRAIN if purpose == "train" else _TEST + _VALIDATION + _TRAIN:
        if split in parents:
            return parents[split]
    if parents and len({parts[depth] for parts in found}) == 1:
        return found[0][depth]
    return None


def _without(
    folder: Path,
    found: list[Parts],
    names: tuple[str, ...],
    reporter: Reporter,
    reason: str,
    depth: int | None = None,
) -> list[Parts]:
    """Drop the images under folders with one of `names`, at `depth` or else at any depth."""
    kept = []
    dropped: dict[Parts, int] = {}
    for parts in found:
        levels = range(len(parts) - 1) if depth is None else [depth]
        level = next((level for level in levels if parts[level].casefold() in names), None)
        if level is None:
            kept.append(parts)
        else:
            dropped[parts[: level + 1]] = dropped.get(parts[: level + 1], 0) + 1
    for parts, count in dropped.items():
        reporter.warn(f"Left out {folder.joinpath(*parts)} ({counted(count, 'image')}): {reason}.")
    return kept


def _entry(folder: Path, listing: Listing, parts: Parts, label: str | None = None) -> Entry:
    return Entry(listing[parts], str(folder.joinpath(*parts)), label)
