"""The labels of a run: their classes, groups, samples and folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor

from fewlabel.augment.windows import Indices
from fewlabel.data.images import Entry, Label, make_no_labels_error, sort_classes
from fewlabel.errors import FewlabelError, format_count, format_list
from fewlabel.models.ridge import Ridge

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
        classes = sort_classes(labels.values())
        if not classes:
            raise make_no_labels_error(len(entries))
        if len(classes) == 1:
            raise FewlabelError(
                f"Found only one class, {classes[0]!r}, with {format_count(len(labels), 'image')}. "
                "A classifier needs labeled images of at least two."
            )
        if len(classes) > MOST_CLASSES:
            raise FewlabelError(
                f"Found {len(classes):,} classes, such as {format_list(map(repr, classes))}, and the "
                f"limit is {MOST_CLASSES:,}. Check that these are the labels, or merge some."
            )
        places = {label: place for place, label in enumerate(classes)}
        indices = np.array([places[label] for label in labels.values()])
        return cls(classes, np.array([*labels]), indices, np.arange(len(indices)))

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
        listed = format_list(
            (f"{name} ({counts[i]:,})" for i, name in enumerate(self.classes)), most=200
        )
        return f"{len(self.images):,} labeled images in {len(self.classes)} classes: {listed}"
