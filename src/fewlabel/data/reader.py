"""Decode many images, once each and in parallel, into one compact array."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from os.path import isabs
from pathlib import Path

import numpy as np

from fewlabel.data.cache import Cache
from fewlabel.data.decode import decode, longer_side
from fewlabel.data.decoded import Block, Decoded, blocks_of, empty_pixels
from fewlabel.data.images import Entry, Pixels, Source, fingerprint
from fewlabel.data.preprocessing import Decoding, Preprocessing
from fewlabel.errors import FewlabelError, counted, some
from fewlabel.progress import Reporter

# Small files keep Python busy, so threads would queue; from here on, processes repay their start.
_FILES_FOR_PROCESSES = 4000
_LEAST_FOR_THREADS = 4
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

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """For each image a number, which is equal where the pixels are."""
        return np.array([fingerprint(image.data) for image in self.pixels], np.int64)


def read_images(entries: Sequence[Entry], rule: Decoding, reporter: Reporter) -> ImageSet:
    """Read all the images by `rule`; if that is no whole Preprocessing, by one that suits them."""
    decoded = Decoded(len(entries))
    with reporter.bar("Reading") as show:
        for part in _parts(len(entries), rule):
            _decode_into(decoded, part.start, entries, part, rule, show)
    if len(decoded.errors) == len(entries):
        raise _none_readable({entries[row]: why for row, why in decoded.errors.items()})
    if not isinstance(rule, Preprocessing):
        rule = Preprocessing.common_to(entries, decoded, rule)
    images = _conformed(entries, decoded, rule)
    if not images.entries:
        raise _none_readable(images.failures)
    return images


def read_in_parts(
    entries: Sequence[Entry], rule: Preprocessing, reporter: Reporter
) -> Iterator[ImageSet]:
    """Read the images a part at a time, so that memory does not grow with their number."""
    failures: Failures = {}
    usable = 0
    with reporter.bar("Reading") as show:
        for part in _parts(len(entries), rule):
            decoded = Decoded(len(entries[part]))
            _decode_into(decoded, 0, entries, part, rule, show)
            yield (images := _conformed(entries[part], decoded, rule))
            failures |= images.failures
            usable += len(images.entries)
    if not usable:
        raise _none_readable(failures)


def typical_side(entries: Sequence[Entry], stack: str | None) -> int:
    """The median longer side of a sample of the images; 0 if none of those can be read."""
    sample = entries[:: max(1, len(entries) // 15)]
    sides = [side for entry in sample if (side := longer_side(entry.source, stack))]
    return int(np.median(sides or 0))


def describe(failures: Failures) -> str:
    lines = (f"{entry.name}: {reason}" for entry, reason in failures.items())
    listed = some(lines, most=20, separator="\n  ")
    return f"{counted(len(failures), 'image')} could not be used:\n  {listed}"


def _none_readable(failures: Failures) -> FewlabelError:
    return FewlabelError(f"No image is left, since {describe(failures)}\nRepair or convert them.")


def _conformed(entries: Sequence[Entry], decoded: Decoded, rule: Preprocessing) -> ImageSet:
    errors = dict(decoded.errors)
    for rows, pixels in decoded.blocks():
        errors |= {int(rows[place]): why for place, why in rule.refusals(pixels).items()}
    usable = np.ones(len(entries), bool)
    usable[[*errors]] = False
    conformed = None if errors else decoded.whole(rule.dtype, rule.bands)
    if conformed is None:
        shape = (int(usable.sum()), rule.size, rule.size, rule.bands)
        conformed, places = empty_pixels(shape, rule.dtype), usable.cumsum() - 1
        for rows, pixels in decoded.blocks():
            if (kept := usable[rows]).any():
                conformed[places[rows[kept]]] = rule.conform(pixels[kept])
    failures = {entries[row]: errors[row] for row in sorted(errors)}
    return ImageSet(conformed, [*compress(entries, usable.tolist())], rule, failures)


def _parts(count: int, way: Decoding) -> list[slice]:
    values = way.size**2 * getattr(way, "bands", 3)
    step = max(1, min(_VALUES_AT_A_TIME // values, _IMAGES_AT_A_TIME))
    return [slice(start, start + step) for start in range(0, count, step)]


def _decode_into(
    decoded: Decoded,
    first_row: int,
    entries: Sequence[Entry],
    part: slice,
    way: Decoding,
    show: Callable[[float], None],
) -> None:
    """Put that `part` of the entries, cached or decoded, in the rows from `first_row` on."""
    # A worker process outlives the call, and stays in the folder that it was started in.
    here, sources = os.path.join(Path.cwd(), ""), [entry.source for entry in entries[part]]
    sources = [here + x if isinstance(x, str) and not isabs(x) else x for x in sources]
    cache = Cache(way, sources) if len(entries) >= _LEAST_FOR_THREADS else None
    missing = np.ones(len(sources), bool)
    for rows, pixels in cache.fetch() if cache else ():
        decoded.put(first_row + rows, pixels)
        missing[rows] = False
    started, fresh = time.monotonic(), Decoded(len(sources))
    wanted = [(row, sources[row]) for row in np.flatnonzero(missing).tolist()]
    for blocks, errors in _decode_all(wanted, way):
        decoded.errors |= {first_row + row: why for row, why in errors.items()}
        for rows, pixels in blocks:
            decoded.put(first_row + rows, pixels)
            fresh.put(rows, pixels)
            show((part.start + rows[-1]) / len(entries))
    if cache and time.monotonic() - started >= _SECONDS_WORTH_CACHING:
        cache.store(fresh.blocks())


def _decode_all(
    sources: list[tuple[int, Source]], way: Decoding
) -> Iterable[tuple[list[Block], dict[int, str]]]:
    step = min(256, 1 + len(sources) // 32)
    chunks = [sources[start : start + step] for start in range(0, len(sources), step)]
    # A user's dataset or PIL image may be safe neither in threads nor in other processes.
    safe = all(isinstance(source, str | bytes | np.ndarray) for _, source in sources)
    if len(sources) < _LEAST_FOR_THREADS or not safe:
        return (_decode_chunk(chunk, way) for chunk in chunks)
    from joblib import Parallel, delayed

    files = sum(not isinstance(source, np.ndarray) for _, source in sources)
    backend = "loky" if files >= _FILES_FOR_PROCESSES else "threading"
    return Parallel(n_jobs=-1, backend=backend, return_as="generator")(
        delayed(_decode_chunk)(chunk, way) for chunk in chunks
    )


def _decode_chunk(
    sources: list[tuple[int, Source]], way: Decoding
) -> tuple[list[Block], dict[int, str]]:
    images, errors = [], {}
    for row, source in sources:
        try:
            images.append((row, decode(source, way.size, way.stack)))
        except FewlabelError as error:
            errors[row] = str(error)
    return blocks_of(images), errors
