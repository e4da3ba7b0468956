"""Match the names in a table to image files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from fewlabel.data.channels import split_channel
from fewlabel.data.images import Entry, normalise_name
from fewlabel.data.listing import ARCHIVE_SUFFIXES, IMAGE_SUFFIXES, Listing, list_files
from fewlabel.data.masks import find_masks
from fewlabel.data.splits import Kind, Parts, parse_split

# Labelling tools put a hexadecimal code before the name of an uploaded file.
_UPLOAD_CODE = re.compile(r"^[0-9a-f]{8}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{24})?[-_]+")


class Matcher:
    """Finds the files that a table in `folder` names.

    A name that is no file's path is looked for below `folder`, if `search`. Where the table lies
    in a folder or archive that is listed already, that `listing` is searched instead.
    """

    def __init__(
        self,
        folder: Path,
        listing: Listing | None = None,
        *,
        search: bool = True,
        channel_pattern: str | None = None,
    ) -> None:
        self.folder = folder
        self._given, self._search, self._channel_pattern = listing, search, channel_pattern
        self._speller = Speller()

    def find(self, name: str, split: Kind | None = None) -> list[Entry]:
        """Find the files that `name` could mean. Of several, those in a `split` folder win."""
        name = name.replace("\\", "/")
        path = self._speller.respell(self.folder / name)
        if find_holding_file(str(path)) and not self._is_packed:
            return [Entry(str(path), str(path))]
        if not self._search:
            return []
        # A file that is missing from its own folder is not one of that name in another.
        is_missing = "/" in name and os.path.isdir(path.parent)  # noqa: PTH112 (overlong names)
        found = self._look_up(name, whole=is_missing) or self._look_up(_clean_address(name))
        if is_missing:
            found = [parts for parts in found if self._shares_folder(parts, name)]
        in_split = [parts for parts in found if split and split in _find_splits(parts)]
        return [self._make_entry(parts) for parts in in_split or found]

    @cached_property
    def _is_packed(self) -> bool:
        return bool(self._given and not self._given.root.is_dir()) or self.folder.is_file()

    @cached_property
    def _listing(self) -> Listing:
        return self._given or list_files(self.folder)

    @cached_property
    def _here(self) -> Parts:
        return _fold_parts("/".join(self.folder.relative_to(self._listing.root).parts))

    @cached_property
    def _index(self) -> dict[str, list[Parts]]:
        """The images by every name that a table may give them."""
        index, images = defaultdict(list), self._listing.images
        masks, joined = find_masks(images), set()
        for parts in images:
            name = _fold(parts[-1])
            stem = name.rpartition(".")[0]
            keys = {name} if parts in masks else {name, stem, _drop_zeros(stem)}
            pattern = self._channel_pattern
            key = split_channel("/".join(parts), pattern) if pattern else None
            if key and key[0] not in joined:
                joined.add(key[0])
                shared = _fold(key[0].rpartition("/")[2])
                keys |= {shared, shared.rpartition(".")[0]}
            for each in keys:
                index[each].append(parts)
        return index

    def _look_up(self, name: str, *, whole: bool = False) -> list[Parts]:
        """Find the files of that name whose folders agree best with those in `name`."""
        *folders, last = _fold_parts(name) or ("",)
        keys = [last, _drop_zeros(last), *[_UPLOAD_CODE.sub("", last)] * (not whole)]
        found = next((self._index[key] for key in keys if key in self._index), [])

        def rank(parts: Parts) -> tuple[bool, int, bool]:
            own = tuple(map(_fold, parts[:-1]))
            shared = count_shared_parts([own[::-1], tuple(folders[::-1])])
            return own == (*self._here, *folders), shared, own[: len(self._here)] == self._here

        if len(found) < 2:
            return found
        best = max(map(rank, found))
        return [parts for parts in found if rank(parts) == best]

    def _shares_folder(self, parts: Parts, name: str) -> bool:
        return tuple(map(_fold, parts[-2:-1])) == _fold_parts(name)[-2:-1]

    def _make_entry(self, parts: Parts) -> Entry:
        return Entry(self._listing.images[parts], str(self._listing.root.joinpath(*parts)))


class Speller:
    """Respells paths as the disk has them: macOS stores an accent as a letter of its own."""

    def __init__(self) -> None:
        self._names: dict[Path, dict[str, str]] = {}

    def respell(self, path: Path) -> Path:
        """Return the existing path that differs at most in how accents are stored, or `path`."""
        if str(path).isascii() or os.path.exists(path) or path == path.parent:  # noqa: PTH110
            return path
        parent = self.respell(path.parent)
        if parent not in self._names:
            names = os.listdir(parent) if os.path.isdir(parent) else []  # noqa: PTH112, PTH208
            self._names[parent] = {normalise_name(name): name for name in names}
        return parent / self._names[parent].get(normalise_name(path.name), path.name)


def find_holding_file(name: str) -> str | None:
    """Find the file that an image's name leads to: itself, or that of `a.npy[3]`, `a.zip/3.png`."""
    is_file = os.path.isfile  # Path.is_file raises on overlong names
    if is_file(name):
        return name
    archives = [str(up) for up in Path(name).parents if up.name.lower().endswith(ARCHIVE_SUFFIXES)]
    return next(filter(is_file, [re.sub(r"\[\d+\]$", "", name), *archives]), None)


def count_shared_parts(paths: Iterable[Parts]) -> int:
    """Count the parts that all `paths` start with."""
    return len([*takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))])


def is_image_name(cell: object) -> bool:
    """Tell whether a cell is text that ends as an image file's name does."""
    return isinstance(cell, str) and cell.lower().endswith(IMAGE_SUFFIXES)


def _clean_address(name: str) -> str:
    """Reduce a web address, as labelling tools export them, to the path in it."""
    return unquote(re.sub(r"\?.*", "", re.sub(r"^.*\?d=", "", name))).replace("\\", "/")


def _find_splits(parts: Parts) -> set[Kind]:
    return {found.kind for name in parts[:-1] if (found := parse_split(name))}


def _fold(name: str) -> str:
    return normalise_name(name).casefold()


def _fold_parts(name: str) -> Parts:
    return tuple(_fold(part) for part in name.split("/") if part.strip("."))


def _drop_zeros(stem: str) -> str:
    """What `007` shares with the 7 and 7.0 that spreadsheets and pandas make of it."""
    number = re.fullmatch(r"0*(\d+)(?:\.0)?", stem)
    return f"/{number[1]}" if number else stem  # no file's own name has a slash
