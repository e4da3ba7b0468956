"""Keep decoded images and their features on disk, so that a later command need not compute them.

A batch of arrays is one file, written once. An array's key is a digest of all that it depends on,
so that of a changed image is not found. Each array has a checksum, and a damaged batch is deleted.
A cache that cannot be used is skipped.
"""

import os
import time
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from fewlabel.data.decoded import Block
from fewlabel.data.images import Source, hash_bytes
from fewlabel.data.preprocessing import Decoding
from fewlabel.errors import FewlabelError
from fewlabel.outputs import SCRATCH_PREFIX, locate_cache, write_atomically

LEAST_FOR_CACHE = 4  # images
_DEFAULT_GB = 2.0
_NO_KEY = 0
# A file system's clock may tick this slowly, and a change within one tick would not show.
_SETTLING_SECONDS = 2.0


class Cache:
    """The cached arrays that have these `keys` and were computed with these `settings`.

    Each kind of array has its own file `suffix`, and its own bound on the size.
    """

    def __init__(self, suffix: str, settings: str, keys: np.ndarray) -> None:
        self._folder, self._suffix = locate_cache(), suffix
        try:
            self._most_bytes = 1e9 * float(os.environ.get("FEWLABEL_CACHE_GB") or _DEFAULT_GB)
        except ValueError as error:
            raise FewlabelError("FEWLABEL_CACHE_GB must be a number; 0 is no cache.") from error
        self._prefix = f"{hash_bytes(settings.encode()) % 2**63:x}"
        self._keys = keys if self._most_bytes > 0 else np.full_like(keys, _NO_KEY)

    @classmethod
    def open_decoded(cls, decoding: Decoding, sources: Sequence[Source]) -> Self:
        """Open the decoded images of `sources`. Call it before decoding, or a change is missed."""
        settled = time.time_ns() - round(1e9 * _SETTLING_SECONDS)
        keys = np.array([_compute_key(source, settled) for source in sources], np.int64)
        return cls(".decoded", f"{decoding.describe_decoding()} {_describe_decoder()}", keys)

    def fetch(self) -> Iterator[Block]:
        """Yield the arrays that are cached and intact."""
        wanted = np.flatnonzero(self._keys != _NO_KEY)
        for file in self._folder.glob(f"{self._prefix}-*{self._suffix}"):
            if not len(wanted):
                return
            try:
                block = self._read_batch(file, wanted)
            except OSError:  # another process may have removed or locked it
                continue
            except Exception:  # damage to the header can raise nearly anything
                _remove(file)
                continue
            if block:
                wanted = np.setdiff1d(wanted, block.rows, assume_unique=True)
                with suppress(OSError):
                    os.utime(file)
                yield block

    def store(self, blocks: Iterable[Block]) -> None:
        """Write new arrays, as one batch for each depth and shape."""
        kinds = defaultdict(list)
        for rows, values in blocks:
            if (keyed := self._keys[rows] != _NO_KEY).any():
                kept = rows[keyed], values if keyed.all() else values[keyed]
                kinds[values.dtype, values.shape[1:]].append(kept)
        for kind in kinds.values():
            rows, values = map(np.concatenate, zip(*kind, strict=True))
            keys = self._keys[rows]
            batch = {"keys": keys, "checksums": _compute_checksums(keys, values), "values": values}
            content = safetensors.numpy.save(batch)
            with suppress(OSError):
                if len(content) <= self._most_bytes:
                    self._make_room(len(content))
                    name = f"{self._prefix}-{uuid.uuid4().hex}{self._suffix}"
                    with write_atomically(self._folder / name) as draft:
                        draft.touch(mode=0o600)  # these are the user's images
                        draft.write_bytes(content)

    def _read_batch(self, file: Path, wanted: np.ndarray) -> Block | None:
        """Read and verify those of the `wanted` rows that this file has.

        The file is closed on return, since Windows cannot remove one that is open or mapped.
        """
        with safetensors.safe_open(file, "np") as batch:
            keys = batch.get_tensor("keys")
            order = keys.argsort()
            places = order[keys.searchsorted(self._keys[wanted], sorter=order) % len(keys)]
            found = keys[places] == self._keys[wanted]
            if not found.any():
                return None
            rows, places = wanted[found], places[found]
            first, last = places.min(), places.max()
            values = batch.get_slice("values")[first : last + 1]
            checksums = batch.get_tensor("checksums")[places]
        if not np.array_equal(places, np.arange(first, last + 1)):
            values = values[places - first]
        if not np.array_equal(_compute_checksums(self._keys[rows], values), checksums):
            raise ValueError(f"{file} is damaged")
        return Block(rows, values)

    def _make_room(self, needed: int) -> None:
        """Delete the batches that were used longest ago, and any draft that a kill left."""
        patterns = f"*{self._suffix}", f"{SCRATCH_PREFIX}*/*{self._suffix}"
        files = [file for pattern in patterns for file in self._folder.glob(pattern)]
        for file in sorted(files, key=os.path.getmtime, reverse=True):
            needed += file.stat().st_size
            if needed > self._most_bytes:
                _remove(file)


def _remove(file: Path) -> None:
    with suppress(OSError):  # on Windows, while another process reads it
        file.unlink()


def _compute_checksums(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Compute a CRC-32 for each array, over its key, type, shape and values."""
    layout = zlib.crc32(f"{values.dtype} {values.shape[1:]}".encode())
    arrays = zip(keys.tolist(), np.ascontiguousarray(values), strict=True)
    return np.array(
        [zlib.crc32(array.data, zlib.crc32(b"%d" % key, layout)) for key, array in arrays],
        np.uint32,
    )


def _compute_key(source: Source, settled: int) -> int:
    """Compute the key of a file or of bytes. A file changed after `settled` gets none."""
    if not isinstance(source, str):
        return hash_bytes(source) if isinstance(source, bytes) else _NO_KEY
    try:
        about = os.stat(source)
    except OSError:
        return _NO_KEY
    # A program can set the modification time back, but outside Windows not the change time.
    changed, modified = about.st_ctime_ns, about.st_mtime_ns
    if changed >= settled or modified >= settled:
        return _NO_KEY
    # Python hashes a tuple of integers alike in every process, and far faster than hashlib could.
    name = int.from_bytes(source.encode(errors="surrogatepass"))
    return hash((name, about.st_ino, about.st_size, modified, changed))


@cache
def _describe_decoder() -> str:
    """Identify the decoding code and libraries, whose updates may change the pixels."""
    modules = ("cache", "decode", "formats", "outliers", "planes", "tiff", "workers")
    files = (Path(__file__).with_name(f"{name}.py") for name in modules)
    code = hash_bytes(b"".join(file.read_bytes() for file in files))
    return f"{code} {[*map(version, ('pillow', 'tifffile', 'imagecodecs'))]}"
