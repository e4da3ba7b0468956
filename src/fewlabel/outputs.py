"""Write results whole or not at all, and never destroy what fewlabel did not write.

One rule holds for every result. What is there already is replaced only with `overwrite`, and
destroyed only if a checksum proves that fewlabel wrote it and nobody has changed it since.
Otherwise it is renamed to a backup. A folder with foreign files, or an input, is refused.

Make an `OutputFile` or `OutputFolder` before the work, which checks it, and `write` it after.
"""

import hashlib
import os
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from fewlabel.errors import FewlabelError, format_list
from fewlabel.progress import QUIET

# The files that a folder's own description lists, with the SHA-256 of each that it vouches for.
Manifest = Mapping[str, str | None]

SCRATCH_PREFIX = ".fewlabel-"
# What a file manager leaves in any folder that it has shown.
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


class _Output(ABC):
    """A place for a result. It is checked when it is made, and again when it is written."""

    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool) -> None:
        self.path, self._overwrite = Path(path).expanduser(), overwrite
        self._check()
        try:
            with make_scratch_folder_near(self.path):
                pass
        except OSError as error:
            raise FewlabelError(
                f"Cannot write in {Path(error.filename or self.path).parent}: {error.strerror}. "
                "Choose another place."
            ) from error

    @contextmanager
    def write(self) -> Iterator[Path]:
        """Yield a scratch path; what is made there then takes this place.

        If the place cannot be taken by then, the result is kept beside it, and the error says so.
        """
        path = self.path.resolve()
        with _make_draft(path) as draft:
            yield draft
            _sync(draft)
            for file in self._list_for_ledger(draft):
                _record_in_ledger(file)
            try:
                self._check()
                self._install(draft, path)
            except (FewlabelError, PermissionError) as error:
                draft.rename(kept := _find_free_name(path, "new"))
                busy = f"Cannot replace {self.path}: it is open in another program, or protected."
                cause = error if isinstance(error, FewlabelError) else busy
                raise FewlabelError(f"{cause} The new result is kept as {kept}.") from error

    def _install(self, draft: Path, path: Path) -> None:
        if path.exists() and not self._is_disposable():
            _swap(draft, path, backup := _find_free_name(path, "backup"))
            QUIET.warn(
                f"{self.path} may hold changes or data of yours, so it is kept as {backup.name}."
            )
        else:
            _replace(draft, path)

    def _require_overwrite(self) -> None:
        if not self._overwrite:
            raise FewlabelError(
                f"{self.path} already exists. Choose another name, or replace it with --overwrite "
                "(in Python, overwrite=True)."
            )

    @abstractmethod
    def _check(self) -> None:
        """Refuse what is in this place, unless it may be replaced or moved aside."""

    @abstractmethod
    def _is_disposable(self) -> bool:
        """Whether what is in this place is empty, or provably an unchanged result."""

    @abstractmethod
    def _list_for_ledger(self, draft: Path) -> list[Path]:
        """List the files of a new result that could not prove themselves later."""


class OutputFile(_Output):
    """A file to write. `reads` has the command's inputs: paths, in lists to any depth."""

    def __init__(
        self, path: str | os.PathLike[str], *, overwrite: bool, reads: object = ()
    ) -> None:
        if (file := Path(path).expanduser()).is_file() and _includes(reads, file):
            raise FewlabelError(
                f"{path} is also the input, which would be lost. Choose another name."
            )
        super().__init__(path, overwrite=overwrite)

    def _check(self) -> None:
        if self.path.is_dir():
            raise FewlabelError(f"{self.path} is a folder. Name a file to write.")
        if self.path.is_file():
            self._require_overwrite()
        elif self.path.exists():
            raise FewlabelError(f"{self.path} is not an ordinary file. Name a file to write.")

    def _is_disposable(self) -> bool:
        return not self.path.stat().st_size or is_in_ledger(self.path)

    def _list_for_ledger(self, draft: Path) -> list[Path]:
        return [draft]


class OutputFolder(_Output):
    """A folder to write. It replaces one that holds only what `read_manifest` lists for it."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        read_manifest: Callable[[Path], Manifest] = lambda folder: {},
        *,
        overwrite: bool = False,
    ) -> None:
        self._read_manifest = read_manifest
        super().__init__(path, overwrite=overwrite)

    def _check(self) -> None:
        path = self.path
        if path.exists() and not path.is_dir():
            raise FewlabelError(f"{path} already exists and is not a folder. Choose another name.")
        if path.resolve() == Path.cwd() or os.path.ismount(path):
            raise FewlabelError(
                f"{path} is the current folder or a drive. Name a new folder inside it."
            )
        if path.exists() and any(not is_litter(entry) for entry in path.iterdir()):
            if foreign := sorted(_find_foreign(path, self._read_manifest(path))):
                raise make_foreign_folder_error(path, foreign)
            self._require_overwrite()

    def _is_disposable(self) -> bool:
        return all(
            compute_checksum(file) == checksum or is_in_ledger(file)
            for name, checksum in self._read_manifest(self.path).items()
            if (file := self.path / name).exists()
        )

    def _list_for_ledger(self, draft: Path) -> list[Path]:
        return [draft / name for name, proof in self._read_manifest(draft).items() if not proof]


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path that then replaces `path`, unchecked: for caches and checkpoints."""
    path = path.resolve()
    with _make_draft(path) as draft:
        yield draft
        _sync(draft)
        _replace(draft, path)


@contextmanager
def make_scratch_folder_near(path: Path) -> Iterator[Path]:
    """Make a temporary folder in the nearest existing folder above `path`."""
    nearest = next(folder for folder in path.resolve().parents if folder.exists())
    scratch = nearest / f"{SCRATCH_PREFIX}{secrets.token_hex(4)}"
    # Not by tempfile: on Windows, what is made in its owner-only folders stays owner-only.
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def move_aside(path: Path) -> None:
    """Rename a file to a backup, and say so."""
    path.rename(backup := _find_free_name(path, "backup"))
    QUIET.warn(f"{path} belongs to the earlier result, so it is now {backup.name}.")


def make_foreign_folder_error(folder: Path, names: list[str]) -> FewlabelError:
    return FewlabelError(
        f"{folder} already exists and holds files that are not fewlabel's to replace "
        f"({format_list(names)}). Move them, or choose another name."
    )


def is_litter(entry: Path) -> bool:
    """Whether a file manager made this. macOS adds `._NAME` files on other systems' drives."""
    companion = entry.name.startswith("._") and (entry.parent / entry.name[2:]).exists()
    return entry.is_file() and (entry.name in _LITTER or companion)


def locate_cache() -> Path:
    """Return the folder for decoded images and the ledger. It may not exist yet."""
    import platformdirs

    place = os.environ.get("FEWLABEL_CACHE") or platformdirs.user_cache_dir("fewlabel", False)
    return Path(place).expanduser()


def compute_checksum(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def is_in_ledger(file: Path) -> bool:
    """Whether fewlabel has written a file with exactly this content."""
    with suppress(OSError):
        return _locate_ledger_entry(file).exists()
    return False


def _record_in_ledger(file: Path) -> None:
    with suppress(OSError):  # without its entry, a file is only treated with more care
        entry = _locate_ledger_entry(file)
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.touch()


def _locate_ledger_entry(file: Path) -> Path:
    # An empty file for each checksum needs no lock, and holds no path or data.
    return locate_cache() / "written" / compute_checksum(file)


def _includes(inputs: object, file: Path) -> bool:
    if isinstance(inputs, list | tuple):
        return any(_includes(each, file) for each in inputs)
    if isinstance(inputs, str | os.PathLike):
        with suppress(OSError):
            return file.samefile(Path(inputs).expanduser())
    return False


def _find_foreign(folder: Path, manifest: Manifest, prefix: str = "") -> Iterator[str]:
    for entry in folder.iterdir():
        name = prefix + entry.name
        if entry.is_dir() and any(listed.startswith(f"{name}/") for listed in manifest):
            yield from _find_foreign(entry, manifest, f"{name}/")
        elif not (is_litter(entry) or (name in manifest and entry.is_file())):
            yield name


def _find_free_name(path: Path, tag: str) -> Path:
    """Such as `labels.backup-1.csv`, which still opens with the same program."""
    suffix = path.suffix if path.suffix[1:].isalpha() and not path.is_dir() else ""
    stem = path.name.removesuffix(suffix)
    names = (path.with_name(f"{stem}.{tag}-{number}{suffix}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


@contextmanager
def _make_draft(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with make_scratch_folder_near(path) as scratch:
        yield scratch / path.name


def _sync(draft: Path) -> None:
    for file in (draft, *draft.rglob("*")):
        if file.is_file() and not file.is_symlink():
            with file.open("rb+") as written:
                os.fsync(written.fileno())


def _replace(draft: Path, path: Path) -> None:
    if path.is_dir():
        # No portable call swaps two folders. The old one waits in sight, whole after any kill.
        _swap(draft, path, previous := _find_free_name(path, "previous"))
        shutil.rmtree(previous, ignore_errors=True)
    else:
        draft.replace(path)


def _swap(draft: Path, path: Path, aside: Path) -> None:
    try:
        path.rename(aside)
        draft.rename(path)
    finally:
        if not path.exists():
            aside.rename(path)
