"""Apply a function to any number of images, a part at a time, in one process or several."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import safetensors.numpy
from torch import Tensor

from fewlabel.data.channels import Channels
from fewlabel.data.decoded import allocate_array
from fewlabel.data.images import Entry, Source, hash_bytes
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.data.reader import (
    Failures,
    ImageSet,
    PartReader,
    count_images_a_part,
    describe_failures,
    make_unreadable_error,
)
from fewlabel.engine.checkpoint import Arrays, Checkpointer
from fewlabel.engine.distributed import SINGLE_PROCESS
from fewlabel.errors import FewlabelError
from fewlabel.progress import Reporter, ShowProgress, narrow_progress

Compute = Callable[[ImageSet, ShowProgress], Tensor]

_MOST_IMAGES_A_PART = 4096  # two minutes of a backbone's work, which a kill would lose


@dataclass(frozen=True)
class Outputs:
    """A network's outputs: a row of `values` for each of `entries`, and the unusable images."""

    values: np.ndarray
    entries: list[Entry]
    hashes: np.ndarray
    failures: Failures

    def require_all(self) -> np.ndarray:
        """Return `values`, or raise if an image is missing, which would shift the later rows."""
        if self.failures:
            raise FewlabelError(
                f"{describe_failures(self.failures)}\nLeave them out, or use "
                "Classifier.predict_rows, which keeps a row with the error."
            )
        return self.values


def apply_in_parts(
    compute: Compute,
    preprocessing: Preprocessing,
    entries: Sequence[Entry],
    reporter: Reporter,
    checkpointer: Checkpointer | None = None,
) -> Iterator[Outputs]:
    """Read the images and yield the outputs in order, so that memory does not grow with them.

    With a `checkpointer`, its processes share each part, and a resumed job skips finished parts.
    """
    group = checkpointer.process_group if checkpointer else SINGLE_PROCESS
    step = group.size * min(count_images_a_part(preprocessing), _MOST_IMAGES_A_PART)
    parts = [range(at, min(at + step, len(entries))) for at in range(0, len(entries), step)]
    failures: Failures = {}
    usable = 0

    def compute_part(part: range) -> Arrays:
        own = group.split_range(part)
        images = reader.read(own)
        values = np.empty(0, np.float32)
        if images.entries:
            values = compute(images, narrow_progress(show, part, len(entries))).numpy()
        rows = (row for row in own if entries[row] in images.failures) if images.failures else ()
        errors = "".join(json.dumps([row, images.failures[entries[row]]]) + "\n" for row in rows)
        arrays = {
            "values": values.ravel(),
            "hashes": images.hashes,
            "errors": np.frombuffer(errors.encode(), np.uint8),
        }
        sent = [*map(safetensors.numpy.load, group.gather_bytes(safetensors.numpy.save(arrays)))]
        return {name: np.concatenate([each[name] for each in sent]) for name in arrays}

    # Before any is read, or a file that changes meanwhile would be saved under its new name.
    names = {
        part: f"{part} {hash_entries(entries[part.start : part.stop])}"
        for part in parts
        if checkpointer and len(parts) > 1
    }
    shares = [group.split_range(part) for part in parts]
    with reporter.bar("Images") as show, PartReader(entries, preprocessing, shares) as reader:
        for part in parts:
            if checkpointer and names:
                arrays = checkpointer.compute_once(names[part], partial(compute_part, part))
            else:
                arrays = compute_part(part)
            outputs = _unpack(arrays, entries, part)
            failures |= outputs.failures
            usable += len(outputs.entries)
            show(part.stop / len(entries))
            yield outputs
    if not usable:
        raise make_unreadable_error(failures)


def join_parts(parts: Iterable[Outputs], count: int) -> Outputs:
    """Join the parts of `count` images. Very many values are kept in a temporary file."""
    values, hashes = np.empty(0), []
    read: list[Entry] = []
    failures: Failures = {}
    for part in parts:
        if part.entries:
            # Filled in place, since joining the parts at the end would need the memory twice.
            values = values if read else allocate_array((count, part.values.shape[1]), np.float32)
            values[len(read) : len(read) + len(part.entries)] = part.values
        read += part.entries
        hashes.append(part.hashes)
        failures |= part.failures
    return Outputs(values[: len(read)], read, np.concatenate(hashes), failures)


def _unpack(arrays: Arrays, entries: Sequence[Entry], part: range) -> Outputs:
    errors = dict(map(json.loads, arrays["errors"].tobytes().splitlines()))
    usable = [entries[row] for row in part if row not in errors]
    values = arrays["values"].reshape(len(usable), -1 if usable else 0)
    failures = {entries[row]: reason for row, reason in errors.items()}
    return Outputs(values, usable, arrays["hashes"], failures)


def hash_entries(entries: Sequence[Entry], *, strict: bool = False) -> int | None:
    """Hash images without decoding them. If `strict`, None unless any change would show."""
    fingerprints = [(entry.name, _fingerprint(entry.source, entry.name)) for entry in entries]
    if strict and any(fingerprint is None for _, fingerprint in fingerprints):
        return None
    return hash_bytes(repr(fingerprints).encode())


def _fingerprint(source: Source, name: str) -> object:
    """Identify an image without decoding it."""
    if isinstance(source, Channels):
        return source.fault, [_fingerprint(each, name) for each in source.sources]
    if isinstance(source, bytes | np.ndarray):
        return hash_bytes(bytes(source))
    with suppress(OSError):
        about = os.stat(source if isinstance(source, str) else name)
        return about.st_size, about.st_mtime_ns, about.st_ctime_ns
    return None
