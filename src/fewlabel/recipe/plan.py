"""The sizes, the network and the amount of work, from the size of the data."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fewlabel.views import Transformations, Views
from fewlabel.views.transformations import Factors

LARGEST_SIZE, _SMALLEST_SIZE = 48, 16
MARKS_SIZES = range(96, 385)
BACKBONE_SIZE = 224
TEXTURE_CROP = 0.5
# With less, pretraining tells images apart by their mean colour, and learns little else.
LEAST_PRETRAINING_COLOUR = 0.3

# The most unlabeled images that are given pseudo-labels.
POOL, MARKS_POOL, BACKBONE_POOL = 12_000, 1000, 3000

RATES = (0.03, 4e-3)  # Muon's, Adam's
TRANSFORMER_RATE, CONVOLUTIONAL_RATE = 3e-5, 3e-4  # Adam's, for a backbone

SEED_WINDOWS = (32, 40, 50, 62.5)  # Exemplar-CNN's, for views of 32 px
MOST_SURROGATE_CLASSES = 2000  # more are each seen too rarely in a few minutes

# It keeps the strongest response anywhere, and no mean, in which a small mark would drown.
MARKS_NETWORK = "Std-C7(S2P3)@16-BN-C3(S2P1)@32-BN-C3(S2P1)@48-BN-C3(S1P1)@16-BN-MPS(S1)"
MARKS_STEPS = 1200

_LEAST_VIEW = 24
PRETRAINING_COST = 2.0  # the time of one of its steps, in those with labels
_FOLDS, _LABELS_A_FOLD = 3, 500


def working_size(typical_side: int, largest: int = LARGEST_SIZE) -> int:
    return int(np.clip(typical_side, _SMALLEST_SIZE, largest))


def default_network(size: int) -> str:
    stages = "C3(S1P1)@48-MP2(S2)-BN-C3(S1P1)@96-BN-C3(S1P1)@160-MP2(S2)-BN-C3(S1P1)@256-BN"
    return f"Std-White{2 if size < 96 else 4}-{stages}"


@dataclass(frozen=True)
class Crops:
    """A batch of views of `view` pixels, each showing these `shares` of an image's side.

    `tone` is the strength, from 0 to 1, of further changes to contrast and saturation.
    """

    batch: int
    view: int
    shares: Factors
    tone: float = 0.0

    @classmethod
    def at_scale(cls, batch: int, view: int, size: int) -> Self:
        """They show things at about the scale that prediction sees them at."""
        return cls(batch, view, (0.75 * view / size, min(1.4 * view / size, 1.1)))

    def of(self, views: Views) -> Views:
        power, grey = (2**-self.tone, 2**self.tone), max(views.changes.grey, self.tone / 5)
        changes = replace(views.changes, crop=self.shares, stretch=(0.8, 1.25), rotation=10.0)
        return replace(views, size=self.view, changes=replace(changes, power=power, grey=grey))


@dataclass(frozen=True)
class Pace:
    """The views of each stage, and the `pool` of images for self-training.

    `steps` are those of pretraining and of the labels, where they do not grow with the data.
    """

    pretraining: Crops
    labels: Crops
    pool: int
    steps: tuple[int, int] | None = None

    @classmethod
    def usual(cls, size: int, crop: float, colour: float) -> Self:
        """Small views teach more in a second than whole images, and in a texture still smaller."""

        def view(share: float) -> int:
            return min(size, max(_LEAST_VIEW, 4 * round(share * size / 4)))

        small = view(1 / 3 if crop <= TEXTURE_CROP else 1 / 2)
        shares = 0.58 * small / size, min(1.3 * small / size, 1.05)
        tone = min(1, 3 * colour**3) if colour > 0.3 else 0  # only where colour says little
        pool = int(POOL * min(1, LARGEST_SIZE / size) ** 2)
        return cls(Crops(256, small, shares, tone), Crops.at_scale(64, view(crop), size), pool)

    @classmethod
    def for_marks(cls, size: int) -> Self:
        """A labeled view is nearly whole, so that the mark is in it."""
        small = Crops.at_scale(48, min(48, size), size)
        return cls(small, Crops(16, size, (0.9, 1.05)), MARKS_POOL, (MARKS_STEPS, 400))

    @classmethod
    def for_backbone(cls, size: int, crop: float) -> Self:
        labels = Crops(16, size, (min(crop + 0.1, 1), 1.0))
        return cls(Crops(32, size, (0.5, 1.0)), labels, BACKBONE_POOL, (100, 200))

    def pretraining_steps(self, images: int) -> int:
        return self.steps[0] if self.steps else int(np.clip(images // 3, 200, 4000))


@dataclass(frozen=True)
class Work:
    """The labels are dealt into `folds`, of which the first `trials` are each held out in turn."""

    folds: int
    trials: int
    trial_steps: int
    last_steps: int

    @classmethod
    def of(cls, pace: Pace, groups: np.ndarray, pool: int, effort: float, *, trials: bool) -> Self:
        """`groups` has each label's group."""
        labels, sizes = len(groups), np.unique(groups, return_counts=True)[1]
        alone = pace.steps[1] if pace.steps else int(np.clip(6 * labels * effort, 300, 4000))
        pseudo = 0 if pace.steps else pool // 6
        if trials and labels >= _FOLDS * _LABELS_A_FOLD and sizes.max() <= _LABELS_A_FOLD / 10:
            # One fold tells enough. Its network is then trained on, so none of its time is lost.
            return cls(labels // _LABELS_A_FOLD, 1, alone, max(alone // 4, pseudo))
        return cls(
            _FOLDS, min(_FOLDS, len(sizes)) * trials, max(alone // 4, 150), max(alone, pseudo)
        )

    @property
    def steps(self) -> int:
        return self.trials * self.trial_steps + self.last_steps


def shifted(changes: Transformations) -> Transformations:
    """Add Exemplar-CNN's translation and scale, and its contrast at the colour's strength."""
    exemplar, power = Transformations.exemplar(), (changes.pca[0] ** 2, changes.pca[1] ** 2)
    return replace(changes, shift=exemplar.shift, scale=exemplar.scale, rotation=10.0, power=power)


def label_effort(labels: int, crop: float) -> float:
    """The share of the full rates and steps with which to learn the labels after pretraining.

    A few images seen nearly whole are soon memorised, at the cost of what pretraining taught.
    """
    return float(np.clip(labels / 2000, 0.25, 1)) if crop > TEXTURE_CROP else 1.0
