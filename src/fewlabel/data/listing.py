"""List the image files in a folder or an archive."""

import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from fewlabel.data.images import natural_key
from fewlabel.errors import FewlabelError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
    *(".heic", ".heif", ".avif", ".jp2", ".pgm", ".ppm"),
)
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MOST_ARCHIVE_BYTES = 2 * 10**9

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}

# A file's path below the top, as its parts.
Parts = tuple[str, ...]
Listing = dict[Parts, Path | bytes]


def list_images(root: Path) -> Listing:
    """Each image's path, or for an archive its content, in natural order."""
    found: Listing = dict(_walk(root, (), set()) if root.is_dir() else _unpack(root))
    if not found:
        raise FewlabelError(
            f"No images in {root}. Looked at every depth for files that end in "
            f"{', '.join(IMAGE_SUFFIXES)}."
        )
    return found


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def _walk(folder: Path, parts: Parts, visited: set[Path]) -> Iterator[tuple[Parts, Path]]:
    visited.add(folder.resolve())
    with os.scandir(folder) as listing:
        children = [child for child in listing if not _is_litter(child.name)]
    # Links are followed once. Those to folders come last, so that a real folder keeps its images.
    children.sort(
        key=lambda child: (child.is_symlink() and child.is_dir(), natural_key(child.name))
    )
    for child in children:
        if child.is_dir():
            if Path(child).resolve() not in visited:
                yield from _walk(Path(child), (*parts, child.name), visited)
        elif child.name.lower().endswith(IMAGE_SUFFIXES):
            yield (*parts, child.name), folder / child.name


def _unpack(archive: Path) -> list[tuple[Parts, bytes]]:
    """Into memory: nothing is written, so no path in the archive can lead anywhere."""
    images, total = [], 0
    try:
        for name, size, read in _members(archive):
            parts = tuple(p for p in name.replace("\\", "/").split("/") if p not in ("", "."))
            if name.lower().endswith(IMAGE_SUFFIXES) and not any(map(_is_litter, parts)):
                total += size
                if total > MOST_ARCHIVE_BYTES:
                    raise FewlabelError(
                        f"{archive} holds over {MOST_ARCHIVE_BYTES / 1e9:g} GB of images. "
                        "Unpack it, and give the folder."
                    )
                images.append((parts, read()))
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
        raise FewlabelError(
            f"Cannot read the archive {archive} ({error}). Unpack it, and give the folder."
        ) from error
    return sorted(images, key=lambda image: [natural_key(part) for part in image[0]])


def _members(archive: Path) -> Iterator[tuple[str, int, Callable[[], bytes]]]:
    if archive.suffix.lower() == ".zip":
        # The zip programs of macOS and Linux write UTF-8 names without saying so.
        try:
            zipped = zipfile.ZipFile(archive, metadata_encoding="utf-8")
        except UnicodeDecodeError as error:
            raise zipfile.BadZipFile("its file names are not UTF-8") from error
        with zipped:
            for info in zipped.infolist():
                yield info.filename, info.file_size, partial(zipped.read, info)
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    yield member.name, member.size, file.read
