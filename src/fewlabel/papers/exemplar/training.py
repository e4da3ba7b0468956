"""Train features on Exemplar-CNN's surrogate classes."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from fewlabel.augment import Transformations, Views, Windows
from fewlabel.augment.windows import Indices
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.engine.budget import Budget
from fewlabel.engine.optimisers import build_muon_and_adam
from fewlabel.engine.schedules import compute_trapezoid_factor
from fewlabel.engine.trainer import Trainer
from fewlabel.models.network import Network
from fewlabel.objectives.contrastive import ContrastiveObjective
from fewlabel.objectives.surrogate import CosineClassifier, SurrogateObjective
from fewlabel.papers.exemplar.curriculum import Curriculum
from fewlabel.papers.exemplar.merging import find_nearest_patches, merge_classes
from fewlabel.papers.exemplar.settings import ExemplarSettings
from fewlabel.papers.optimisation import PlateauSchedule, build_sgd

_RATE, _WEIGHT_DECAY = 0.01, 5e-4
_FALLING_ERROR = 0.5  # of chance
_VIEWS_AN_EPOCH = 150  # of each seed patch, where they are not fixed
_PATCHES_FOR_MERGING = 12  # for each class; the journal had 100,000 images for 8,000
_SHARE_BEFORE_MERGING = 0.6


def train_exemplar(
    trainer: Trainer,
    pixels: torch.Tensor,
    preprocessing: Preprocessing,
    settings: ExemplarSettings,
    budget: Budget,
) -> tuple[Network, dict[str, float]]:
    """Train a network on `pixels`, and return it with statistics of the training.

    With an empty budget, surrogate classes are trained on until they are learned.
    """
    device = trainer.hardware.device
    views = Views(pixels.to(device), preprocessing, settings.transformations, settings.view)
    with trainer.fork_rng("Seeds") as rng:
        seeds = settings.sample_seeds(pixels, settings.classes, rng)
        network = Network(settings.network, bands=preprocessing.bands, size=settings.view)
        network.to(device)
        network.measure_inputs(views.draw(seeds[rng.integers(len(seeds), size=2000)], rng))
    training = _Training(trainer, settings, network, views)
    if settings.method == "contrast":
        return network, {"steps": training.contrast_views(seeds, budget)}

    steps = training.warm_up(seeds, budget) if settings.method == "linear" else 0
    share = _SHARE_BEFORE_MERGING if settings.merge else 1.0
    objective = training.build_objective("Classes", seeds)
    first = budget.subtract_steps(steps).take_share(share)
    steps += training.learn_classes("Surrogate classes", objective, first, grow=True)
    if settings.merge:
        objective = training.build_objective("Merged", *training.merge(objective))
        rest = budget.subtract_steps(steps)
        steps += training.learn_classes("Merged classes", objective, rest, grow=False)
    return network, {
        "steps": steps,
        "trained_classes": objective.class_count,
        "training_error": float(objective.training_error),
        "surrogate_error": objective.measure_validation_error(),
    }


@dataclass(frozen=True)
class _Training:
    """The stages in which one network is trained. Those that train return their steps."""

    trainer: Trainer
    settings: ExemplarSettings
    network: Network
    views: Views

    def contrast_views(self, seeds: Windows, budget: Budget) -> int:
        with self.trainer.fork_rng("Head"):
            objective = ContrastiveObjective(
                self.network, self.network.width, self.views, seeds, batch=self.settings.batch
            )
        optimisers = build_muon_and_adam(objective.to(self.trainer.hardware.device))
        return self.trainer.train(
            "Pretraining", objective, optimisers, compute_trapezoid_factor, budget
        )

    def build_objective(
        self, stage: str, seeds: Windows, classes: Indices | None = None
    ) -> SurrogateObjective:
        with self.trainer.fork_rng(stage):
            return SurrogateObjective(
                self.network,
                self.views,
                seeds,
                batch=self.settings.batch,
                samples=self.settings.samples,
                classes=classes,
                build_head=CosineClassifier if self.settings.method == "cosine" else nn.Linear,
            ).to(self.trainer.hardware.device)

    def warm_up(self, seeds: Windows, budget: Budget) -> int:
        """Train on a few classes until the error falls (the paper's section 2.2.1)."""
        # From PyTorch's smaller weights, SGD at the paper's rate is much slower to start.
        with self.trainer.fork_rng("Weights"):
            for weight in self.network.parameters():
                if weight.ndim > 1:
                    nn.init.kaiming_normal_(weight)
        classes = self.settings.warm_up_classes
        if not 1 < classes < len(seeds):
            return 0
        objective = self.build_objective("Warm-up", seeds[np.arange(classes)])
        falling = _FALLING_ERROR * (1 - 1 / classes)
        return self.trainer.train(
            "Warm-up",
            objective,
            build_sgd(objective, _RATE, _WEIGHT_DECAY),
            lambda step, progress: float(objective.training_error > falling),
            budget.take_share(0.2),
        )

    def learn_classes(
        self, stage: str, objective: SurrogateObjective, budget: Budget, *, grow: bool
    ) -> int:
        """Train on all the classes. With `grow`, a cosine classifier starts on a few of them."""
        settings, head = self.settings, objective.head
        schedule: nn.Module
        if isinstance(head, CosineClassifier):
            optimisers = build_muon_and_adam(nn.ModuleList([self.network, head.projection]))
            optimisers.append(head.build_optimiser(settings.batch))
            most_steps = objective.seed_count * _VIEWS_AN_EPOCH // settings.batch
            schedule = Curriculum(
                objective, grow=grow, most_steps=most_steps if budget == Budget() else None
            )
        else:
            optimisers = build_sgd(objective, _RATE, _WEIGHT_DECAY)
            epoch = objective.seed_count * (settings.samples or _VIEWS_AN_EPOCH) // settings.batch
            schedule = PlateauSchedule(
                objective.measure_validation_error, every=int(np.clip(epoch, 200, 2000))
            )
        return self.trainer.train(stage, objective, optimisers, schedule, budget)

    @torch.no_grad()
    def merge(self, objective: SurrogateObjective) -> tuple[Windows, Indices]:
        """Gather new patches around each class, merge the classes, and return both."""
        count = _PATCHES_FOR_MERGING * self.settings.classes
        unchanged = replace(self.views, augmentations=Transformations())
        with self.trainer.fork_rng("Patches") as rng:
            patches = self.settings.sample_seeds(self.views.pixels, count, rng)
            scores = (
                objective.head(self.network(unchanged.draw(patches[rows], rng)))
                for rows in np.array_split(np.arange(count), 1 + count // 256)
            )
            # Saved, since on other hardware a resumed run could round its way to other classes.
            nearest = self.trainer.compute_once("Nearest", lambda: find_nearest_patches(scores))
        kept, classes = merge_classes(nearest.numpy())
        return patches[kept], classes
