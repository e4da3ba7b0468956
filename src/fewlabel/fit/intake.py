"""Read the training images, and tell the user what was found."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from fewlabel.augment.windows import Indices
from fewlabel.data.images import Entry, find_duplicates, spelling_key
from fewlabel.data.preprocessing import Decoding
from fewlabel.data.reader import ImageSet, describe_failures, measure_typical_side, read_images
from fewlabel.data.sources import drop_repeats
from fewlabel.errors import FewlabelError, format_count, format_list
from fewlabel.fit import plan
from fewlabel.fit.labels import Labels
from fewlabel.inference.model import Model
from fewlabel.progress import Reporter


def with_few_unlabeled(entries: list[Entry], most: int, reporter: Reporter) -> list[Entry]:
    """The labeled entries, and an even sample of the others."""
    rows = [row for row, entry in enumerate(entries) if entry.label is None]
    if len(rows) <= most:
        return entries
    reporter.say(f"Taking {most:,} of the {len(rows):,} unlabeled images: more would not be used.")
    kept = set(np.random.default_rng(0).permutation(rows)[:most].tolist())
    return [entry for row, entry in enumerate(entries) if entry.label is not None or row in kept]


def read_for_training(
    entries: list[Entry],
    reporter: Reporter,
    *,
    size: int | None,
    largest: int | None = None,
    start: Model | None = None,
    stack: str | None = None,
) -> tuple[ImageSet, int]:
    """The images, and their typical side before they were resized.

    They are read at `size`, or as the model to `start` from does, or else as suits them.
    """
    entries = drop_repeats(entries)
    if not entries:
        raise FewlabelError("No image is left to train on.")
    stack = stack or (start.preprocessing.stack if start else None)
    side = measure_typical_side(entries, stack) or plan.LARGEST_SIZE
    size = size or (start.preprocessing.size if start else plan.working_size(side, largest))
    preprocessing = replace(
        start.preprocessing if start else Decoding(size=size), size=size, stack=stack
    )
    images = read_images(entries, preprocessing, reporter)
    if images.failures:
        reporter.warn(describe_failures(images.failures))
    reporter.say(f"Read {format_count(len(images.entries), 'image')} as {images.preprocessing}.")
    return images, side


def labels_in(images: ImageSet, reporter: Reporter) -> Labels:
    """Those of the images that could be read, with their groups. Says what they are."""
    lost = {e.label for e in images.failures} - {None, *(e.label for e in images.entries)}
    if lost:
        raise FewlabelError(
            f"No image of {format_list(sorted(map(repr, lost)))} could be used; see above."
        )
    labels = Labels.of(images.entries)
    unlabeled = format_count(len(images.entries) - len(labels.images), "unlabeled image")
    reporter.say(f"Found {labels}; and {unlabeled}.")

    entries = [images.entries[row] for row in labels.images]
    hashes = images.hashes[labels.images]
    _tell_of_copies(entries, hashes, reporter)
    names = [None if entry.group is None else spelling_key(entry.group) for entry in entries]
    if named := set(names) - {None}:
        reporter.say(f"They are in {format_count(len(named), 'group')}, which no split divides.")
        if alone := [e.name for e in entries if e.group is None]:
            reporter.warn(
                f"Each of these has no group, so counts as its own: {format_list(alone)}."
            )
    return replace(labels, groups=_linked(hashes.tolist(), names))


def _tell_of_copies(entries: list[Entry], hashes: np.ndarray, reporter: Reporter) -> None:
    copies = [(one, other) for one, *others in find_duplicates(entries, hashes) for other in others]
    if copies:
        listed = format_list(f"{other.name} = {one.name}" for one, other in copies)
        reporter.say(
            f"Another's pixels are repeated by {format_count(len(copies), 'image')}: {listed}."
        )
    if clashes := [(one, other) for one, other in copies if one.label != other.label]:
        listed = format_list(
            " and ".join(f"{e.name} ({e.label})" for e in pair) for pair in clashes
        )
        reporter.warn(f"The same pixels have different labels in {listed}.")


def _linked(*columns: Sequence[Hashable]) -> Indices:
    """One number for all rows that are joined by sharing a value, other than None, in a column."""
    rows = len(columns[0])
    ends = []
    for column in columns:
        first: dict[Hashable, int] = {}
        ends += [row if x is None else first.setdefault(x, row) for row, x in enumerate(column)]
    starts = np.tile(np.arange(rows), len(columns))
    if np.array_equal(starts, ends):
        return starts[:rows]
    from scipy import sparse

    links = sparse.coo_array((np.ones(len(ends)), (starts, ends)), shape=(rows, rows))
    return sparse.csgraph.connected_components(links, directed=False)[1]
