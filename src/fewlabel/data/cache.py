"""Keep decoded images on disk, so that a second command on the same files need not decode them.

A batch of images is one file, written once. An image is found by a digest of all that its pixels
depend on, so a changed file is simply not found. A cache that cannot be used is passed over.
"""

import os
import time
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import platformdirs
import safetensors.numpy
from safetensors import SafetensorError

from fewlabel.data.images import Pixels, Source, fingerprint
from fewlabel.data.preprocessing import Decoding
from fewlabel.errors import FewlabelError
from fewlabel.outputs import staged

_DEFAULT_GB = 2.0
_SUFFIX = ".decoded"
# A file system's clock may tick this slowly, and a change within one tick would not show.
_SETTLING_SECONDS = 2.0


class Cache:
    def __init__(self, decoding: Decoding) -> None:
        place = os.environ.get("FEWLABEL_CACHE") or platformdirs.user_cache_dir("fewlabel", False)
        self._folder = Path(place).expanduser()
        try:
            self._most_bytes = 1e9 * float(os.environ.get("FEWLABEL_CACHE_GB") or _DEFAULT_GB)
        except ValueError as error:
            raise FewlabelError("FEWLABEL_CACHE_GB must be a number; 0 is no cache.") from error
        way = f"{decoding.size} {decoding.stack} {_decoder()}"
        self._prefix = f"{fingerprint(way.encode()) % 2**63:x}"

    def keys(self, sources: Sequence[Source]) -> list[int | None]:
        """Each image's key, or None where it cannot be cached. Take them before decoding."""
        settled = time.time() - _SETTLING_SECONDS
        return [_key(source, settled) if self._most_bytes > 0 else None for source in sources]

    def fetch(self, keys: Sequence[int | None]) -> dict[int, Pixels]:
        wanted = np.array([key for key in keys if key is not None], np.int64)
        found: dict[int, Pixels] = {}
        for file in self._folder.glob(f"{self._prefix}-*{_SUFFIX}") if len(wanted) else ():
            with suppress(OSError, SafetensorError), safetensors.safe_open(file, "np") as batch:
                held = batch.get_tensor("keys")
                rows = np.flatnonzero(np.isin(held, wanted))
                if len(rows):
                    found.update(
                        zip(held[rows].tolist(), batch.get_tensor("pixels")[rows], strict=True)
                    )
                    file.touch()
        return found

    def store(self, images: Mapping[int, Pixels]) -> None:
        kinds = defaultdict(list)
        for key, image in images.items():
            kinds[image.dtype, image.shape].append(key)
        for keys in kinds.values():
            arrays = {
                "keys": np.array(keys, np.int64),
                "pixels": np.array([images[k] for k in keys]),
            }
            content = safetensors.numpy.save(arrays)
            with suppress(OSError):
                if len(content) <= self._most_bytes:
                    self._make_room(len(content))
                    name = f"{self._prefix}-{uuid.uuid4().hex}{_SUFFIX}"
                    with staged(self._folder / name) as draft:
                        draft.touch(mode=0o600)  # these are the user's images
                        draft.write_bytes(content)

    def _make_room(self, needed: int) -> None:
        """Delete the batches that were used longest ago, and any draft that a kill left."""
        files = [*self._folder.glob(f"*{_SUFFIX}"), *self._folder.glob(f".fewlabel-*/*{_SUFFIX}")]
        for file in sorted(files, key=os.path.getmtime, reverse=True):
            needed += file.stat().st_size
            if needed > self._most_bytes:
                file.unlink()


def _key(source: Source, settled: float) -> int | None:
    if isinstance(source, bytes):
        return fingerprint(source)
    if isinstance(source, Path):
        with suppress(OSError):
            about = source.stat()
            if max(about.st_mtime, about.st_ctime) < settled:
                # No program can set the time of the last change back, as it can the other.
                stamp = (about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns)
                return fingerprint(os.fsencode(f"{source}{stamp}"))
    return None


@cache
def _decoder() -> str:
    """What changes when the pixels of an unchanged file may."""
    files = (Path(__file__).with_name(f"{name}.py") for name in ("decode", "planes", "tiff"))
    code = fingerprint(b"".join(file.read_bytes() for file in files))
    return f"{code} {[*map(version, ('pillow', 'pillow-heif', 'tifffile', 'imagecodecs'))]}"
