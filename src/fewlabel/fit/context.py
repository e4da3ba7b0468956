"""What every step of a run works with."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from fewlabel.augment import Transformations, Views
from fewlabel.augment.windows import Indices
from fewlabel.config import Options
from fewlabel.data.reader import ImageSet
from fewlabel.engine.trainer import Trainer
from fewlabel.fit.budget_plan import BudgetPlan
from fewlabel.inference.model import Model


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """A run's options, trainer, budget and images. `start` is the fewlabel model of --init."""

    options: Options
    trainer: Trainer
    plan: BudgetPlan
    images: ImageSet
    start: Model | None

    @cached_property
    def views(self) -> Views:
        """All the images on the device, with no augmentation yet."""
        preprocessing = self.images.preprocessing
        pixels = torch.from_numpy(self.images.pixels).to(self.trainer.hardware.device)
        return Views(pixels, preprocessing, Transformations(), preprocessing.size)

    @cached_property
    def unlabeled(self) -> Indices:
        """The rows of the images that have no label, shuffled."""
        with self.trainer.fork_rng("Pool") as rng:
            return rng.permutation(np.flatnonzero([e.label is None for e in self.images.entries]))

    def find_learned_labels(self) -> Indices:
        """Find the rows of the images whose labels the starting model may have learned."""
        if not (self.start and len(self.start.seen.labeled)):
            return np.arange(0)
        # Hashes of images that were read in another way would match nothing.
        comparable = self.start.preprocessing == self.images.preprocessing
        learned = np.isin(self.images.hashes, self.start.seen.labeled)
        return np.flatnonzero(learned | (not comparable))
