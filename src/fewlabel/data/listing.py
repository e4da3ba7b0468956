"""List the files in a folder or an archive."""

import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from fewlabel.data.images import natural_key
from fewlabel.data.splits import Parts
from fewlabel.errors import FewlabelError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
    *(".heic", ".heif", ".avif", ".jp2", ".pgm", ".ppm"),
)
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".jsonl")
MOST_UNPACKED_BYTES = 4 * 10**9

_BYTES_FOR_A_NAME = 1000  # so that millions of empty files count too
_UTF8_FLAG = 0x800
_SYSTEM_NAMES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini"}
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError)

# A file in an archive: its name, its size, and what opens it.
_Member = tuple[str, int, Callable[[], IO[bytes] | None]]


@dataclass(frozen=True)
class Listing:
    """The files below `root`, in natural order.

    `images` has each image's path, or in an archive its content. `contents` has the content of the
    tables among an archive's `others`.
    """

    root: Path
    images: dict[Parts, str | bytes]
    others: list[Parts]
    contents: dict[Parts, bytes]


def list_files(root: Path) -> Listing:
    """List a folder at every depth, or an archive, without hidden and system files."""
    files = dict(_walk(root) if root.is_dir() else _unpack(root))
    others = {parts: files.pop(parts) for parts in [p for p in files if not _is_image(p)]}
    contents = {parts: file for parts, file in others.items() if isinstance(file, bytes)}
    return Listing(root, files, [*others], contents)


def check_unpacked_size(file: Path, size: int, remedy: str) -> None:
    """Refuse a file that would take too much memory."""
    if size > MOST_UNPACKED_BYTES:
        raise FewlabelError(
            f"{file} unpacks to over {MOST_UNPACKED_BYTES / 1e9:g} GB, which is the limit. {remedy}"
        )


def measure_zip(file: Path | IO[bytes]) -> int:
    """Measure a zip file's unpacked size, without unpacking it."""
    with zipfile.ZipFile(file) as zipped:
        return sum(info.file_size for info in zipped.infolist())


def _is_image(parts: Parts) -> bool:
    return parts[-1].lower().endswith(IMAGE_SUFFIXES)


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_NAMES


def _walk(root: Path) -> list[tuple[Parts, str | bytes]]:
    """List a folder. Links are followed once, and last, so that a real folder keeps its images."""
    visited: set[Path] = set()
    starts: list[tuple[Path, Parts]] = [(root, ())]
    files: list[tuple[Parts, str | bytes]] = []

    def visit(folder: Path, parts: Parts) -> None:
        if folder.resolve() in visited:
            return
        visited.add(folder.resolve())
        with os.scandir(folder) as listing:
            children = {child.name: child for child in listing if not _is_litter(child.name)}
        inside = str(folder / "x").removesuffix("x")
        for name in sorted(children, key=natural_key):
            child = children[name]
            # A DirEntry raises for a link that leads to itself, and a Path does not.
            if child.is_symlink() and (folder / name).is_dir():
                starts.append((folder / name, (*parts, name)))
            elif child.is_dir(follow_symlinks=False):
                visit(folder / name, (*parts, name))
            else:
                files.append(((*parts, name), inside + name))

    for start in starts:
        visit(*start)
    return files


def _unpack(archive: Path) -> list[tuple[Parts, str | bytes]]:
    """Read an archive into memory. Nothing is written, so no path in it can lead anywhere."""
    wanted, total = [], 0
    files: list[tuple[Parts, str | bytes]] = []
    try:
        with _open_archive(archive) as members:
            for name, size, opener in members:
                total += size + _BYTES_FOR_A_NAME
                check_unpacked_size(archive, total, "Unpack it, and give the folder.")
                parts = tuple(p for p in name.replace("\\", "/").split("/") if p.strip("."))
                if parts and not any(map(_is_litter, parts)):
                    wanted.append((parts, size, opener))
            for parts, size, opener in wanted:
                is_read = parts[-1].lower().endswith((*IMAGE_SUFFIXES, *TABLE_SUFFIXES, ".parquet"))
                file = opener() if is_read else None
                files.append((parts, file.read(size) if file else b""))
    except _DAMAGE as error:
        raise FewlabelError(
            f"Cannot read the archive {archive} ({error}). Unpack it, and give the folder."
        ) from error
    return sorted(files, key=lambda file: [natural_key(part) for part in file[0]])


@contextmanager
def _open_archive(archive: Path) -> Iterator[Iterator[_Member]]:
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            infos = (info for info in zipped.infolist() if not info.is_dir())
            yield (
                (_decode_zip_name(info), info.file_size, partial(zipped.open, info))
                for info in infos
            )
    else:
        with tarfile.open(archive) as tar:
            yield _list_tar(tar)


def _decode_zip_name(info: zipfile.ZipInfo) -> str:
    """Decode a member's name. Unmarked ones are CP437, but macOS and Linux leave UTF-8 unmarked."""
    if not info.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def _list_tar(tar: tarfile.TarFile) -> Iterator[_Member]:
    """List a tar file. A hard link is the member that it names, and any other link is empty."""
    files: dict[str, tarfile.TarInfo] = {}
    for member in tar:
        if member.isfile():
            files[member.name] = member
        if file := files.get(member.linkname if member.islnk() else member.name):
            yield member.name, file.size, partial(tar.extractfile, file)
        elif not member.isdir():
            yield member.name, 0, lambda: None
