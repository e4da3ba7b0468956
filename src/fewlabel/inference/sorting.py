"""Copy or link images into a folder for each predicted class."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from fewlabel.data.images import Entry, Label
from fewlabel.data.listing import IMAGE_SUFFIXES
from fewlabel.errors import FewlabelError
from fewlabel.outputs import check_folder, write_atomically

# What some system forbids in a folder's name, or what would hide it.
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$')


def sorter(
    entries: Sequence[Entry], folder: Path | None, *, link: bool
) -> Callable[[Sequence[Label | None]], None]:
    """A function that sorts `entries` by label into `folder`, if any. Faults show at once.

    The folder must be new: the user may since have moved images in an earlier one.
    """
    if folder is None:
        if link:
            raise FewlabelError("--link needs --sort-into, the folder to make the links in.")
        return lambda labels: None
    check_folder(folder, (), overwrite=False)
    for entry in entries:
        packed = isinstance(entry.source, bytes) and entry.name.lower().endswith(IMAGE_SUFFIXES)
        if not (isinstance(entry.source, str) or (packed and not link)):
            raise FewlabelError(
                f"{entry.name} is not a file of its own, so it cannot be "
                f"{'linked' if link else 'copied'} into a folder. Use the table of predictions."
            )
    return partial(_sort, folder, entries, link=link)


def _sort(
    folder: Path, entries: Sequence[Entry], labels: Sequence[Label | None], *, link: bool
) -> None:
    """Below its class, an image keeps its path from the folder that all of them share."""
    paths = [os.path.abspath(entry.name) for entry in entries]  # noqa: PTH100 (keeps links' names)
    top = os.path.commonpath([Path(path).parent for path in paths])
    with write_atomically(folder) as draft:
        draft.mkdir()
        for entry, path, label in zip(entries, paths, labels, strict=True):
            if label is None:
                continue
            target = draft / _folder_name(label) / Path(path).relative_to(top)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # an image may be listed twice
            if isinstance(entry.source, bytes):
                target.write_bytes(entry.source)
            elif link:
                target.symlink_to(Path(entry.name).resolve())
            else:
                shutil.copyfile(entry.name, target)
        check_folder(folder, (), overwrite=False)


def _folder_name(label: Label) -> str:
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", str(label))
