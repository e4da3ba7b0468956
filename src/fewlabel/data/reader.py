"""Decode many images, once each and in parallel, into one compact array."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from fewlabel.data.cache import Cache
from fewlabel.data.decode import decode
from fewlabel.data.images import Entry, Pixels, Source, fingerprint
from fewlabel.data.preprocessing import Decoding, Preprocessing
from fewlabel.errors import FewlabelError, counted, some
from fewlabel.progress import Reporter

# Small files keep Python busy, so threads would queue; from here on, processes repay their start.
_FILES_FOR_PROCESSES = 4000
_FILES_FOR_THREADS = 4
_VALUES_AT_A_TIME = 2**26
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
    results: list[tuple[Entry, Pixels | str]] = []
    with reporter.bar("Reading") as show:
        for part in _decoded_parts(entries, rule, show):
            results += part
    if not isinstance(rule, Preprocessing):
        readable = {entry: image for entry, image in results if not isinstance(image, str)}
        if not readable:
            raise none_readable({entry: str(reason) for entry, reason in results})
        rule = Preprocessing.common_to([*readable], [*readable.values()], rule)
    images = _gather(results, rule)
    if not images.entries:
        raise none_readable(images.failures)
    return images


def read_in_parts(
    entries: Sequence[Entry], rule: Preprocessing, reporter: Reporter
) -> Iterator[ImageSet]:
    """Read the images a part at a time, so that memory does not grow with their number."""
    with reporter.bar("Reading") as show:
        yield from (_gather(part, rule) for part in _decoded_parts(entries, rule, show))


def typical_side(entries: Sequence[Entry], largest: int, stack: str | None) -> int:
    """The median longer side of a sample of the images; past `largest`, it may be understated."""
    sides = []
    for entry in entries[:: max(1, len(entries) // 15)]:
        try:
            sides.append(decode(entry.source, largest, stack)[1])
        except FewlabelError:
            continue  # read_images names it
    return int(np.median(sides)) if sides else largest


def describe(failures: Failures) -> str:
    lines = (f"{entry.name}: {reason}" for entry, reason in failures.items())
    listed = some(lines, most=20, separator="\n  ")
    return f"{counted(len(failures), 'image')} could not be used:\n  {listed}"


def none_readable(failures: Failures) -> FewlabelError:
    return FewlabelError(f"No image is left, since {describe(failures)}\nRepair or convert them.")


def _gather(results: Iterable[tuple[Entry, Pixels | str]], rule: Preprocessing) -> ImageSet:
    images, entries, failures = [], [], {}
    for entry, image in results:
        try:
            if isinstance(image, str):
                raise FewlabelError(image)
            images.append(rule.conform(image))
            entries.append(entry)
        except FewlabelError as error:
            failures[entry] = str(error)
    pixels = np.array(images, rule.dtype).reshape(-1, rule.size, rule.size, rule.bands)
    return ImageSet(pixels, entries, rule, failures)


def _decoded_parts(
    entries: Sequence[Entry], way: Decoding, show: Callable[[float], None]
) -> Iterator[list[tuple[Entry, Pixels | str]]]:
    """Each entry with its pixels, from the cache or decoded, or with the reason why it has none."""
    cache = Cache(way) if len(entries) >= _FILES_FOR_THREADS else None
    part_size = max(1, _VALUES_AT_A_TIME // (way.size**2 * getattr(way, "bands", 3)))
    for start in range(0, len(entries), part_size):
        part = entries[start : start + part_size]
        # A worker process outlives the call, and stays in the folder that it was started in.
        sources = [e.source.absolute() if isinstance(e.source, Path) else e.source for e in part]
        keys = cache.keys(sources) if cache else [None] * len(part)
        known = cache.fetch(keys) if cache else {}
        images: list[Pixels | str] = [known.get(key or 0, "") for key in keys]
        missing = [row for row, key in enumerate(keys) if key not in known]
        started, fresh = time.monotonic(), {}
        for row, image in zip(
            missing, _decode_all([sources[r] for r in missing], way), strict=True
        ):
            images[row] = image
            if (key := keys[row]) and not isinstance(image, str):
                fresh[key] = image
            if row % 16 == 0:
                show((start + row) / len(entries))
        if cache and time.monotonic() - started >= _SECONDS_WORTH_CACHING:
            cache.store(fresh)
        yield list(zip(part, images, strict=True))


def _decode_all(sources: list[Source], way: Decoding) -> Iterable[Pixels | str]:
    files = sum(isinstance(source, Path | bytes) for source in sources)
    # A user's dataset may be safe neither in threads nor in other processes.
    if files < _FILES_FOR_THREADS or any(map(callable, sources)):
        return (_decode_chunk([source], way)[0] for source in sources)
    from joblib import Parallel, delayed

    step = min(256, 1 + len(sources) // 64)
    backend = "loky" if files >= _FILES_FOR_PROCESSES else "threading"
    chunks = Parallel(n_jobs=-1, backend=backend, return_as="generator")(
        delayed(_decode_chunk)(sources[start : start + step], way)
        for start in range(0, len(sources), step)
    )
    return chain.from_iterable(chunks)


def _decode_chunk(sources: list[Source], way: Decoding) -> list[Pixels | str]:
    results: list[Pixels | str] = []
    for source in sources:
        try:
            results.append(decode(source, way.size, way.stack)[0])
        except FewlabelError as error:
            results.append(str(error))
    return results
