"""The two stages of training: from images alone, and from labels."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn
from torch.optim.swa_utils import update_bn

from fewlabel.engine.budget import Budget
from fewlabel.engine.loop import Trainer
from fewlabel.engine.optimisers import muon_and_adam
from fewlabel.engine.schedules import trapezoid
from fewlabel.methods.contrast import ContrastedViews
from fewlabel.methods.disturb_label import DisturbLabelLoss
from fewlabel.methods.ridge import Ridge
from fewlabel.methods.supervised import Supervised
from fewlabel.methods.surrogate import SurrogateClasses
from fewlabel.model import Head, outputs_of
from fewlabel.nets.network import Network
from fewlabel.options import Options
from fewlabel.recipe import plan
from fewlabel.recipe.intake import Labels
from fewlabel.views import Views, Windows, scaled_batches, seed_patches, take

_LABELS_FOR_STATISTICS = 1000
_SCORE_SCALE = 6.0  # takes a ridge classifier's scores to about those of a softmax


@dataclass(frozen=True)
class Stages:
    """Trains `network` in place. Each stage adds its own crops to `views`, and takes its steps."""

    trainer: Trainer
    network: Network
    views: Views
    options: Options
    crop: float

    def pretrain(self, budget: Budget) -> int:
        size, count = self.views.rule.size, len(self.views.pixels)
        view, batch = plan.pretraining_view(size, self.crop), plan.PRETRAINING_BATCH
        objective: nn.Module
        with self.trainer.seeded("Seeds") as rng:
            if self.options.method == "surrogate":
                sides = [window / 32 * view / size for window in plan.SEED_WINDOWS]
                classes = min(count, plan.MOST_SURROGATE_CLASSES)
                seeds = seed_patches(self.views.pixels, classes, sides, rng)
                views = replace(self.views, size=view, changes=plan.shifted(self.views.changes))
                objective = SurrogateClasses(self.network, views, seeds, batch=batch)
            else:
                seeds = Windows.whole(np.arange(count))
                objective = ContrastedViews(self.network, self._crops(view), seeds, batch=batch)
        return self._train("Pretraining", objective, 1.0, budget)

    def learn_labels(
        self, labels: Labels, effort: float, budget: Budget, *, probe: bool
    ) -> tuple[Head, int]:
        """`effort` scales the rates. With `probe`, the head starts as a fit to the features."""
        rule = self.views.rule
        with self.trainer.seeded("Head") as rng:
            head = Head(self.network.width, len(labels.classes), self.options.dropout)
            few = labels.at_most(_LABELS_FOR_STATISTICS, rng, even=True)
        pixels = take(self.views.pixels, few.images)
        if probe:
            # A random head's first gradients would undo what the features have learned.
            features = outputs_of(self.network, pixels, rule)
            weight, _ = Ridge(features, torch.from_numpy(few.indices)).linear()
            head.linear.weight.data = (_SCORE_SCALE * weight * features.std(dim=0)).float()

        classifier = nn.Sequential(self.network, head)
        objective = Supervised(
            classifier,
            DisturbLabelLoss(self.options.alpha),
            self._crops(plan.supervised_view(rule.size, self.crop)),
            labels.images,
            labels.indices,
            batch=plan.SUPERVISED_BATCH,
            balanced=True,
        )
        steps = self._train("Learning the labels", objective, effort, budget)
        # The normalisation was measured on crops, and prediction sees whole images.
        with self.trainer.seeded("Statistics"):
            update_bn(scaled_batches(pixels, rule), self.network)
        head.measure(outputs_of(self.network, pixels, rule))
        return head, steps

    def _crops(self, view: int) -> Views:
        changes = plan.cropped(self.views.changes, view, self.views.rule.size)
        return replace(self.views, size=view, changes=changes)

    def _train(self, stage: str, objective: nn.Module, effort: float, budget: Budget) -> int:
        rates = [effort * rate for rate in plan.RATES]
        optimisers = muon_and_adam(objective.to(self.trainer.hardware.device), *rates)
        return self.trainer.train(stage, objective, optimisers, trapezoid, budget)
