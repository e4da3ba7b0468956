"""The sizes, the network and the amount of work, from the size of the data."""

from dataclasses import replace

import numpy as np

from fewlabel.views import Transformations

LARGEST_SIZE = 48
_SMALLEST_SIZE = 16
TEXTURE_CROP = 0.5

PRETRAINING_BATCH, SUPERVISED_BATCH = 256, 64
RATES = (0.03, 4e-3)  # Muon's, Adam's

SEED_WINDOWS = (32, 40, 50, 62.5)  # Exemplar-CNN's, for views of 32 px
MOST_SURROGATE_CLASSES = 2000  # more are each seen too rarely in a few minutes


def working_size(typical_side: int) -> int:
    return int(np.clip(typical_side, _SMALLEST_SIZE, LARGEST_SIZE))


def default_network(size: int) -> str:
    stages = (
        "C3(S1P1)@32-MP2(S2)-BN-C3(S1P1)@64-BN-C3(S1P1)@96-MP2(S2)-BN-"
        "C3(S1P1)@128-BN-C1(S1P0)@256-BN"
    )
    return f"Std-White{2 if size < 96 else 4}-{stages}"


def pretraining_view(size: int, crop: float) -> int:
    """Small views teach more in a second than whole images do, and in a texture still smaller."""
    least, share = (16, 1 / 3) if crop <= TEXTURE_CROP else (20, 1 / 2)
    return min(size, max(least, 4 * round(share * size / 4)))


def supervised_view(size: int, crop: float) -> int:
    return min(size, max(24, 4 * round(crop * size / 4)))


def cropped(changes: Transformations, view: int, size: int) -> Transformations:
    """Add crops that show things at about the scale that prediction sees them at."""
    share = view / size
    return replace(
        changes, crop=(0.75 * share, min(1.4 * share, 1.1)), stretch=(0.8, 1.25), rotation=10.0
    )


def shifted(changes: Transformations) -> Transformations:
    """Add Exemplar-CNN's translation and scale, and its contrast at the colour's strength."""
    exemplar, power = Transformations.exemplar(), (changes.pca[0] ** 2, changes.pca[1] ** 2)
    return replace(changes, shift=exemplar.shift, scale=exemplar.scale, rotation=10.0, power=power)


def pretraining_steps(images: int) -> int:
    return int(np.clip(images // 2, 200, 3000))


def label_effort(labels: int, crop: float) -> float:
    """The share of the full rates and steps with which to learn the labels after pretraining.

    A few images seen nearly whole are soon memorised, at the cost of what pretraining taught.
    """
    return float(np.clip(labels / 2000, 0.25, 1)) if crop > TEXTURE_CROP else 1.0


def supervised_steps(labels: int, effort: float) -> int:
    return int(np.clip(6 * labels * effort, 300, 4000))
