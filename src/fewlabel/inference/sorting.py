"""Copy or link images into a folder for each predicted class."""

import os
import re
import shutil
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from pathlib import Path, PurePath

from fewlabel.data.images import Entry, Label
from fewlabel.data.listing import IMAGE_SUFFIXES
from fewlabel.errors import FewlabelError
from fewlabel.outputs import OutputFolder, make_scratch_folder_near

# What some system forbids in a name or would hide it, and the first letter of a Windows device.
_UNSAFE = re.compile(
    r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$'
    r"|^(?=(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[0-9¹²³]) *(\.|$)).",
    re.IGNORECASE,
)


def prepare_sorting(
    entries: Sequence[Entry], folder: str | os.PathLike[str] | None, *, link: bool
) -> Callable[[Sequence[Label | None]], None]:
    """Check that `entries` can be sorted into `folder`, and return a function that does so.

    The folder must be new: the user may since have moved images in an earlier one.
    """
    if not folder:
        if link:
            raise FewlabelError("--link needs --sort-into, the folder to make the links in.")
        return lambda labels: None
    output = OutputFolder(folder)
    for entry in entries:
        packed = isinstance(entry.source, bytes) and entry.name.lower().endswith(IMAGE_SUFFIXES)
        if not (isinstance(entry.source, str) or (packed and not link)):
            raise FewlabelError(
                f"{entry.name} is not a file of its own, so it cannot be "
                f"{'linked' if link else 'copied'} into a folder. Use the table of predictions."
            )
    if link:
        _check_links_allowed(output.path)
    return partial(_sort, output, entries, link=link)


def plan_targets(paths: Sequence[PurePath], labels: Sequence[Label | None]) -> list[Path | None]:
    """Give each labeled image a place below its class, with names that suit every system.

    An image keeps its path from the folder that all share. Several drives become folders.
    """
    folders = {path.parent for path in paths}
    first = min(folders, key=lambda folder: len(folder.parts))
    tops = (top for top in (first, *first.parents) if all(f.is_relative_to(top) for f in folders))
    shared = next((len(top.parts) for top in tops), 0)
    namer = _PortableNamer()
    targets: list[Path | None] = []
    for path, label in zip(paths, labels, strict=True):
        parts = [*path.parts[shared:]]
        if not shared:
            parts[0] = re.sub(r"[:\\/]+", " ", parts[0]).strip()
        targets.append(None if label is None else namer.translate([str(label), *parts]))
    return targets


class _PortableNamer:
    """Gives different paths names that differ even where case and Unicode form are ignored."""

    def __init__(self) -> None:
        self._given: dict[tuple[Path, str], Path] = {}
        self._taken: set[str] = set()

    def translate(self, parts: Sequence[str]) -> Path:
        path = Path()
        for part in parts:
            if (path, part) not in self._given:
                self._given[path, part] = self._claim(path, part)
            path = self._given[path, part]
        return path

    def _claim(self, folder: Path, name: str) -> Path:
        plain = path = folder / _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)
        numbers = count(2)
        while (key := unicodedata.normalize("NFC", str(path)).casefold()) in self._taken:
            path = plain.with_stem(f"{plain.stem} ({next(numbers)})")
        self._taken.add(key)
        return path


def _check_links_allowed(folder: Path) -> None:
    with make_scratch_folder_near(folder) as scratch:
        try:
            (scratch / "link").symlink_to(__file__)
        except OSError as error:
            raise FewlabelError(
                f"Symbolic links cannot be made in {folder}. Leave out --link to get copies; "
                "or on Windows, turn on Developer Mode."
            ) from error


def _sort(
    folder: OutputFolder, entries: Sequence[Entry], labels: Sequence[Label | None], *, link: bool
) -> None:
    paths = [Path(os.path.abspath(entry.name)) for entry in entries]  # noqa: PTH100 (keeps links)
    # By target, since an image may be listed twice.
    placed = dict(zip(plan_targets(paths, labels), entries, strict=True))
    with folder.write() as draft:
        draft.mkdir()
        for place, entry in placed.items():
            if place is None:
                continue
            target = draft / place
            target.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(entry.source, bytes):
                target.write_bytes(entry.source)
            elif link:
                target.symlink_to(Path(entry.name).resolve())
            else:
                shutil.copyfile(entry.name, target)
