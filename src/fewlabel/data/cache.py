"""Keep decoded images on disk, so that a second command on the same files need not decode them.

A batch of images is one file, written once. An image is found by a digest of all that its pixels
depend on, so a changed file is simply not found. A cache that cannot be used is passed over.
"""

import os
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from fewlabel.data.decoded import Block
from fewlabel.data.images import Source, hash_bytes
from fewlabel.data.preprocessing import Decoding
from fewlabel.errors import FewlabelError
from fewlabel.outputs import cache_folder, write_atomically

_DEFAULT_GB = 2.0
_SUFFIX = ".decoded"
_NO_KEY = 0
# A file system's clock may tick this slowly, and a change within one tick would not show.
_SETTLING_SECONDS = 2.0


class Cache:
    """What it holds of `sources`. Make it before decoding them, so that no change goes unseen."""

    def __init__(self, decoding: Decoding, sources: Sequence[Source]) -> None:
        self._folder = cache_folder()
        try:
            self._most_bytes = 1e9 * float(os.environ.get("FEWLABEL_CACHE_GB") or _DEFAULT_GB)
        except ValueError as error:
            raise FewlabelError("FEWLABEL_CACHE_GB must be a number; 0 is no cache.") from error
        way = f"{decoding.size} {decoding.stack} {_decoder()}"
        self._prefix = f"{hash_bytes(way.encode()) % 2**63:x}"
        self._keys = np.full(len(sources), _NO_KEY, np.int64)
        if self._most_bytes > 0:
            settled = time.time_ns() - round(1e9 * _SETTLING_SECONDS)
            self._keys[:] = [_key(source, settled) for source in sources]

    def fetch(self) -> Iterator[Block]:
        wanted = np.flatnonzero(self._keys != _NO_KEY)
        for file in self._folder.glob(f"{self._prefix}-*{_SUFFIX}"):
            if not len(wanted):
                return
            with suppress(OSError, SafetensorError), safetensors.safe_open(file, "np") as batch:
                held = batch.get_tensor("keys")
                order = held.argsort()
                places = order[held.searchsorted(self._keys[wanted], sorter=order) % len(held)]
                if (found := held[places] == self._keys[wanted]).any():
                    first, last = places[found].min(), places[found].max()
                    pixels = batch.get_slice("pixels")[first : last + 1]
                    in_order = np.array_equal(places[found], np.arange(first, last + 1))
                    yield Block(
                        wanted[found], pixels if in_order else pixels[places[found] - first]
                    )
                    wanted = wanted[~found]
                    file.touch()

    def store(self, blocks: Iterable[Block]) -> None:
        kinds = defaultdict(list)
        for rows, pixels in blocks:
            if (keyed := self._keys[rows] != _NO_KEY).any():
                kept = rows[keyed], pixels if keyed.all() else pixels[keyed]
                kinds[pixels.dtype, pixels.shape[1:]].append(kept)
        for kind in kinds.values():
            rows, pixels = map(np.concatenate, zip(*kind, strict=True))
            content = safetensors.numpy.save({"keys": self._keys[rows], "pixels": pixels})
            with suppress(OSError):
                if len(content) <= self._most_bytes:
                    self._make_room(len(content))
                    name = f"{self._prefix}-{uuid.uuid4().hex}{_SUFFIX}"
                    with write_atomically(self._folder / name) as draft:
                        draft.touch(mode=0o600)  # these are the user's images
                        draft.write_bytes(content)

    def _make_room(self, needed: int) -> None:
        """Delete the batches that were used longest ago, and any draft that a kill left."""
        files = [*self._folder.glob(f"*{_SUFFIX}"), *self._folder.glob(f".fewlabel-*/*{_SUFFIX}")]
        for file in sorted(files, key=os.path.getmtime, reverse=True):
            needed += file.stat().st_size
            if needed > self._most_bytes:
                file.unlink()


def _key(source: Source, settled: int) -> int:
    if not isinstance(source, str):
        return hash_bytes(source) if isinstance(source, bytes) else _NO_KEY
    try:
        about = os.stat(source)
    except OSError:
        return _NO_KEY
    # No program can set the time of the last change back, as it can the other.
    changed, modified = about.st_ctime_ns, about.st_mtime_ns
    if changed >= settled or modified >= settled:
        return _NO_KEY
    # Python hashes a tuple of integers alike in every process, and far faster than hashlib could.
    name = int.from_bytes(source.encode(errors="surrogatepass"))
    return hash((name, about.st_ino, about.st_size, modified, changed))


@cache
def _decoder() -> str:
    """What changes when the pixels of an unchanged file may."""
    files = (Path(__file__).with_name(f"{name}.py") for name in ("decode", "planes", "tiff"))
    code = hash_bytes(b"".join(file.read_bytes() for file in files))
    return f"{code} {[*map(version, ('pillow', 'tifffile', 'imagecodecs'))]}"
