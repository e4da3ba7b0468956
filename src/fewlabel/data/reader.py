"""Decode many images, once each and in parallel, into one compact array."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from fewlabel.data.decode import decode
from fewlabel.data.images import Entry, Pixels, Source
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.errors import FewlabelError, counted, some
from fewlabel.progress import Reporter

# Small files keep Python busy, so threads would queue; from here on, processes repay their start.
_FILES_FOR_PROCESSES = 4000
_BYTES_AT_A_TIME = 2**28

Failures = dict[Entry, str]


@dataclass(frozen=True)
class ImageSet:
    """`pixels`, of (images, size, size, bands), has a row for each of `entries`."""

    pixels: Pixels
    entries: list[Entry]
    preprocessing: Preprocessing
    failures: Failures


def read_images(
    entries: Sequence[Entry], rule: Preprocessing | int, reporter: Reporter
) -> ImageSet:
    """Read all the images by `rule`, or at that size by the rule that suits them."""
    size = rule if isinstance(rule, int) else rule.size
    results = []
    with reporter.bar("Reading") as show:
        for result in _decode_all(entries, size):
            results.append(result)
            if len(results) % 16 == 0:
                show(len(results) / len(entries))
    if isinstance(rule, int):
        readable = [(entry, image) for entry, image in results if not isinstance(image, str)]
        if not readable:
            raise none_readable({entry: str(reason) for entry, reason in results})
        rule = Preprocessing.common_to(*zip(*readable, strict=True))
    images = _gather(results, rule)
    if not images.entries:
        raise none_readable(images.failures)
    return images


def read_in_parts(
    entries: Sequence[Entry], rule: Preprocessing, reporter: Reporter
) -> Iterator[ImageSet]:
    """Read the images a part at a time, so that memory does not grow with their number."""
    part_size = max(1, _BYTES_AT_A_TIME // (4 * rule.size**2 * rule.bands))
    with reporter.bar("Reading") as show:
        for start in range(0, len(entries), part_size):
            yield _gather(_decode_all(entries[start : start + part_size], rule.size), rule)
            show((start + part_size) / len(entries))


def typical_side(entries: Sequence[Entry], largest: int) -> int:
    """The median longer side of a sample of the images; past `largest`, it may be understated."""
    sides = []
    for entry in entries[:: max(1, len(entries) // 15)]:
        try:
            sides.append(decode(entry.source, largest)[1])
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


def _decode_all(entries: Sequence[Entry], size: int) -> Iterator[tuple[Entry, Pixels | str]]:
    """Each entry with its pixels, or with the reason why it has none."""
    # A worker process outlives the call, and stays in the folder that it was started in.
    sources = [e.source.absolute() if isinstance(e.source, Path) else e.source for e in entries]
    files = sum(isinstance(source, Path | bytes) for source in sources)
    if files < 4:
        return zip(entries, _decode_chunk(sources, size), strict=True)
    from joblib import Parallel, delayed

    step = min(256, 1 + len(sources) // 64)
    backend = "loky" if files >= _FILES_FOR_PROCESSES else "threading"
    chunks = Parallel(n_jobs=-1, backend=backend, return_as="generator")(
        delayed(_decode_chunk)(sources[start : start + step], size)
        for start in range(0, len(sources), step)
    )
    return zip(entries, chain.from_iterable(chunks), strict=True)


def _decode_chunk(sources: list[Source], size: int) -> list[Pixels | str]:
    results: list[Pixels | str] = []
    for source in sources:
        try:
            results.append(decode(source, size)[0])
        except FewlabelError as error:
            results.append(str(error))
    return results
