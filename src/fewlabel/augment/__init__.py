"""Batched data augmentation: from stored images to randomly transformed views."""

from fewlabel.augment.pixels import scale_in_batches, scale_pixels, take_rows, to_device
from fewlabel.augment.transformations import Transformations
from fewlabel.augment.views import Views
from fewlabel.augment.windows import Windows, sample_seed_patches

__all__ = [
    "Transformations",
    "Views",
    "Windows",
    "sample_seed_patches",
    "scale_in_batches",
    "scale_pixels",
    "take_rows",
    "to_device",
]
