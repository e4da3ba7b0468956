"""Decode many images, once each and in parallel, into one compact array."""

import functools
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from os.path import isabs

import numpy as np

from fewlabel.data.cache import LEAST_FOR_CACHE, Cache
from fewlabel.data.decode import measure_shape, peek_pixels
from fewlabel.data.decoded import Chunk, DecodedImages, allocate_array
from fewlabel.data.images import Entry, Label, Pixels, hash_bytes
from fewlabel.data.outliers import Extremes, choose_outlier_limit, measure_extremes
from fewlabel.data.preprocessing import Decoding, Preprocessing
from fewlabel.data.workers import Workers, is_thread_safe
from fewlabel.errors import FewlabelError, format_count, format_list
from fewlabel.progress import Reporter, ShowProgress, show_nothing

_VALUES_AT_A_TIME, _IMAGES_AT_A_TIME = 2**26, 2**15
_SECONDS_WORTH_CACHING = 0.1
_SAMPLE_PER_CLASS, _SAMPLE_OF_UNLABELED = 8, 32  # images, for the outlier limit

Failures = dict[Entry, str]


@dataclass(frozen=True)
class ImageSet:
    """Decoded images. `pixels`, (images, size, size, bands), has a row for each of `entries`."""

    pixels: Pixels
    entries: list[Entry]
    preprocessing: Preprocessing
    failures: Failures

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        """A hash of each image's pixels."""
        return hash_images(self.pixels)


def hash_images(pixels: Pixels) -> np.ndarray:
    """Hash each image's pixels."""
    return np.array([hash_bytes(np.ascontiguousarray(image).data) for image in pixels], np.int64)


def read_images(entries: Sequence[Entry], preprocessing: Decoding, reporter: Reporter) -> ImageSet:
    """Read all the images. Given only a `Decoding`, also fit a `Preprocessing` to them."""
    if not isinstance(preprocessing, Preprocessing):
        limit = preprocessing.outlier_limit or _measure_outlier_limit(entries, preprocessing.stack)
        preprocessing = replace(preprocessing, outlier_limit=limit)
    with reporter.bar("Reading") as show, Workers(preprocessing) as workers:
        decoded = _decode_rows(entries, range(len(entries)), preprocessing, workers, show)
    if len(decoded.errors) == len(entries):
        raise make_unreadable_error({entries[row]: why for row, why in decoded.errors.items()})
    if not isinstance(preprocessing, Preprocessing):
        preprocessing = Preprocessing.fit(entries, decoded, preprocessing)
    images = _conform(entries, decoded, preprocessing)
    if not images.entries:
        raise make_unreadable_error(images.failures)
    return images


class PartReader(ExitStack):
    """Reads stretches of the entries. After one of `parts`, it reads the next in the background."""

    def __init__(
        self, entries: Sequence[Entry], preprocessing: Preprocessing, parts: Sequence[range]
    ) -> None:
        super().__init__()
        self._entries, self._preprocessing = entries, preprocessing
        self._workers = self.enter_context(Workers(preprocessing))
        self._thread = self.enter_context(ThreadPoolExecutor(1))
        safe = all(is_thread_safe(entry.source) for entry in entries)
        self._following = dict(pairwise(parts)) if safe else {}
        self._ahead: tuple[range, Future[ImageSet]] | None = None

    def read(self, rows: range) -> ImageSet:
        """Read these rows. Those that cannot be used are the result's `failures`."""
        ahead, self._ahead = self._ahead, None
        images = ahead[1].result() if ahead else None
        if not (ahead and images and ahead[0] == rows):
            images = self._read(rows)
        if following := self._following.get(rows):
            self._ahead = following, self._thread.submit(self._read, following)
        return images

    def _read(self, rows: range) -> ImageSet:
        decoded = _decode_rows(self._entries, rows, self._preprocessing, self._workers)
        return _conform(self._entries[rows.start : rows.stop], decoded, self._preprocessing)


def count_images_a_part(decoding: Decoding) -> int:
    """Count the images that are decoded at a time."""
    values = decoding.size**2 * getattr(decoding, "bands", 3)
    return max(1, min(_VALUES_AT_A_TIME // values, _IMAGES_AT_A_TIME))


def measure_typical_shape(entries: Sequence[Entry], stack: str | None) -> tuple[int, int] | None:
    """Return a height and width whose longer most of a sample fit, or None if none is readable."""
    sample = entries[:: max(1, len(entries) // 15)]
    shapes = sorted(filter(None, (measure_shape(e.source, stack) for e in sample)), key=max)
    if not shapes:
        return None
    height, width = shapes[round(0.75 * (len(shapes) - 1))]
    return height, width


def describe_failures(failures: Failures) -> str:
    """List the images that could not be used, with their reasons."""
    lines = (f"{entry.name}: {reason}" for entry, reason in failures.items())
    listed = format_list(lines, most=20, separator="\n  ")
    return f"{format_count(len(failures), 'image')} could not be used:\n  {listed}"


def make_unreadable_error(failures: Failures) -> FewlabelError:
    """Make the error for a set of which no image can be used."""
    return FewlabelError(
        f"No image is left, since {describe_failures(failures)}\nRepair or convert them."
    )


def _conform(
    entries: Sequence[Entry], decoded: DecodedImages, preprocessing: Preprocessing
) -> ImageSet:
    """Gather the images that `preprocessing` accepts into one array."""
    errors = dict(decoded.errors)
    for rows, pixels in decoded.iterate_blocks():
        errors |= {
            int(rows[place]): why for place, why in preprocessing.find_refusals(pixels).items()
        }
    usable = np.ones(len(entries), bool)
    usable[[*errors]] = False
    conformed = (
        None if errors else decoded.get_complete_array(preprocessing.dtype, preprocessing.bands)
    )
    if conformed is None:
        shape = (int(usable.sum()), preprocessing.size, preprocessing.size, preprocessing.bands)
        conformed, places = allocate_array(shape, preprocessing.dtype), usable.cumsum() - 1
        for rows, pixels in decoded.iterate_blocks():
            if (kept := usable[rows]).any():
                conformed[places[rows[kept]]] = preprocessing.conform(pixels[kept])
    failures = {entries[row]: errors[row] for row in sorted(errors)}
    return ImageSet(conformed, [*compress(entries, usable.tolist())], preprocessing, failures)


def _measure_outlier_limit(entries: Sequence[Entry], stack: str | None) -> float | None:
    """Choose the outlier limit from a sample of each class. 8-bit images need none."""
    classes = defaultdict(list)
    for entry in entries:
        classes[entry.label].append(entry)
    samples: dict[Label | None, list[Extremes]] = defaultdict(list)
    for label, members in classes.items():
        count = min(len(members), _SAMPLE_OF_UNLABELED if label is None else _SAMPLE_PER_CLASS)
        # Not evenly spaced, which could keep step with classes that alternate.
        for row in np.random.default_rng(0).choice(len(members), count, replace=False):
            if (pixels := peek_pixels(members[row].source, stack)) is None:
                continue
            if pixels.dtype == np.uint8:
                return None
            samples[label].append(measure_extremes(pixels))
    return choose_outlier_limit(samples) if samples else None


def _decode_rows(
    entries: Sequence[Entry],
    rows: range,
    decoding: Decoding,
    workers: Workers,
    show: ShowProgress = show_nothing,
) -> DecodedImages:
    """Decode these rows of the entries, a part at a time."""
    decoded, step = DecodedImages(len(rows)), count_images_a_part(decoding)
    for start in rows[::step]:
        part = slice(start, min(start + step, rows.stop))
        for chunk in _decode_part(entries, part, decoding, workers):
            decoded.put(chunk, start - rows.start)
            show(decoded.filled / len(rows))
    return decoded


def _decode_part(
    entries: Sequence[Entry], part: slice, decoding: Decoding, workers: Workers
) -> Iterator[Chunk]:
    """Yield a `part` of the entries, from the cache or decoded, with rows counted in the part."""
    # In the cache, one relative path must not stand for files in different folders.
    here, sources = functools.cache(os.getcwd), [entry.source for entry in entries[part]]
    sources = [here() + os.sep + x if isinstance(x, str) and not isabs(x) else x for x in sources]
    cache = Cache.open_decoded(decoding, sources) if len(entries) >= LEAST_FOR_CACHE else None
    missing = np.ones(len(sources), bool)
    for block in cache.fetch() if cache else ():
        missing[block.rows] = False
        yield [block], {}
    started, fresh = time.monotonic(), []
    wanted = [(row, sources[row]) for row in np.flatnonzero(missing).tolist()]
    for chunk in workers.decode(wanted, later=len(entries) - part.stop):
        fresh += chunk[0]
        yield chunk
    if cache and time.monotonic() - started >= _SECONDS_WORTH_CACHING:
        cache.store(fresh)
