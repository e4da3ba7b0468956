"""Storage for decoded images, which may still differ in depth and bands."""

import math
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fewlabel.data.images import Pixels
from fewlabel.errors import FewlabelError
from fewlabel.outputs import locate_cache

_MOST_BYTES_IN_MEMORY = 2 * 10**9
_VALUES_A_BLOCK = 2**24


class Block(NamedTuple):
    """Images of one depth and shape, or their features, and their row numbers."""

    rows: np.ndarray
    pixels: Pixels


Chunk = tuple[list[Block], dict[int, str]]  # images, and the reasons why other rows have none


def group_into_blocks(images: Iterable[tuple[int, Pixels]]) -> list[Block]:
    """Stack numbered images into one block for each depth and shape."""
    kinds: dict[object, dict[int, Pixels]] = defaultdict(dict)
    for row, image in images:
        kinds[image.dtype, image.shape][row] = image
    return [Block(np.array([*kind]), np.array([*kind.values()])) for kind in kinds.values()]


def allocate_array(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Allocate an array in memory or, if it is large, in a temporary file."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= _MOST_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    with suppress(OSError):
        locate_cache().mkdir(parents=True, exist_ok=True)
    # The system's temporary folder comes second, since it may itself lie in memory.
    folder = locate_cache() if os.access(locate_cache(), os.W_OK) else tempfile.gettempdir()
    # A full disk would kill the process at the first write to a page that has no place.
    if shutil.disk_usage(folder).free < size:
        raise FewlabelError(
            f"These images need {size / 1e9:.1f} GB, which {folder} has no room for. "
            "Set FEWLABEL_CACHE to a folder on a larger disk, or use fewer images."
        )
    # The system deletes the file when its mapping closes, on Windows too: nothing removes it here.
    with tempfile.TemporaryFile(dir=folder) as file:
        if sys.platform == "linux":  # or another process could take the room first
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


class DecodedImages:
    """The pixels of `count` images, and in `errors` the reasons why some have none.

    Each kind has an array with a row for every image. Rows that are never written take no memory,
    and the usual set, of one kind, needs no copy to be put together.
    """

    def __init__(self, count: int) -> None:
        self.count, self.filled = count, 0
        self.errors: dict[int, str] = {}
        self._kinds: dict[tuple[np.dtype, int], tuple[np.ndarray, Pixels]] = {}

    def put(self, chunk: Chunk, first_row: int = 0) -> None:
        """Store a chunk, whose rows count from `first_row`."""
        blocks, errors = chunk
        self.errors |= {first_row + row: why for row, why in errors.items()}
        self.filled += len(errors) + sum(len(block.rows) for block in blocks)
        for rows, pixels in blocks:
            if (kind := (pixels.dtype, pixels.shape[3])) not in self._kinds:
                array = allocate_array((self.count, *pixels.shape[1:]), pixels.dtype)
                self._kinds[kind] = np.zeros(self.count, bool), array
            written, array = self._kinds[kind]
            written[first_row + rows], array[first_row + rows] = True, pixels

    def iterate_blocks(self) -> Iterator[Block]:
        """Yield all the images, in blocks of bounded size."""
        for written, array in self._kinds.values():
            step = 1 + _VALUES_A_BLOCK // array[0].size
            for start in range(0, self.count, step):
                wanted, pixels = written[start : start + step], array[start : start + step]
                if len(rows := np.flatnonzero(wanted)):
                    yield Block(start + rows, pixels if wanted.all() else pixels[rows])

    def get_complete_array(self, dtype: DTypeLike, bands: int) -> Pixels | None:
        """Return all the images without a copy, if every one has this type and bands."""
        written, array = self._kinds.get((np.dtype(dtype), bands), (np.zeros(1), None))
        return array if written.all() else None
