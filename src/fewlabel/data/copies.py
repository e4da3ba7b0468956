"""Find the entries that are the same image: one file, equal bytes, or equal pixels in memory."""

import os
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace

from fewlabel.data.channels import Channels
from fewlabel.data.decode import FULL_SIZE, decode
from fewlabel.data.images import Entry, hash_bytes, spelling_key
from fewlabel.errors import FewlabelError

_SAMPLE_BYTES = 4096


def drop_repeats(entries: list[Entry]) -> list[Entry]:
    """Keep each file once, with the label and the group that any mention of it has."""
    kept: dict[object, Entry] = {}
    for entry in entries:
        key = _identify(entry)
        earlier = kept.setdefault(key, entry)
        if earlier is entry:
            continue
        first, second = (entry, earlier) if earlier.label is None else (earlier, entry)
        if second.label is not None and spelling_key(first.label) != spelling_key(second.label):
            raise FewlabelError(
                f"{entry.name} has two labels, {first.label!r} and {second.label!r}. Keep one."
            )
        kept[key] = first if first.group is not None else replace(first, group=second.group)
    return list(kept.values())


def find_copies(entries: Sequence[Entry], originals: Sequence[Entry]) -> list[Entry]:
    """Find the `entries` that are the same image as one of `originals`."""
    files, arrays = _separate(entries)
    original_files, original_arrays = _separate(originals)
    # Each comparison costs more than the one before, and sees only what that one left.
    copies = {
        *_match(files, original_files, _measure, _hash_sample, _hash_content),
        *_match(arrays, originals, _hash_pixels),
        *_match(files, original_arrays, _hash_pixels),
    }
    return [entry for entry in entries if entry in copies]


def _identify(entry: Entry) -> object:
    source = entry.source.sources[0] if isinstance(entry.source, Channels) else entry.source
    if isinstance(source, bytes):
        return entry.name, source
    try:
        status = os.stat(source) if isinstance(source, str) else None
    except OSError:
        return entry  # the decoder names the fault
    # Some network and removable drives number every file 0.
    return (status.st_dev, status.st_ino or entry.name) if status else entry


def _separate(entries: Sequence[Entry]) -> tuple[list[Entry], list[Entry]]:
    """Separate encoded files from pixels in memory."""
    return [e for e in entries if _get_files(e)], [e for e in entries if not _get_files(e)]


def _match(
    entries: Sequence[Entry], originals: Sequence[Entry], *keys: Callable[[Entry], Hashable]
) -> Sequence[Entry]:
    """Keep the entries that agree with an original in each of `keys`."""
    for key in keys:
        if not entries or not originals:
            return []
        ours, theirs = _compute_keys(entries, key), _compute_keys(originals, key)
        shared = set(ours.values()) & set(theirs.values())
        entries = [entry for entry in ours if ours[entry] in shared]
        originals = [entry for entry in theirs if theirs[entry] in shared]
    return entries


def _compute_keys(
    entries: Sequence[Entry], key: Callable[[Entry], Hashable]
) -> dict[Entry, Hashable]:
    """Leave out the empty and the unreadable images, which the decoder will name."""
    keys = {}
    for entry in entries:
        with suppress(OSError, FewlabelError):
            if value := key(entry):
                keys[entry] = value
    return keys


def _get_files(entry: Entry) -> tuple[str | bytes, ...]:
    if isinstance(entry.source, str | bytes):
        return (entry.source,)
    return entry.source.sources if isinstance(entry.source, Channels) else ()


def _measure(entry: Entry) -> int:
    return sum(len(f) if isinstance(f, bytes) else os.stat(f).st_size for f in _get_files(entry))


def _hash_sample(entry: Entry) -> Hashable:
    """Hash the start alone, since large uncompressed images all have one size."""
    return hash_bytes(_read(_get_files(entry)[0], _SAMPLE_BYTES))


def _hash_content(entry: Entry) -> Hashable:
    return tuple(hash_bytes(_read(file)) for file in _get_files(entry))


def _hash_pixels(entry: Entry) -> Hashable:
    pixels = decode(entry.source, FULL_SIZE, "mean", squeeze=False)
    return pixels.shape, hash_bytes(pixels.astype("float32").tobytes())


def _read(file: str | bytes, most: int | None = None) -> bytes:
    if isinstance(file, bytes):
        return file[:most]
    with open(file, "rb") as opened:
        return opened.read(most)
