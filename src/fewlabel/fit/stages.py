"""The stages of training: from images alone, and from labels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.swa_utils import update_bn

from fewlabel.augment import (
    Transformations,
    Views,
    Windows,
    sample_seed_patches,
    scale_in_batches,
    take_rows,
)
from fewlabel.augment.windows import Indices
from fewlabel.config import Options
from fewlabel.engine.budget import Budget
from fewlabel.engine.optimisers import build_muon_and_adam
from fewlabel.engine.schedules import compute_trapezoid_factor
from fewlabel.engine.trainer import Trainer, check_finite
from fewlabel.fit import plan
from fewlabel.fit.calibration import TYPICAL_SCALE
from fewlabel.fit.labels import Labels
from fewlabel.inference.model import Head, compute_outputs
from fewlabel.models.network import BothWays, Network
from fewlabel.objectives.contrastive import ContrastiveObjective
from fewlabel.objectives.disturb_label import DisturbLabelLoss
from fewlabel.objectives.marks import SyntheticDefectObjective
from fewlabel.objectives.supervised import SupervisedObjective
from fewlabel.objectives.surrogate import SurrogateObjective

_VALUES_FOR_STATISTICS, _LEAST_FOR_STATISTICS = 1000 * 48**2, 100
_LABELS_FOR_STATISTICS = 2000


@dataclass(frozen=True)
class Stages:
    """Trains `network` in place. Each stage adds its own crops to `views`, and takes its steps.

    Pretraining's views have `pretraining_changes` in place of their own.
    """

    trainer: Trainer
    network: Network
    views: Views
    options: Options
    pace: plan.Pace
    pretraining_changes: Transformations

    def pretrain(self, budget: Budget) -> int:
        count, crops = len(self.views.pixels), self.pace.pretraining
        process_group, batch = (
            self.trainer.process_group,
            self.trainer.process_group.split_batch(crops.batch),
        )
        stage, whole = "Pretraining", replace(self.views, augmentations=self.pretraining_changes)
        objective: nn.Module
        with self.trainer.fork_rng("Seeds") as rng:
            if self.options.method == "surrogate":
                share = crops.view / self.views.preprocessing.size
                sides = [window / 32 * share for window in plan.SEED_WINDOWS]
                classes = min(count, plan.MOST_SURROGATE_CLASSES)
                seeds = sample_seed_patches(self.views.pixels, classes, sides, rng)
                views = replace(
                    whole, size=crops.view, augmentations=plan.shifted(whole.augmentations)
                )
                objective = SurrogateObjective(self.network, views, seeds, batch=batch)
            elif self.options.method == "marks":
                stage = "Pretraining on drawn marks"
                objective = SyntheticDefectObjective(self.network, crops.of(whole), batch=batch)
            else:
                seeds, views = Windows.whole(process_group.shard_rows(count)), crops.of(whole)
                objective = ContrastiveObjective(
                    self.network,
                    self.network.width,
                    views,
                    seeds,
                    batch=batch,
                    process_group=process_group,
                )
        steps = self._train(stage, objective, 1.0, budget)
        self._measure_statistics(np.arange(count))
        return steps

    def learn_labels(
        self,
        stage: str,
        labels: Labels,
        lr_scale: float,
        budget: Budget,
        *,
        probe: tuple[Labels, Tensor] | None,
        sample_weight: np.ndarray | None = None,
    ) -> int:
        """`effort` scales the rates. The head starts as a fit to the features of `probe`."""
        with self.trainer.fork_rng("Head") as rng:
            head = Head(self.network.width, len(labels.classes), self.options.dropout)
            even = labels.at_most(_LABELS_FOR_STATISTICS, rng, even=True)
        if probe:
            # A random head's first gradients would undo what the features have learned.
            head.imitate(probe[0].ridge(probe[1]), probe[1], TYPICAL_SCALE)
        crops = self.pace.labels
        objective = SupervisedObjective(
            nn.Sequential(self.network, head),
            DisturbLabelLoss(self.options.alpha),
            crops.of(self.views),
            labels.images,
            labels.indices,
            batch=self.trainer.process_group.split_batch(
                crops.batch if sample_weight is None else self.pace.pseudo_batch
            ),
            balanced=True,
            sample_weight=sample_weight,
        )
        steps = self._train(stage, objective, lr_scale, budget)
        self._measure_statistics(even.images)
        return steps

    def features(self, images: Indices, *, both_ways: bool = False) -> Tensor:
        """Of these whole images, as prediction sees them.

        `both_ways` averages them with those of their mirror images, where these are of one class.
        A network that ignores direction would gain too little for twice the time.
        """
        mirrored = both_ways and self.views.augmentations.flip_horizontal and self.pace.quick
        module = (
            BothWays(self.network) if mirrored and not self.network.invariance else self.network
        )

        def of(rows: Indices) -> Tensor:
            with self.trainer.hardware.autocast():
                return compute_outputs(
                    module, take_rows(self.views.pixels, rows), self.views.preprocessing
                ).float()

        features = self.trainer.process_group.map_rows(of, images, self.network.width)
        check_finite("Training", [features])
        return features

    def _measure_statistics(self, images: Indices) -> None:
        """The normalisation was measured on crops, and prediction sees whole images."""
        backbone, preprocessing = self.network.backbone, self.views.preprocessing
        side = backbone.size if backbone else preprocessing.size
        with self.trainer.fork_rng("Statistics") as rng, self.trainer.hardware.autocast():
            count = max(_LEAST_FOR_STATISTICS, _VALUES_FOR_STATISTICS // side**2)
            pixels = take_rows(self.views.pixels, rng.permutation(images)[:count])
            update_bn(scale_in_batches(pixels, preprocessing, side), self.network)

    def _train(self, stage: str, objective: nn.Module, lr_scale: float, budget: Budget) -> int:
        optimisers = self._optimisers(objective.to(self.trainer.hardware.device), lr_scale)
        return self.trainer.train(stage, objective, optimisers, compute_trapezoid_factor, budget)

    def _optimisers(self, objective: nn.Module, lr_scale: float) -> list[Optimizer]:
        if not (backbone := self.network.backbone):
            return build_muon_and_adam(objective, *(lr_scale * rate for rate in plan.RATES))
        normalised = any(isinstance(part, nn.BatchNorm2d) for part in backbone.modules())
        rate = plan.CONVOLUTIONAL_RATE if normalised else plan.TRANSFORMER_RATE
        own = set(backbone.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [*backbone.parameters()], "lr": lr_scale * rate},
            {"params": [weight for weight in objective.parameters() if weight not in own]},
        ]
        return [AdamW(groups, lr_scale * plan.RATES[1], weight_decay=0, fused=True)]
