"""The settings of an Exemplar-CNN run."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch

from fewlabel.augment import Transformations, Windows, sample_seed_patches
from fewlabel.errors import FewlabelError
from fewlabel.objectives.surrogate import SEED_WINDOWS


@dataclass(frozen=True, kw_only=True)
class ExemplarSettings:
    """The settings of an Exemplar-CNN run. The defaults are those of arXiv 1312.5242.

    `method` is one of:

    - "linear": the paper's classifier of surrogate classes, trained by SGD after a warm-up.
    - "cosine": the same classes under a cosine classifier, added gradually, and trained by Muon.
    - "contrast": no classifier. The views in a batch are contrasted with each other, as in `fit`.
    """

    network: str = "Std-64c5-64c5-128f"
    classes: int = 8000  # the paper's N
    samples: int | None = 150  # its K; None for fresh views at every step
    transformations: Transformations = field(default_factory=Transformations.exemplar)
    view: int = 32  # the side of a view, in pixels
    windows: tuple[float, ...] = SEED_WINDOWS  # the sides of the seed patches
    batch: int = 128
    warm_up_classes: int = 100
    merge: bool = False
    method: Literal["linear", "cosine", "contrast"] = "linear"

    def __post_init__(self) -> None:
        if self.classes < 2 or (self.samples is not None and self.samples < 1):
            raise FewlabelError("Exemplar-CNN needs at least 2 classes, and 1 sample of each.")
        if self.method == "contrast" and (self.merge or self.samples):
            raise FewlabelError(
                "Fixed samples and merging need surrogate classes. Use --settings surrogate."
            )

    def sample_seeds(self, pixels: torch.Tensor, count: int, rng: np.random.Generator) -> Windows:
        """Sample `count` seed patches with the sides in `windows`."""
        return sample_seed_patches(
            pixels, count, [side / pixels.shape[1] for side in self.windows], rng
        )
