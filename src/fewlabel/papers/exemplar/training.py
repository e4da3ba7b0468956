"""Train features on surrogate classes as the Exemplar-CNN paper does."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import torch

from fewlabel.augment import Transformations, Views, Windows, sample_seed_patches
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.engine.budget import Budget
from fewlabel.engine.optimisers import build_muon_and_adam
from fewlabel.engine.schedules import compute_trapezoid_factor
from fewlabel.engine.trainer import Trainer
from fewlabel.errors import FewlabelError
from fewlabel.models.network import Network
from fewlabel.objectives.contrastive import ContrastiveObjective
from fewlabel.objectives.surrogate import SEED_WINDOWS, SurrogateObjective
from fewlabel.papers.exemplar.merging import find_nearest_patches, merge_classes
from fewlabel.papers.optimisation import PlateauSchedule, build_sgd

_RATE, _WEIGHT_DECAY = 0.01, 5e-4
_FALLING_ERROR = 0.5  # of chance
_PATCHES_FOR_MERGING = 12  # for each class; the journal had 100,000 images for 8,000


@dataclass(frozen=True, kw_only=True)
class ExemplarSettings:
    """The settings of an Exemplar-CNN run. The defaults are those of arXiv 1312.5242."""

    network: str = "Std-64c5-64c5-128f"
    classes: int = 8000  # the paper's N
    samples: int | None = 150  # its K; None for fresh views at every step
    transformations: Transformations = field(default_factory=Transformations.exemplar)
    view: int = 32  # the side of a view, in pixels
    windows: tuple[float, ...] = SEED_WINDOWS  # the sides of the seed patches
    batch: int = 128
    warm_up_classes: int = 100
    merge: bool = False
    # "contrast" leaves the paper: fit's objective and optimiser, on the same seeds, with no K.
    method: Literal["surrogate", "contrast"] = "surrogate"

    def __post_init__(self) -> None:
        if self.classes < 2 or (self.samples is not None and self.samples < 1):
            raise FewlabelError("Exemplar-CNN needs at least 2 classes, and 1 sample of each.")
        if self.method == "contrast" and (self.merge or self.samples):
            raise FewlabelError(
                "Fixed samples and merging need surrogate classes. Use the paper's settings."
            )

    def sample_seeds(self, pixels: torch.Tensor, count: int, rng: np.random.Generator) -> Windows:
        """Sample `count` seed patches with the sides in `windows`."""
        return sample_seed_patches(
            pixels, count, [side / pixels.shape[1] for side in self.windows], rng
        )


def train_exemplar(
    trainer: Trainer,
    pixels: torch.Tensor,
    preprocessing: Preprocessing,
    settings: ExemplarSettings,
    budget: Budget,
) -> tuple[Network, dict[str, float]]:
    """Train a network on `pixels`, and return it with statistics of the training.

    With an empty budget, it trains until the surrogate validation error stops falling.
    """
    device = trainer.hardware.device
    views = Views(pixels.to(device), preprocessing, settings.transformations, settings.view)
    with trainer.fork_rng("Seeds") as rng:
        seeds = settings.sample_seeds(pixels, settings.classes, rng)
        network = Network(settings.network, bands=preprocessing.bands, size=settings.view).to(
            device
        )
        network.measure_inputs(views.draw(seeds[rng.integers(len(seeds), size=2000)], rng))
        if settings.method == "contrast":
            contrast = ContrastiveObjective(
                network, network.width, views, seeds, batch=settings.batch
            )
            optimisers = build_muon_and_adam(contrast.to(device))
            return network, {
                "steps": trainer.train(
                    "Pretraining", contrast, optimisers, compute_trapezoid_factor, budget
                )
            }
        # From PyTorch's smaller weights, SGD at the paper's rate is much slower to start.
        for weight in network.parameters():
            if weight.ndim > 1:
                torch.nn.init.kaiming_normal_(weight)

    def build_objective(
        stage: str, seeds: Windows, classes: np.ndarray | None = None
    ) -> SurrogateObjective:
        with trainer.fork_rng(stage):
            return SurrogateObjective(
                network,
                views,
                seeds,
                batch=settings.batch,
                samples=settings.samples,
                classes=classes,
            ).to(device)

    def train_until_stalled(stage: str, objective: SurrogateObjective, budget: Budget) -> int:
        epoch = settings.classes * (settings.samples or 150) // settings.batch
        schedule = PlateauSchedule(
            objective.measure_validation_error, every=int(np.clip(epoch, 200, 2000))
        )
        optimisers = build_sgd(objective, _RATE, _WEIGHT_DECAY)
        return trainer.train(stage, objective, optimisers, schedule, budget)

    steps = 0
    if 1 < settings.warm_up_classes < settings.classes:
        warm_up = build_objective("Warm-up", seeds[np.arange(settings.warm_up_classes)])
        falling = _FALLING_ERROR * (1 - 1 / settings.warm_up_classes)
        steps += trainer.train(
            "Warm-up",
            warm_up,
            build_sgd(warm_up, _RATE, _WEIGHT_DECAY),
            lambda step, progress: float(warm_up.training_error > falling),
            budget.take_share(0.2),
        )
    objective = build_objective("Classes", seeds)
    share = 0.6 if settings.merge else 1.0
    steps += train_until_stalled(
        "Surrogate classes", objective, budget.subtract_steps(steps).take_share(share)
    )
    if settings.merge:
        with trainer.fork_rng("Patches") as rng, torch.no_grad():
            patches = settings.sample_seeds(pixels, _PATCHES_FOR_MERGING * settings.classes, rng)
            unchanged = replace(views, augmentations=Transformations())
            batches = np.array_split(np.arange(len(patches)), 1 + len(patches) // 256)
            features = [network(unchanged.draw(patches[rows], rng)).cpu() for rows in batches]
        kept, classes = merge_classes(find_nearest_patches(objective.head, torch.cat(features)))
        objective = build_objective("Merged", patches[kept], classes)
        steps += train_until_stalled("Merged classes", objective, budget.subtract_steps(steps))
    return network, {
        "steps": steps,
        "trained_classes": objective.head.out_features,
        "surrogate_error": objective.measure_validation_error(),
    }
