"""The labels of a run: their classes, groups, samples and folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from fewlabel.augment.windows import Indices
from fewlabel.data.images import Entry, Label, make_no_labels_error, sort_classes
from fewlabel.errors import FewlabelError, format_count, format_list
from fewlabel.models.ridge import Ridge

MOST_CLASSES = 2000


@dataclass(frozen=True)
class Labels:
    """Labeled images: the image in row `images[i]` is of the class `classes[indices[i]]`.

    Images with one number in `groups` stay in one fold.
    """

    classes: list[Label]
    images: Indices
    indices: Indices
    groups: Indices

    @classmethod
    def from_entries(cls, entries: Sequence[Entry]) -> Self:
        """Collect the entries' labels, each in a group of its own. There must be two classes."""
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
                f"Found {len(classes):,} classes, such as {format_list(map(repr, classes))}, and "
                f"the limit is {MOST_CLASSES:,}. Check that these are the labels, or merge some."
            )
        places = {label: place for place, label in enumerate(classes)}
        indices = np.array([places[label] for label in labels.values()])
        return cls(classes, np.array([*labels]), indices, np.arange(len(indices)))

    @property
    def counts(self) -> Indices:
        """The number of labels of each class."""
        return np.bincount(self.indices, minlength=len(self.classes))

    @property
    def can_be_held_out(self) -> np.ndarray:
        """For each label, whether its class also has labels in another group."""
        pairs = np.unique(np.stack([self.indices, self.groups]), axis=1)
        return (np.bincount(pairs[0]) > 1)[self.indices]

    def sample(self, count: int, rng: np.random.Generator, *, oversample: bool = False) -> Self:
        """Draw about `count` labels in random order, with an equal share for each class.

        A class with fewer gives what it has, or with `oversample`, repeats them.
        """
        members = [np.flatnonzero(self.indices == index) for index in np.unique(self.indices)]
        share = min(max(2, count // len(members)), max(map(len, members)))
        drawn = [
            np.resize(rng.permutation(rows), share if oversample else min(share, len(rows)))
            for rows in members
        ]
        return self[rng.permutation(np.concatenate(drawn))]

    def assign_folds(self, count: int, rng: np.random.Generator) -> Indices:
        """Give each label a fold. Groups stay whole, and are dealt out class by class."""
        _, firsts, places = np.unique(self.groups, return_index=True, return_inverse=True)
        order = np.lexsort([rng.random(len(firsts)), self.indices[firsts]])
        return (np.argsort(order) % count)[places]

    def extend(self, images: Indices, indices: Indices) -> Self:
        """Return a copy with these labels appended, each in a group of its own."""
        groups = self.groups.max() + 1 + np.arange(len(images))
        pairs = (self.images, images), (self.indices, indices), (self.groups, groups)
        return type(self)(self.classes, *(np.concatenate(pair) for pair in pairs))

    def fit_ridge(self, features: Tensor, **options: Any) -> Ridge:
        """Fit a linear probe of these labels, from a row of `features` for each."""
        return Ridge(features, self.indices, len(self.classes), self.groups, **options)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(
            self, images=self.images[rows], indices=self.indices[rows], groups=self.groups[rows]
        )

    def __str__(self) -> str:
        pairs = zip(self.classes, self.counts, strict=True)
        listed = format_list((f"{name} ({count:,})" for name, count in pairs), most=200)
        return f"{len(self):,} labeled images in {len(self.classes)} classes: {listed}"
