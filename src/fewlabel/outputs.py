"""Write results whole or not at all, and never over the user's files."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from fewlabel.errors import FewlabelError, format_list

# What a file manager leaves in any folder that it has shown.
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


def cache_folder() -> Path:
    import platformdirs

    place = os.environ.get("FEWLABEL_CACHE") or platformdirs.user_cache_dir("fewlabel", False)
    return Path(place).expanduser()


def check_file(path: Path, *, overwrite: bool) -> None:
    """Refuse a file that may not or cannot be written."""
    if path.is_dir():
        raise FewlabelError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not path.is_file():
        raise FewlabelError(f"{path} is not an ordinary file. Name a file to write.")
    _check(path, taken=path.exists(), overwrite=overwrite)


def check_folder(
    path: Path, own_files: Collection[str], *, overwrite: bool, may_hold: Collection[str] = ()
) -> None:
    """Refuse a folder that cannot be written, or that is neither empty nor known by `own_files`."""
    if path.exists() and not path.is_dir():
        raise FewlabelError(f"{path} already exists and is not a folder. Choose another name.")
    if path.resolve() == Path.cwd() or os.path.ismount(path):
        raise FewlabelError(
            f"{path} is the current folder or a drive. Name a new folder inside it."
        )
    found = {entry.name for entry in path.iterdir()} - _LITTER if path.exists() else set()
    foreign = found - {*own_files, *may_hold} if found >= set(own_files) else found
    if foreign:
        raise FewlabelError(
            f"{path} already exists and holds files that are not fewlabel's to replace "
            f"({format_list(sorted(foreign))}). Choose another folder."
        )
    _check(path, taken=bool(found), overwrite=overwrite)


def _check(path: Path, *, taken: bool, overwrite: bool) -> None:
    if taken and not overwrite:
        raise FewlabelError(
            f"{path} already exists. Choose another name, or replace it with --overwrite "
            "(in Python, overwrite=True)."
        )
    nearest = next(folder for folder in path.resolve().parents if folder.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise FewlabelError(
            f"Cannot write in {nearest}: {error.strerror}. Choose another place."
        ) from error


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path; the file or folder made there then takes the place of `path`."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".fewlabel-") as scratch:
        draft = Path(scratch, path.name)
        yield draft
        for file in (draft, *draft.rglob("*")):
            if file.is_file() and not file.is_symlink():
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
        if path.is_dir():
            _replace_folder(draft, path)
        else:
            draft.replace(path)


def _replace_folder(draft: Path, path: Path) -> None:
    # No portable call swaps two folders. The old one waits in sight, where a kill leaves it whole.
    previous = path.with_name(f"{path.name}.previous-{os.getpid()}")
    try:
        path.rename(previous)
        draft.rename(path)
    finally:
        if not path.exists():
            previous.rename(path)
    shutil.rmtree(previous)
