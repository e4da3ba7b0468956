"""Read the training images, and tell the user what was found."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor

from fewlabel.data.images import Entry, Label, no_labels, sorted_classes, spelling_key
from fewlabel.data.preprocessing import Decoding
from fewlabel.data.reader import ImageSet, describe, read_images, typical_side
from fewlabel.data.sources import without_repeats
from fewlabel.errors import FewlabelError, counted, some
from fewlabel.methods.ridge import Ridge
from fewlabel.model import Model
from fewlabel.progress import Reporter
from fewlabel.recipe import plan
from fewlabel.views.windows import Indices

MOST_CLASSES = 2000


@dataclass(frozen=True)
class Labels:
    """Image `images[i]` is of the class `classes[indices[i]]`.

    Images with one number in `groups` stay on one side of any split.
    """

    classes: list[Label]
    images: Indices
    indices: Indices
    groups: Indices

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Self:
        """Raises FewlabelError unless there are two classes."""
        labels = {row: entry.label for row, entry in enumerate(entries) if entry.label is not None}
        classes = sorted_classes(labels.values())
        if not classes:
            raise no_labels(len(entries))
        if len(classes) == 1:
            raise FewlabelError(
                f"Found only one class, {classes[0]!r}, with {counted(len(labels), 'image')}. "
                "A classifier needs labeled images of at least two."
            )
        if len(classes) > MOST_CLASSES:
            raise FewlabelError(
                f"Found {len(classes):,} classes, such as {some(map(repr, classes))}, and the "
                f"limit is {MOST_CLASSES:,}. Check that these are the labels, or merge some."
            )
        places = {label: place for place, label in enumerate(classes)}
        indices = np.array([places[label] for label in labels.values()])
        return cls(classes, np.array([*labels]), indices, np.arange(len(indices)))

    @classmethod
    def found_in(cls, images: ImageSet, reporter: Reporter) -> Self:
        """Those of the images that could be read, with their groups. Says what they are."""
        lost = {e.label for e in images.failures} - {None, *(e.label for e in images.entries)}
        if lost:
            raise FewlabelError(
                f"No image of {some(sorted(map(repr, lost)))} could be used; see above."
            )
        labels = cls.of(images.entries)
        unlabeled = counted(len(images.entries) - len(labels.images), "unlabeled image")
        reporter.say(f"Found {labels}; and {unlabeled}.")

        entries = [images.entries[row] for row in labels.images]
        prints = images.fingerprints[labels.images].tolist()
        _tell_of_copies(entries, prints, reporter)
        names = [None if entry.group is None else spelling_key(entry.group) for entry in entries]
        if named := set(names) - {None}:
            reporter.say(f"They are in {counted(len(named), 'group')}, which no split divides.")
            if alone := [e.name for e in entries if e.group is None]:
                reporter.warn(f"Each of these has no group, so counts as its own: {some(alone)}.")
        return replace(labels, groups=_linked(prints, names))

    @property
    def counts(self) -> Indices:
        return np.bincount(self.indices, minlength=len(self.classes))

    @property
    def can_be_held_out(self) -> np.ndarray:
        """Whether each label's class is still known without that label's group."""
        pairs = np.unique(np.stack([self.indices, self.groups]), axis=1)
        return (np.bincount(pairs[0]) > 1)[self.indices]

    def at_most(self, count: int, rng: np.random.Generator, *, even: bool = False) -> Self:
        """About `count` of them, shuffled, with an equal share for each class.

        A class with fewer gives what it has, or if `even`, repeats them to match the others.
        """
        members = [np.flatnonzero(self.indices == index) for index in np.unique(self.indices)]
        share = min(max(2, count // len(members)), max(map(len, members)))
        drawn = [
            np.resize(rng.permutation(m), share if even else min(share, len(m))) for m in members
        ]
        return self[rng.permutation(np.concatenate(drawn))]

    def folds(self, count: int, rng: np.random.Generator) -> Indices:
        """A fold for each label. Groups are dealt out in turn, class by class."""
        _, firsts, places = np.unique(self.groups, return_index=True, return_inverse=True)
        order = np.lexsort([rng.random(len(firsts)), self.indices[firsts]])
        return (np.argsort(order) % count)[places]

    def extended(self, images: Indices, indices: Indices) -> Self:
        """With these labels after its own, each in a group of its own."""
        groups = self.groups.max() + 1 + np.arange(len(images))
        pairs = (self.images, images), (self.indices, indices), (self.groups, groups)
        return type(self)(self.classes, *(np.concatenate(pair) for pair in pairs))

    def ridge(self, features: Tensor) -> Ridge:
        """A classifier of these labels, from a row of `features` for each."""
        return Ridge(features, self.indices, len(self.classes), self.groups)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(
            self, images=self.images[rows], indices=self.indices[rows], groups=self.groups[rows]
        )

    def __str__(self) -> str:
        counts = self.counts
        listed = some((f"{name} ({counts[i]:,})" for i, name in enumerate(self.classes)), most=200)
        return f"{len(self.images):,} labeled images in {len(self.classes)} classes: {listed}"


def _tell_of_copies(entries: list[Entry], prints: list[int], reporter: Reporter) -> None:
    first: dict[int, Entry] = {}
    pairs = [(first.setdefault(key, e), e) for key, e in zip(prints, entries, strict=True)]
    copies = [(one, other) for one, other in pairs if one is not other]
    if copies:
        listed = some(f"{other.name} = {one.name}" for one, other in copies)
        reporter.say(f"Another's pixels are repeated by {counted(len(copies), 'image')}: {listed}.")
    if clashes := [(one, other) for one, other in copies if one.label != other.label]:
        listed = some(" and ".join(f"{e.name} ({e.label})" for e in pair) for pair in clashes)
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
    largest: int = plan.LARGEST_SIZE,
    start: Model | None = None,
    stack: str | None = None,
) -> tuple[ImageSet, int]:
    """The images, and their typical side before they were resized.

    They are read at `size`, or as the model to `start` from does, or else at up to `largest`.
    """
    entries = without_repeats(entries)
    if not entries:
        raise FewlabelError("No image is left to train on.")
    stack = stack or (start.preprocessing.stack if start else None)
    side = typical_side(entries, stack) or largest
    size = size or (start.preprocessing.size if start else plan.working_size(side, largest))
    rule = replace(start.preprocessing if start else Decoding(size=size), size=size, stack=stack)
    images = read_images(entries, rule, reporter)
    if images.failures:
        reporter.warn(describe(images.failures))
    reporter.say(f"Read {counted(len(images.entries), 'image')} as {images.preprocessing}.")
    return images, side
