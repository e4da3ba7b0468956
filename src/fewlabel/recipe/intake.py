"""Read the training images, and tell the user what was found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fewlabel.data.images import Entry, Label, no_labels, sorted_classes
from fewlabel.data.reader import ImageSet, describe, read_images, typical_side
from fewlabel.data.sources import without_repeats
from fewlabel.errors import FewlabelError, counted, some
from fewlabel.model import Model
from fewlabel.progress import Reporter
from fewlabel.recipe import plan
from fewlabel.views.windows import Indices

_SHRINKING_TO_MENTION = 4


@dataclass(frozen=True)
class Labels:
    """Image `images[i]` is of the class `classes[indices[i]]`."""

    classes: list[Label]
    images: Indices
    indices: Indices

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
        places = {label: place for place, label in enumerate(classes)}
        return cls(classes, np.array([*labels]), np.array([places[x] for x in labels.values()]))

    def at_most(self, count: int, rng: np.random.Generator, *, even: bool = False) -> Self:
        """About `count` of them, shuffled, with an equal share for each class.

        A class with fewer gives what it has, or if `even`, repeats them to match the others.
        """
        members = [np.flatnonzero(self.indices == index) for index in range(len(self.classes))]
        share = min(max(2, count // len(members)), max(map(len, members)))
        drawn = [
            np.resize(rng.permutation(m), share if even else min(share, len(m))) for m in members
        ]
        rows = rng.permutation(np.concatenate(drawn))
        return replace(self, images=self.images[rows], indices=self.indices[rows])

    def __str__(self) -> str:
        counts = Counter(self.indices.tolist())
        listed = some((f"{name} ({counts[i]:,})" for i, name in enumerate(self.classes)), most=20)
        return f"{len(self.images):,} labeled images in {len(self.classes)} classes: {listed}"


def read_for_training(
    entries: list[Entry], size: int | None, start: Model | None, reporter: Reporter
) -> ImageSet:
    """Read at `size`, by the rule of the model to `start` from if there is one."""
    entries = without_repeats(entries)
    if not entries:
        raise FewlabelError("No image is left to train on.")
    side = typical_side(entries, plan.LARGEST_SIZE * _SHRINKING_TO_MENTION)
    size = size or (start.preprocessing.size if start else plan.working_size(side))
    rule = replace(start.preprocessing, size=size) if start else size
    images = read_images(entries, rule, reporter)
    if images.failures:
        reporter.warn(describe(images.failures))
    reporter.say(f"Read {counted(len(images.entries), 'image')} as {images.preprocessing}.")
    if side > _SHRINKING_TO_MENTION * size:
        reporter.say(
            f"That is under 1/{_SHRINKING_TO_MENTION} of their size. "
            "If small details tell the classes apart, raise --size."
        )
    return images
