"""The stages of training: from images alone, and from labels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.swa_utils import update_bn

from fewlabel.engine.budget import Budget
from fewlabel.engine.loop import Trainer, check_finite
from fewlabel.engine.optimisers import muon_and_adam
from fewlabel.engine.schedules import trapezoid
from fewlabel.methods.calibration import TYPICAL_SCALE
from fewlabel.methods.contrast import ContrastedViews
from fewlabel.methods.disturb_label import DisturbLabelLoss
from fewlabel.methods.marks import DrawnMarks
from fewlabel.methods.supervised import Supervised
from fewlabel.methods.surrogate import SurrogateClasses
from fewlabel.model import Head, outputs_of
from fewlabel.nets.network import BothWays, Network
from fewlabel.options import Options
from fewlabel.recipe import plan
from fewlabel.recipe.labels import Labels
from fewlabel.views import Transformations, Views, Windows, scaled_batches, seed_patches, take
from fewlabel.views.windows import Indices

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
        team, batch = self.trainer.team, self.trainer.team.share(crops.batch)
        stage, whole = "Pretraining", replace(self.views, changes=self.pretraining_changes)
        objective: nn.Module
        with self.trainer.seeded("Seeds") as rng:
            if self.options.method == "surrogate":
                share = crops.view / self.views.rule.size
                sides = [window / 32 * share for window in plan.SEED_WINDOWS]
                classes = min(count, plan.MOST_SURROGATE_CLASSES)
                seeds = seed_patches(self.views.pixels, classes, sides, rng)
                views = replace(whole, size=crops.view, changes=plan.shifted(whole.changes))
                objective = SurrogateClasses(self.network, views, seeds, batch=batch)
            elif self.options.method == "marks":
                stage = "Pretraining on drawn marks"
                objective = DrawnMarks(self.network, crops.of(whole), batch=batch)
            else:
                seeds, views = Windows.whole(team.own(count)), crops.of(whole)
                objective = ContrastedViews(
                    self.network, self.network.width, views, seeds, batch=batch, team=team
                )
        steps = self._train(stage, objective, 1.0, budget)
        self._measure_statistics(np.arange(count))
        return steps

    def learn_labels(
        self,
        stage: str,
        labels: Labels,
        effort: float,
        budget: Budget,
        *,
        probe: tuple[Labels, Tensor] | None,
        emphasis: np.ndarray | None = None,
    ) -> int:
        """`effort` scales the rates. The head starts as a fit to the features of `probe`."""
        with self.trainer.seeded("Head") as rng:
            head = Head(self.network.width, len(labels.classes), self.options.dropout)
            even = labels.at_most(_LABELS_FOR_STATISTICS, rng, even=True)
        if probe:
            # A random head's first gradients would undo what the features have learned.
            head.imitate(probe[0].ridge(probe[1]), probe[1], TYPICAL_SCALE)
        crops = self.pace.labels
        objective = Supervised(
            nn.Sequential(self.network, head),
            DisturbLabelLoss(self.options.alpha),
            crops.of(self.views),
            labels.images,
            labels.indices,
            batch=self.trainer.team.share(
                crops.batch if emphasis is None else self.pace.pseudo_batch
            ),
            balanced=True,
            emphasis=emphasis,
        )
        steps = self._train(stage, objective, effort, budget)
        self._measure_statistics(even.images)
        return steps

    def features(self, images: Indices, *, both_ways: bool = False) -> Tensor:
        """Of these whole images, as prediction sees them.

        `both_ways` averages them with those of their mirror images, where these are of one class.
        A network that ignores direction would gain too little for twice the time.
        """
        mirrored = both_ways and self.views.changes.flip_horizontal and self.pace.quick
        module = BothWays(self.network) if mirrored and not self.network.blind_to else self.network

        def of(rows: Indices) -> Tensor:
            with self.trainer.hardware.autocast():
                return outputs_of(module, take(self.views.pixels, rows), self.views.rule).float()

        features = self.trainer.team.divided(of, images, self.network.width)
        check_finite("Training", [features])
        return features

    def _measure_statistics(self, images: Indices) -> None:
        """The normalisation was measured on crops, and prediction sees whole images."""
        backbone, rule = self.network.backbone, self.views.rule
        side = backbone.size if backbone else rule.size
        with self.trainer.seeded("Statistics") as rng, self.trainer.hardware.autocast():
            count = max(_LEAST_FOR_STATISTICS, _VALUES_FOR_STATISTICS // side**2)
            pixels = take(self.views.pixels, rng.permutation(images)[:count])
            update_bn(scaled_batches(pixels, rule, side), self.network)

    def _train(self, stage: str, objective: nn.Module, effort: float, budget: Budget) -> int:
        optimisers = self._optimisers(objective.to(self.trainer.hardware.device), effort)
        return self.trainer.train(stage, objective, optimisers, trapezoid, budget)

    def _optimisers(self, objective: nn.Module, effort: float) -> list[Optimizer]:
        if not (backbone := self.network.backbone):
            return muon_and_adam(objective, *(effort * rate for rate in plan.RATES))
        normalised = any(isinstance(part, nn.BatchNorm2d) for part in backbone.modules())
        rate = plan.CONVOLUTIONAL_RATE if normalised else plan.TRANSFORMER_RATE
        own = set(backbone.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [*backbone.parameters()], "lr": effort * rate},
            {"params": [weight for weight in objective.parameters() if weight not in own]},
        ]
        return [AdamW(groups, effort * plan.RATES[1], weight_decay=0, fused=True)]
