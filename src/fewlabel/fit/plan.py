"""The sizes, the network and the amount of work, from the size of the data."""

from dataclasses import dataclass, replace
from statistics import median
from typing import Self

import numpy as np

from fewlabel.augment import Transformations, Views
from fewlabel.augment.transformations import UNCHANGED, Factors
from fewlabel.config import Options
from fewlabel.fit.labels import Labels
from fewlabel.inference.estimate import enough_to_tell
from fewlabel.models.symmetry import Symmetry

LARGEST_SIZE, _SMALLEST_SIZE = 64, 16
# The network quarters the side before its second layer. Small images do better if enlarged for it.
_ENLARGEMENT = 1.5
MARKS_SIZES = range(96, 385)
BACKBONE_SIZE = 224
TEXTURE_CROP, OBJECT_CROP = 0.5, 0.65
# With less, pretraining tells images apart by their mean colour, and learns little else.
LEAST_PRETRAINING_COLOUR = 0.3
MOST_COLOUR_FOR_PLENTY = 0.3  # many labels are not memorised in minutes, and more only slows them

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
_USUAL_MINUTES, _LEAST_PRETRAINING = 5, 0.3  # the latter, of its usual weight
_PRETRAINING_COST = 1.3  # the time of one of its steps, in those with labels
_FOLDS, _LABELS_A_FOLD = 3, 500
_PLENTY, _POOLS_FOR_PLENTY = 100, 3  # labels a class
# A narrow network learns more in a short run, and a wide one in a long run. By the least minutes:
_WIDTHS = {0: (32, 64, 128, 256), 1: (48, 96, 160, 256), 10: (64, 128, 256, 384)}


def working_size(typical_side: int, largest: int | None) -> int:
    """For the default network, or for another that takes up to `largest`."""
    wanted = typical_side if largest else round(_ENLARGEMENT * typical_side)
    return int(np.clip(wanted, _SMALLEST_SIZE, largest or LARGEST_SIZE))


def default_network(
    size: int, minutes: float | None = None, symmetry: Symmetry | None = None
) -> str:
    widths = _WIDTHS[max(least for least in _WIDTHS if least <= (minutes or 1))]
    first, second, third, last = (f"C3(S1P1)@{width}" for width in widths)
    trained = f"{first}-MP2(S2)-BN-{second}-BN-{third}-MP2(S2)-BN-{last}-BN"
    return f"Std-White{_cell(size)}-" + (f"{symmetry.name}-{trained}-Sort" if symmetry else trained)


def has_plenty(labels: Labels) -> bool:
    return len(labels.images) >= _FOLDS * _LABELS_A_FOLD and median(labels.counts) >= _PLENTY


def _cell(size: int) -> int:
    return 2 if size < 96 else 4


@dataclass(frozen=True)
class Crops:
    """A batch of views of `view` pixels, each showing these `shares` of an image's side.

    `tone` is the strength, from 0 to 1, of further changes to contrast and saturation.
    """

    batch: int
    view: int
    shares: Factors
    stretch: Factors = (0.8, 1.25)
    tone: float = 0.0

    @classmethod
    def at_scale(cls, batch: int, view: int, size: int, spread: float) -> Self:
        """They show things within this factor of the scale that prediction sees them at."""
        return cls(batch, view, (view / size / spread, min(spread * view / size, 1.1)))

    def of(self, views: Views) -> Views:
        power, grey = (2**-self.tone, 2**self.tone), max(views.augmentations.grey, self.tone / 5)
        augmentations = replace(
            views.augmentations, crop=self.shares, stretch=self.stretch, rotation=10.0
        )
        return replace(
            views, size=self.view, augmentations=replace(augmentations, power=power, grey=grey)
        )


@dataclass(frozen=True, kw_only=True)
class Pace:
    """What sets the three kinds of run apart: the usual one, one for marks, and a backbone's.

    It has the views of each stage, and the least and most steps, between which the data decides.
    Up to `pool` images get pseudo-labels, and each adds `steps_a_pseudo_label`. Only a `quick`
    network has time for trials, and to look at each image twice.
    """

    pretraining: Crops
    labels: Crops
    pseudo_batch: int
    pool: int
    pretraining_limits: tuple[int, int] = (200, 3500)
    label_limits: tuple[int, int] = (300, 4000)
    steps_a_pseudo_label: float = 0.0
    quick: bool = True

    @classmethod
    def usual(cls, size: int, crop: float, colour: float) -> Self:
        """Small views teach more in a second than whole images do."""

        def view(share: float) -> int:
            return min(size, max(_LEAST_VIEW * _cell(size) // 2, 4 * round(share * size / 4)))

        small, tone = view(3 / 8), min(1, 3 * colour**3) if colour > 0.3 else 0
        if crop <= TEXTURE_CROP:  # the scale and the proportions of a texture tell its class
            pretraining, labels = (
                replace(Crops.at_scale(batch, side, size, 1.13), stretch=UNCHANGED)
                for batch, side in ((256, small), (64, view(crop)))
            )
        else:
            shares = 0.7 * small / size, max(0.9, small / size)
            pretraining = Crops(256, small, shares, UNCHANGED)
            labels = Crops.at_scale(64, view(crop), size, 1.27)
        return cls(
            pretraining=replace(pretraining, tone=tone),  # only where colour says little
            labels=labels,
            pseudo_batch=128,
            pool=int(POOL * min(1, LARGEST_SIZE / size) ** 2),
            steps_a_pseudo_label=1 / 7,
        )

    @classmethod
    def for_marks(cls, size: int) -> Self:
        """A labeled view is nearly whole, so that the mark is in it."""
        return cls(
            pretraining=Crops.at_scale(48, min(48, size), size, 1.35),
            labels=Crops(16, size, (0.9, 1.05)),
            pseudo_batch=16,
            pool=MARKS_POOL,
            pretraining_limits=(MARKS_STEPS, MARKS_STEPS),
            label_limits=(400, 400),
        )

    @classmethod
    def for_backbone(cls, size: int, crop: float) -> Self:
        return cls(
            pretraining=Crops(32, size, (0.5, 1.0)),
            labels=Crops(16, size, (crop + 0.1 if crop <= TEXTURE_CROP else max(crop, 0.9), 1.0)),
            pseudo_batch=16,
            pool=BACKBONE_POOL,
            pretraining_limits=(100, 100),
            label_limits=(200, 200),
            quick=False,
        )

    def pretraining_steps(self, images: int) -> int:
        return int(np.clip(images // 3, *self.pretraining_limits))


@dataclass(frozen=True)
class Work:
    """The labels are dealt into `folds`, of which the first `trials` are each held out in turn.

    With `plenty` of labels, pretraining adds little, and a larger `pool` of pseudo-labels more.
    """

    folds: int
    trials: int
    trial_steps: int
    last_steps: int
    pool: int
    plenty: bool = False

    @classmethod
    def of(cls, pace: Pace, labels: Labels, unlabeled: int, lr_scale: float) -> Self:
        count, sizes = len(labels.images), np.unique(labels.groups, return_counts=True)[1]
        trials = pace.quick and enough_to_tell(labels[labels.can_be_held_out].counts)
        # One fold may tell enough. Its network is then trained on, so none of its time is lost.
        one = trials and count >= _FOLDS * _LABELS_A_FOLD and sizes.max() <= _LABELS_A_FOLD / 10
        plenty = bool(one and has_plenty(labels))
        pool = min(unlabeled, pace.pool * (_POOLS_FOR_PLENTY if plenty else 1))
        alone = int(np.clip(6 * count * lr_scale, *pace.label_limits))
        pseudo = int(pool * pace.steps_a_pseudo_label)
        if one:
            return cls(count // _LABELS_A_FOLD, 1, alone, max(alone // 4, pseudo), pool, plenty)
        # The fewer images pretraining has, the more the teacher and the estimate rest on trials.
        trial_steps = max(alone // (4 if pseudo > alone / 2 else 2), 150)
        return cls(_FOLDS, min(_FOLDS, len(sizes)) * trials, trial_steps, max(alone, pseudo), pool)

    @property
    def steps(self) -> int:
        return self.trials * self.trial_steps + self.last_steps

    def pretraining_steps(self, pace: Pace, images: int) -> int:
        return pace.pretraining_steps(images) // (3 if self.plenty else 1)


def pretraining_share(steps: int, work: Work, options: Options) -> float:
    """Of the budget, where pretraining would take `steps` if there were none.

    A short one cuts pretraining most: the labels need few steps, but cannot do without those.
    """
    weight, length = float(steps), (options.steps or steps + work.steps) / (steps + work.steps)
    if options.minutes:
        weight, length = _PRETRAINING_COST * steps, options.minutes / _USUAL_MINUTES
    weight *= float(np.clip(length**0.7, _LEAST_PRETRAINING, 1))
    return weight / (weight + work.steps)


def shifted(augmentations: Transformations) -> Transformations:
    """Add Exemplar-CNN's translation and scale, and its contrast at the colour's strength."""
    exemplar, power = (
        Transformations.exemplar(),
        (augmentations.pca[0] ** 2, augmentations.pca[1] ** 2),
    )
    return replace(
        augmentations, shift=exemplar.shift, scale=exemplar.scale, rotation=10.0, power=power
    )


def label_effort(labels: int, crop: float) -> float:
    """The share of the full rates and steps with which to learn the labels after pretraining.

    A few images seen nearly whole are soon memorised, at the cost of what pretraining taught.
    """
    return float(np.clip(labels / 2000, 0.25, 1)) if crop > TEXTURE_CROP else 1.0
