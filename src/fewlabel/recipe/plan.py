"""The sizes, the network and the amount of work, from the size of the data."""

from dataclasses import replace

import numpy as np

from fewlabel.views import Transformations

LARGEST_SIZE = 48
_SMALLEST_SIZE = 16

PRETRAINING_BATCH, SUPERVISED_BATCH = 256, 64
RATES = (0.03, 4e-3)  # Muon's, Adam's

# Exemplar-CNN's windows of 32, 40, 50 and 62.5 px for views of 32.
SEED_SCALES = (1.0, 1.25, 1.25**2, 1.25**3)
MOST_SURROGATE_CLASSES = 2000  # more are each seen too rarely in a few minutes


def working_size(typical_side: int) -> int:
    return int(np.clip(typical_side, _SMALLEST_SIZE, LARGEST_SIZE))


def default_network(size: int) -> str:
    stages = "C3(S1P1)@32-MP2(S2)-BN-C3(S1P1)@64-BN-C3(S1P1)@128-MP2(S2)-BN-C3(S1P1)@256-BN"
    return f"Std-White{2 if size < 96 else 4}-{stages}"


def pretraining_view(size: int) -> int:
    """Small views teach more in a second than whole images do."""
    return min(size, max(20, 4 * round(size / 8)))


def supervised_view(size: int) -> int:
    return min(size, max(24, pretraining_view(size)))


def cropped(changes: Transformations, view: int, size: int) -> Transformations:
    """Add crops that show things at about the scale that prediction sees them at."""
    share = view / size
    return replace(
        changes, crop=(0.75 * share, min(1.4 * share, 1.1)), stretch=(0.8, 1.25), rotation=10.0
    )


def shifted(changes: Transformations) -> Transformations:
    """Add Exemplar-CNN's translation and scale."""
    exemplar = Transformations.exemplar()
    return replace(changes, shift=exemplar.shift, scale=exemplar.scale, rotation=10.0)


def pretraining_steps(images: int) -> int:
    return int(np.clip(images // 2, 200, 3000))


def supervised_steps(labels: int) -> int:
    return int(np.clip(6 * labels, 300, 4000))
