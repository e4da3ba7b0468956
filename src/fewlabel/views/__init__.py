"""From images to randomly transformed views, a batch at a time."""

from fewlabel.views.engine import Views
from fewlabel.views.pixels import scaled, scaled_batches, take, to_device
from fewlabel.views.transformations import Transformations
from fewlabel.views.windows import Windows, seed_patches

__all__ = [
    "Transformations",
    "Views",
    "Windows",
    "scaled",
    "scaled_batches",
    "seed_patches",
    "take",
    "to_device",
]
