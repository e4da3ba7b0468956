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
from fewlabel.models.near_copies import shrink_to_grey


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """A run's options, trainer, budget and images. `start` is the fewlabel model of --init."""

    options: Options
    trainer: Trainer
    plan: BudgetPlan
    images: ImageSet
    image_shape: tuple[int, int] | None  # the typical height and width, before resizing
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

    def find_learned_labels(self, rows: Indices) -> np.ndarray:
        """Tell for these rows whether the starting model may have learned them or near-copies."""
        start = self.start
        if not (start and len(start.seen.labeled)):
            return np.zeros(len(rows), bool)
        # Hashes of images that were read in another way would match nothing.
        comparable = start.preprocessing == self.images.preprocessing
        learned = np.isin(self.images.hashes[rows], start.seen.labeled) | (not comparable)
        if start.fingerprints:
            learned |= start.fingerprints.find_copies(shrink_to_grey(self.images.pixels, rows))
        return np.array(self.trainer.process_group.broadcast(learned.tolist()))
