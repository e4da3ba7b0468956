"""Join images that are saved as one file for each channel."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from fewlabel.data.decode import decode
from fewlabel.data.images import Entry, Pixels, natural_key
from fewlabel.data.listing import IMAGE_SUFFIXES
from fewlabel.errors import FewlabelError, format_count, format_list
from fewlabel.progress import Reporter

_FULL_SIZE = 10**6  # larger than any image's side, so that none is resized
_DYES = r"dapi|hoechst|[egrycm]{1,2}fp|fitc|tritc|txred|cy\d|mcherry|brightfield|bf|dna|actin"
_COLOURS = "red|green|blue|yellow|nir|r|g|b"
# How microscopes and satellites name channels, and whether that can also mean something else, such
# as a camera or a well. Those count only where the files are grey.
_USUAL_PATTERNS = {
    r"(?i)[-_ .]?(?<![a-z])(?:ch|channel|band)[-_ ]?(\d+)": False,
    rf"(?i)[-_ .]({_DYES})(?![a-z])": False,
    r"(?i)[-_ .]w(\d)(?:[0-9a-f-]{36}|(?!\d))": True,
    r"(?i)[-_ .]?(?<![a-z])c(\d\d?)(?!\d)": True,
    r"(?i)[-_ .]b(\d\d?a?)(?!\d)": True,
    r"(?<=\d)d(\d)(?=\.)": True,
    rf"(?i)[-_ .]({_COLOURS})(?=\.)": True,
}
_NAMES_SAMPLED = 20
_LEAST_SHARE_IN_SETS = 0.8


@dataclass(frozen=True)
class Channels:
    """The files of one image. Calling it gives their pixels as bands, or raises its `fault`."""

    sources: tuple[str | bytes, ...]
    stack: str | None = None
    fault: str = ""

    def __call__(self) -> Pixels:
        if self.fault:
            raise FewlabelError(self.fault)
        planes = [decode(file, _FULL_SIZE, self.stack, squeeze=False) for file in self.sources]
        if len({(plane.shape[:2], plane.dtype) for plane in planes}) > 1:
            raise FewlabelError("the files of its channels differ in size or bit depth")
        # A channel that was exported in a false colour has its signal in the brightest band.
        return np.dstack([plane.max(axis=2) for plane in planes])


def join_channels(
    entries: list[Entry], pattern: str, stack: str | None, reporter: Reporter
) -> list[Entry]:
    """Make one entry of the files whose names differ only in what `pattern` matches."""
    keys = {e: split_channel(e.name, pattern) for e in entries if isinstance(e.source, str | bytes)}
    found = {entry: key for entry, key in keys.items() if key}
    if not found:
        return entries
    files: dict[str, dict[str, str | bytes]] = defaultdict(dict)
    members: dict[str, list[Entry]] = defaultdict(list)
    for entry, (image, channel) in found.items():
        assert isinstance(entry.source, str | bytes)
        files[image][channel] = entry.source
        members[image].append(entry)
    # A table, such as one that fewlabel wrote, may list each image by one of its files.
    for path in _list_neighbours(e.source for e in found if isinstance(e.source, str)):
        if (key := split_channel(path, pattern)) and key[0] in files:
            files[key[0]].setdefault(key[1], path)
    counts = Counter(tuple(sorted(each, key=natural_key)) for each in files.values())
    usual = max(counts, key=lambda channels: (counts[channels], len(channels)))
    reporter.say(
        f"Joined the channels {', '.join(usual)} into {format_count(len(files), 'image')}."
    )
    joined = {
        each[0]: _merge(each, _make_channels(files[image], usual, stack))
        for image, each in members.items()
    }
    return [joined.get(entry, entry) for entry in entries if entry in joined or entry not in found]


def refuse_loose_channels(entries: Sequence[Entry]) -> None:
    """Stop if the files look like channels, each of which would be taken for an image."""
    sample = [
        entry
        for entry in entries[:: len(entries) // _NAMES_SAMPLED + 1]
        if entry.name.lower().endswith(IMAGE_SUFFIXES)
    ]
    for pattern, needs_grey in _USUAL_PATTERNS.items():
        matching = [entry for entry in sample if split_channel(entry.name, pattern)]
        if 2 * len(matching) <= len(sample):
            continue
        sets: dict[str, dict[str, Entry]] = defaultdict(dict)
        for entry in entries:
            if key := split_channel(entry.name, pattern):
                sets[key[0]][key[1]] = entry
        # Files with different labels are not one image.
        whole = [s for s in sets.values() if len(s) > 1 and len({e.label for e in s.values()}) == 1]
        alike = Counter(frozenset(each) for each in whole)
        most = max((len(channels) * count for channels, count in alike.items()), default=0)
        if most >= _LEAST_SHARE_IN_SETS * len(entries) and (
            not needs_grey or _is_grey(matching[0])
        ):
            raise FewlabelError(
                f"These look like the channels of one image: "
                f"{format_list(entry.name for entry in whole[0].values())}. To join such files "
                f'into bands, add --channel-pattern "{pattern}" (in Python, channel_pattern=). '
                "If each file is an image of its own, add --channel-pattern none."
            )


def split_channel(path: str, pattern: str) -> tuple[str, str] | None:
    """Split a file's path into what its image's files share, and its channel."""
    folder, name = os.path.split(path)
    matches = [*re.finditer(pattern, name)]
    if not matches:
        return None
    last = matches[-1]
    shared = os.path.join(folder, name[: last.start()] + name[last.end() :])
    return shared, last[last.lastindex or 0]


def _list_neighbours(paths: Iterable[str]) -> list[str]:
    return [
        os.path.join(folder, name)
        for folder in {os.path.dirname(path) for path in paths}  # noqa: PTH120
        if os.path.isdir(folder or ".")  # noqa: PTH112
        for name in os.listdir(folder or ".")  # noqa: PTH208
        if name.lower().endswith(IMAGE_SUFFIXES)
    ]


def _make_channels(
    files: dict[str, str | bytes], usual: tuple[str, ...], stack: str | None
) -> Channels:
    names = tuple(sorted(files, key=natural_key))
    fault = f"it has the channels {', '.join(names)}, and the others {', '.join(usual)}"
    return Channels(tuple(files[name] for name in names), stack, "" if names == usual else fault)


def _merge(members: Sequence[Entry], source: Channels) -> Entry:
    labels = [*dict.fromkeys(entry.label for entry in members if entry.label is not None)]
    if labels[1:]:
        raise FewlabelError(
            f"The channels of {members[0].name} have the labels {format_list(map(repr, labels))}. "
            "Keep one, or check --channel-pattern."
        )
    groups = (entry.group for entry in members if entry.group is not None)
    splits = (entry.split for entry in members if entry.split)
    return replace(
        members[0],
        source=source,
        label=next(iter(labels), None),
        group=next(groups, None),
        split=min(splits, key=lambda split: split.kind == "train", default=None),
    )


def _is_grey(entry: Entry) -> bool:
    with suppress(FewlabelError):
        return bool(decode(entry.source, 8, "max").shape[2] == 1)
    return False
