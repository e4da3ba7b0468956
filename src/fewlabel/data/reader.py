"""Decode many images, once each and in parallel, into one compact array."""

import functools
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from os.path import isabs

import numpy as np

from fewlabel.data.cache import Cache
from fewlabel.data.decode import measure_longer_side
from fewlabel.data.decoded import Chunk, Decoded, empty_pixels
from fewlabel.data.images import Entry, Pixels, hash_bytes
from fewlabel.data.preprocessing import Decoding, Preprocessing
from fewlabel.data.workers import Workers
from fewlabel.errors import FewlabelError, format_count, format_list
from fewlabel.progress import Reporter

_LEAST_FOR_CACHE = 4
_VALUES_AT_A_TIME, _IMAGES_AT_A_TIME = 2**26, 2**15
_SECONDS_WORTH_CACHING = 0.1

Failures = dict[Entry, str]


@dataclass(frozen=True)
class ImageSet:
    """`pixels`, of (images, size, size, bands), has a row for each of `entries`."""

    pixels: Pixels
    entries: list[Entry]
    preprocessing: Preprocessing
    failures: Failures

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        """For each image a number, which is equal where the pixels are."""
        return np.array([hash_bytes(image.data) for image in self.pixels], np.int64)


def read_images(entries: Sequence[Entry], preprocessing: Decoding, reporter: Reporter) -> ImageSet:
    """Read all the images by `rule`; if that is no whole Preprocessing, by one that suits them."""
    decoded = Decoded(len(entries))
    with reporter.bar("Reading") as show, Workers(preprocessing) as workers:
        for part in _parts(len(entries), preprocessing):
            for chunk in _chunks(entries, part, preprocessing, workers):
                decoded.put(chunk, part.start)
                show(decoded.filled / len(entries))
    if len(decoded.errors) == len(entries):
        raise _none_readable({entries[row]: why for row, why in decoded.errors.items()})
    if not isinstance(preprocessing, Preprocessing):
        preprocessing = Preprocessing.common_to(entries, decoded, preprocessing)
    images = _conformed(entries, decoded, preprocessing)
    if not images.entries:
        raise _none_readable(images.failures)
    return images


def read_in_parts(
    entries: Sequence[Entry], preprocessing: Preprocessing, reporter: Reporter
) -> Iterator[ImageSet]:
    """Read the images a part at a time, so that memory does not grow with their number."""
    failures: Failures = {}
    usable = 0
    with reporter.bar("Reading") as show, Workers(preprocessing) as workers:
        for part in _parts(len(entries), preprocessing):
            decoded = Decoded(len(entries[part]))
            for chunk in _chunks(entries, part, preprocessing, workers):
                decoded.put(chunk)
                show((part.start + decoded.filled) / len(entries))
            yield (images := _conformed(entries[part], decoded, preprocessing))
            failures |= images.failures
            usable += len(images.entries)
    if not usable:
        raise _none_readable(failures)


def measure_typical_side(entries: Sequence[Entry], stack: str | None) -> int:
    """The median longer side of a sample of the images; 0 if none of those can be read."""
    sample = entries[:: max(1, len(entries) // 15)]
    sides = [side for entry in sample if (side := measure_longer_side(entry.source, stack))]
    return int(np.median(sides or 0))


def describe_failures(failures: Failures) -> str:
    lines = (f"{entry.name}: {reason}" for entry, reason in failures.items())
    listed = format_list(lines, most=20, separator="\n  ")
    return f"{format_count(len(failures), 'image')} could not be used:\n  {listed}"


def _none_readable(failures: Failures) -> FewlabelError:
    return FewlabelError(
        f"No image is left, since {describe_failures(failures)}\nRepair or convert them."
    )


def _conformed(
    entries: Sequence[Entry], decoded: Decoded, preprocessing: Preprocessing
) -> ImageSet:
    errors = dict(decoded.errors)
    for rows, pixels in decoded.blocks():
        errors |= {int(rows[place]): why for place, why in preprocessing.refusals(pixels).items()}
    usable = np.ones(len(entries), bool)
    usable[[*errors]] = False
    conformed = None if errors else decoded.whole(preprocessing.dtype, preprocessing.bands)
    if conformed is None:
        shape = (int(usable.sum()), preprocessing.size, preprocessing.size, preprocessing.bands)
        conformed, places = empty_pixels(shape, preprocessing.dtype), usable.cumsum() - 1
        for rows, pixels in decoded.blocks():
            if (kept := usable[rows]).any():
                conformed[places[rows[kept]]] = preprocessing.conform(pixels[kept])
    failures = {entries[row]: errors[row] for row in sorted(errors)}
    return ImageSet(conformed, [*compress(entries, usable.tolist())], preprocessing, failures)


def _parts(count: int, way: Decoding) -> list[slice]:
    values = way.size**2 * getattr(way, "bands", 3)
    step = max(1, min(_VALUES_AT_A_TIME // values, _IMAGES_AT_A_TIME))
    return [slice(start, start + step) for start in range(0, count, step)]


def _chunks(
    entries: Sequence[Entry], part: slice, way: Decoding, workers: Workers
) -> Iterator[Chunk]:
    """The images of that `part` of the entries, cached or decoded, by their rows in the part."""
    # In the cache, one relative path must not stand for files in different folders.
    here, sources = functools.cache(os.getcwd), [entry.source for entry in entries[part]]
    sources = [here() + os.sep + x if isinstance(x, str) and not isabs(x) else x for x in sources]
    cache = Cache(way, sources) if len(entries) >= _LEAST_FOR_CACHE else None
    missing = np.ones(len(sources), bool)
    for block in cache.fetch() if cache else ():
        missing[block.rows] = False
        yield [block], {}
    started, fresh = time.monotonic(), []
    wanted = [(row, sources[row]) for row in np.flatnonzero(missing).tolist()]
    for chunk in workers.decode(wanted, later=max(len(entries) - part.stop, 0)):
        fresh += chunk[0]
        yield chunk
    if cache and time.monotonic() - started >= _SECONDS_WORTH_CACHING:
        cache.store(fresh)
