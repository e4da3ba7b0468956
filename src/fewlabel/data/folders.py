"""Read the layout of a folder or an archive: its classes, splits and wrapper folders."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from fewlabel.data.images import Entry, normalise_name
from fewlabel.data.listing import IMAGE_SUFFIXES, Listing
from fewlabel.data.splits import (
    Kind,
    Parts,
    Split,
    find_deciding_folder,
    find_split_folders,
    means_unlabeled,
    parse_split,
)
from fewlabel.errors import FewlabelError, format_count, format_list
from fewlabel.progress import Reporter

TOP_FOLDERS_AS_CLASSES = '--label-pattern "^([^/]+)/" (in Python, label_pattern=)'


class Layout:
    """What the folders of a listing say of the files in them."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._folders = [*dict.fromkeys(parts[:-1] for parts in listing.images)]
        self._splits = find_split_folders(self._folders)

    def make_entries(self) -> dict[Parts, Entry]:
        """Make an entry for each image, with its split and no label."""
        root, splits = self._listing.root, {f: self._find_split(f) for f in self._folders}
        return {
            parts: Entry(
                source,
                source if isinstance(source, str) else str(root.joinpath(*parts)),
                split=splits[parts[:-1]],
            )
            for parts, source in self._listing.images.items()
        }

    def find_classes(self) -> dict[Parts, str | None]:
        """Find each folder's class. A stray folder, such as one beside `train/`, is left out."""
        sides: dict[str, dict[Parts, Parts]] = defaultdict(dict)
        parents = self._find_parents_of_classes()
        for folder in self._folders:
            if not self._is_stray(folder, parents):
                split = self._find_split(folder)
                sides[split.kind if split else "train"][folder] = self._remove_splits(folder)
        classes = _skip_wrappers(sides.pop("train", {}), ())
        known = set(classes.values())
        for paths in sides.values():
            classes |= _skip_wrappers(paths, known)
        return classes

    def check_classes(self, classes: Mapping[Parts, str | None]) -> None:
        """Stop where two levels of folders could each be the classes."""
        inside: dict[Parts, set[str]] = defaultdict(set)
        for folder, label in classes.items():
            for depth, name in enumerate(folder[:-1]):
                top = folder[: depth + 1]
                is_class = name == label and name.casefold() == "train"
                is_below_class = self._splits.get(top) == "train" and label in folder[:depth]
                if is_class or is_below_class:
                    inside[top].add(folder[depth + 1])
        for top, names in inside.items():
            # Classes repeat from one site's `train` to the next, and patients do not.
            repeat = sum(names == others for others in inside.values()) > 1
            is_unsplit = not any(top[:end] in self._splits for end in range(len(top) + 1))
            if len(names) > 1 and (is_unsplit or (repeat and top in self._splits)):
                outer = format_list(sorted({label for label in classes.values() if label}))
                raise FewlabelError(
                    f"The classes in {self._listing.root} could be {outer}, or else "
                    f"{format_list(sorted(names))}. For the first, add {TOP_FOLDERS_AS_CLASSES}. "
                    f"For the second, give the folder {self._listing.root.joinpath(*top)}."
                )

    def report_classes(self, classes: Mapping[Parts, str | None], reporter: Reporter) -> None:
        """Say which folders hold the classes, which have no labels, and which are left out."""
        root = self._listing.root
        tops = {f[: f.index(x)] for f, x in classes.items() if x in f and self._is_trained_on(f)}
        if tops - {()}:
            reporter.say(f"Reading the classes in {_format_folders(root, tops)}.")
        if unlabeled := [folder for folder in classes if folder and means_unlabeled(folder[-1])]:
            reporter.say(f"The images in {_format_folders(root, unlabeled)} have no labels.")
        if strays := [folder for folder in self._folders if folder not in classes]:
            reporter.say(f"Left out {_format_folders(root, strays)}, beside the training folder.")

    def _find_split(self, folder: Parts) -> Split | None:
        top = find_deciding_folder(folder, self._splits)
        return Split(self._splits[top], str(self._listing.root.joinpath(*top))) if top else None

    def _is_trained_on(self, folder: Parts) -> bool:
        split = self._find_split(folder)
        return split is None or split.kind == "train"

    def _find_parents_of_classes(self) -> set[Parts]:
        """Find the folders whose training split has subfolders."""
        return {
            folder[: end - 1]
            for folder in self._folders
            for end in range(1, len(folder))
            if self._splits.get(folder[:end]) == "train"
        }

    def _is_stray(self, folder: Parts, parents: Collection[Parts]) -> bool:
        return self._is_trained_on(folder) and any(
            folder[:depth] in parents
            and folder[: depth + 1] not in self._splits
            and not means_unlabeled(name)
            for depth, name in enumerate(folder)
        )

    def _remove_splits(self, folder: Parts) -> Parts:
        """Of `cats_train` beside `dogs_train`, with only images in them, the class remains."""
        rest = tuple(name for end, name in enumerate(folder, 1) if folder[:end] not in self._splits)
        if folder in self._splits and len(_find_stems(folder[:-1], self._splits)) > 1:
            name = parse_split(folder[-1])
            return (*rest, name.rest) if name and name.rest else rest
        return rest


def report_other_files(listing: Listing, tables: set[Path], reporter: Reporter) -> None:
    """Name the files that are neither images nor `tables`. Stop if there is nothing else."""
    root, read = listing.root, {table.relative_to(listing.root).parts for table in tables}
    others = ["/".join(parts) for parts in listing.others if parts not in read]
    if not listing.images and not tables:
        raise FewlabelError(
            f"No images in {root}{f', only {format_list(others)}' if others else ''}. Looked "
            f"at every depth for files that end in {', '.join(IMAGE_SUFFIXES)}."
        )
    if others:
        reporter.say(
            f"Left out {format_count(len(others), 'file')} in {root} with no image's ending: "
            f"{format_list(others)}."
        )


def _find_stems(parent: Parts, splits: Mapping[Parts, Kind]) -> set[str]:
    names = (parse_split(top[-1]) for top in splits if top[:-1] == parent)
    return {name.rest for name in names if name and name.rest}


def _skip_wrappers(
    paths: Mapping[Parts, Parts], known: Collection[str | None]
) -> dict[Parts, str | None]:
    """Take as each folder's class the first name on its path that is not shared by all."""
    classes: dict[Parts, str | None] = dict.fromkeys(paths)
    depth = 0
    while True:
        paths = {f: p for f, p in paths.items() if p[depth:] and not means_unlabeled(p[depth])}
        names = {normalise_name(path[depth]) for path in paths.values()}
        is_last = all(len(path) == depth + 1 for path in paths.values())
        if is_last or len(names) > 1 or not names.isdisjoint(known):
            return classes | {folder: normalise_name(path[depth]) for folder, path in paths.items()}
        depth += 1


def _format_folders(root: Path, folders: Collection[Parts]) -> str:
    return format_list(root.joinpath(*folder) for folder in sorted(folders))
