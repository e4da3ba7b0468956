"""A labeled data set, and its splits."""

from dataclasses import dataclass, field

import numpy as np

from fewlabel.data.images import Pixels
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.errors import FewlabelError


@dataclass(frozen=True)
class Split:
    """Labeled images: `pixels` is (images, size, size, bands), and `labels` are class indices."""

    pixels: Pixels
    labels: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Split":
        return Split(self.pixels[rows], self.labels[rows])

    def __len__(self) -> int:
        return len(self.labels)

    def thin(self, most: int) -> "Split":
        """Take evenly spaced images, `most` at most."""
        return self[:: -(-len(self) // most)]

    def shuffle_by_class(self, rng: np.random.Generator) -> list[np.ndarray]:
        """List the rows of each class, shuffled."""
        return [rng.permutation(np.flatnonzero(self.labels == c)) for c in np.unique(self.labels)]


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """A data set. It has no `test` if it comes in one piece, as Caltech-101 does.

    If `validating`, `test` holds validation images, and the real test images were never read.
    """

    train: Split
    test: Split | None = None
    validating: bool = False
    preprocessing: Preprocessing
    classes: list[str] = field(default_factory=list)  # names, where the files have them
    papers_validation: Split | None = None  # where the paper sets its own aside, as on SVHN
    unlabeled: Pixels | None = None
    folds: list[np.ndarray] = field(default_factory=list)  # of rows in `train`

    def require_test(self) -> Split:
        """Return the test split, or raise FewlabelError if there is none."""
        if self.test is None:
            raise FewlabelError(
                "This experiment needs test images: give DATA a train/ and a test/."
            )
        return self.test

    def describe_scored(self) -> str:
        """Name the images that results are measured on."""
        return "validation images" if self.validating else "test images"

    def list_arrays(self) -> list[np.ndarray]:
        """List the images and labels, by which a checkpoint recognises its data."""
        splits = [split for split in (self.train, self.test) if split]
        unlabeled = [] if self.unlabeled is None else [self.unlabeled]
        return [*unlabeled, *(array for split in splits for array in (split.pixels, split.labels))]
