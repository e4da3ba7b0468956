"""Step 1 of `fit`: read the training images, and group the labels that must stay in one fold."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from fewlabel.augment.windows import Indices
from fewlabel.data.images import Entry, find_duplicates, spelling_key
from fewlabel.data.preprocessing import Decoding, Preprocessing
from fewlabel.data.reader import ImageSet, describe_failures, read_images
from fewlabel.data.sources import drop_repeats
from fewlabel.engine.distributed import SINGLE_PROCESS, ProcessGroup
from fewlabel.errors import FewlabelError, format_count, format_list
from fewlabel.fit.labels import Labels
from fewlabel.models import near_copies
from fewlabel.progress import Reporter


def read_for_training(
    entries: list[Entry],
    reporter: Reporter,
    *,
    size: int,
    stack: str | None = None,
    like: Preprocessing | None = None,
    most_unlabeled: int | None = None,
) -> ImageSet:
    """Read each image once at `size`, with the bands and scale of `like` if it is given."""
    entries = drop_repeats(entries)
    if not entries:
        raise FewlabelError("No image is left to train on.")
    if most_unlabeled is not None:
        entries = _sample_unlabeled(entries, most_unlabeled, reporter)
    decoding = replace(like or Decoding(size=size), size=size, stack=stack)
    images = read_images(entries, decoding, reporter)
    if images.failures:
        reporter.warn(describe_failures(images.failures))
    reporter.say(f"Read {format_count(len(images.entries), 'image')} as {images.preprocessing}.")
    return images


def _sample_unlabeled(entries: list[Entry], most: int, reporter: Reporter) -> list[Entry]:
    rows = [row for row, entry in enumerate(entries) if entry.label is None]
    if len(rows) <= most:
        return entries
    reporter.say(f"Taking {most:,} of the {len(rows):,} unlabeled images: more would not be used.")
    kept = set(np.random.default_rng(0).permutation(rows)[:most].tolist())
    return [entry for row, entry in enumerate(entries) if entry.label is not None or row in kept]


def group_labels(
    images: ImageSet, reporter: Reporter, process_group: ProcessGroup = SINGLE_PROCESS
) -> Labels:
    """Collect the labels, and group them by the user's groups, by copies and by near-copies."""
    lost = {e.label for e in images.failures} - {None, *(e.label for e in images.entries)}
    if lost:
        raise FewlabelError(
            f"No image of {format_list(sorted(map(repr, lost)))} could be used; see above."
        )
    labels = Labels.from_entries(images.entries)
    unlabeled = format_count(len(images.entries) - len(labels), "unlabeled image")
    reporter.say(f"Found {labels}; and {unlabeled}.")
    entries = [images.entries[row] for row in labels.images]
    links = [
        _link_copies(entries, images.hashes[labels.images], reporter),
        _link_near_copies(images, labels, reporter),
        _link_named_groups(entries, reporter),
    ]
    groups = near_copies.find_components(np.concatenate(links, axis=1), len(labels))
    # Processors round differently, and so could disagree on a near-copy.
    return replace(labels, groups=np.array(process_group.broadcast(groups.tolist())))


def _link_copies(entries: list[Entry], hashes: np.ndarray, reporter: Reporter) -> Indices:
    copies = [(one, other) for one, *others in find_duplicates(entries, hashes) for other in others]
    if copies:
        listed = format_list(f"{other.name} = {one.name}" for one, other in copies)
        reporter.say(f"Found {format_count(len(copies), 'duplicate')} among the labels: {listed}.")
    if clashes := [(one, other) for one, other in copies if one.label != other.label]:
        listed = format_list(
            " and ".join(f"{e.name} ({e.label})" for e in pair) for pair in clashes
        )
        reporter.warn(f"The same pixels have different labels in {listed}.")
    return _link_equal(hashes.tolist())


def _link_near_copies(images: ImageSet, labels: Labels, reporter: Reporter) -> Indices:
    grey = near_copies.shrink_to_grey(images.pixels, labels.images)
    pairs = near_copies.find_near_copies(grey, labels.indices, np.random.default_rng(0))
    sizes = np.bincount(near_copies.find_components(pairs, len(labels)))
    if len(sizes := sizes[sizes > 1]):
        reporter.say(
            f"{sizes.sum():,} labeled images look like near-copies, in "
            f"{format_count(len(sizes), 'set')}. Each set stays in one validation fold."
        )
    return pairs


def _link_named_groups(entries: list[Entry], reporter: Reporter) -> Indices:
    names = [None if entry.group is None else spelling_key(entry.group) for entry in entries]
    if named := set(names) - {None}:
        groups = format_count(len(named), "group")
        reporter.say(f"The labels are in {groups}. Each stays in one validation fold.")
        if alone := [entry.name for entry in entries if entry.group is None]:
            reporter.warn(f"These have no group, so each counts as its own: {format_list(alone)}.")
    return _link_equal(names)


def _link_equal(values: Sequence[Hashable]) -> Indices:
    """Pair each row with the first that has its value, unless that is None: (2, rows)."""
    first: dict[Hashable, int] = {}
    ends = [row if x is None else first.setdefault(x, row) for row, x in enumerate(values)]
    return np.stack([np.arange(len(values)), np.array(ends)])
