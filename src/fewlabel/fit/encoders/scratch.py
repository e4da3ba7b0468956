"""The encoder that is trained from scratch on the user's images, first without their labels."""

from copy import deepcopy
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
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
from fewlabel.fit.budget_plan import Stage
from fewlabel.fit.context import RunContext
from fewlabel.fit.encoders.augmentation_search import AugmentationPolicy, search_augmentations
from fewlabel.fit.encoders.base import Encoder, Probe, Request
from fewlabel.fit.encoders.scratch_settings import MOST_SIZE, ScratchSettings
from fewlabel.fit.encoders.training import build_supervised_objective, train_stage
from fewlabel.fit.folds import split_into_folds
from fewlabel.fit.labels import Labels
from fewlabel.models.ensemble import Branch, Resize
from fewlabel.models.network import Network
from fewlabel.objectives.contrastive import ContrastiveObjective
from fewlabel.objectives.surrogate import SurrogateObjective

_PRETRAINING, _FINE_TUNING = "Pretraining", "Learning the labels"


class ScratchEncoder(Encoder):
    """A small network that learns the user's kind of image, which no backbone may have seen.

    It is pretrained on Exemplar-CNN's task, and then fine-tuned with DisturbLabel.
    """

    name = "scratch"
    settings: ScratchSettings
    network: Network
    _views: Views
    _policy: AugmentationPolicy
    _pretrained: bool
    _folds: dict[str, np.ndarray]  # by the name of its stage
    _copies: list[tuple[Indices, Encoder]]  # each fine-tuned without the labels of these rows

    @classmethod
    def propose(cls, request: Request) -> Self | None:
        options = request.options
        if options.method == "marks" or request.adapts_backbone:
            return None
        return cls(ScratchSettings(size=ScratchSettings.choose_size(request.side, options)))

    @classmethod
    def restore(cls, branch: Branch, request: Request) -> Self:
        size = min(request.options.size or branch.size, max(branch.size, MOST_SIZE))
        return cls(ScratchSettings(size=size), branch.network)

    @classmethod
    def describe(cls, branch: Branch) -> str:
        return (
            f"a small convolutional network at {branch.size} px, which learned any unlabeled "
            "images by instance discrimination (Exemplar-CNN, Dosovitskiy et al., 2014; SimCLR, "
            "Chen et al., 2020) and the labels with DisturbLabel (Xie et al., 2016)"
        )

    def plan_stages(self, run: RunContext, labels: Labels | None) -> dict[str, Stage]:
        settings, stages = self.settings, {}
        images, unlabeled = len(run.images.entries), len(run.unlabeled)
        if not labels or (unlabeled and not self.restored):
            stages[_PRETRAINING] = settings.plan_pretraining(images)
        if labels:
            folds = split_into_folds(run, labels)
            self._folds = {f"Fold {at} of {len(folds)}": f for at, f in enumerate(folds, start=1)}
            stages |= dict.fromkeys(self._folds, settings.plan_fold(len(labels)))
            stages[_FINE_TUNING] = settings.plan_fine_tuning(images - unlabeled, unlabeled)
        return stages

    def prepare(self, run: RunContext, labels: Labels | None) -> None:
        settings, trainer = self.settings, run.trainer
        self._views = _shrink(run.views, settings.size)
        found = None
        if labels:
            with trainer.fork_rng("Augmentation search") as rng:
                found = search_augmentations(self._views, labels, rng)
        chosen = trainer.process_group.broadcast(asdict(found or AugmentationPolicy()))
        self._policy = policy = AugmentationPolicy(**chosen).apply_options(run.options)
        trainer.reporter.say(f"Training a network at {settings.size} px, with {policy}.")
        if not self.restored:
            notation = settings.choose_network(run.options.minutes, policy.symmetries)
            with trainer.fork_rng("Network"):
                self.network = Network(
                    run.options.network or notation,
                    bands=self._views.preprocessing.bands,
                    size=settings.choose_view(settings.pretraining_view),
                )
            resize = Resize(self._views.preprocessing.size, settings.size)
            self.network.measure_inputs(resize(self._views.sample().cpu()))
        elif labels and self.network.invariance not in (None, *policy.symmetries):
            trainer.reporter.say("The starting model ignores direction; this one will not.")
            self.network.drop_invariance()
        self.network.to(trainer.hardware.device)
        self._pretrained = self.restored or _PRETRAINING in run.plan.stages
        if _PRETRAINING in run.plan.stages:
            train_stage(run, self, _PRETRAINING, self._build_pretraining_objective(run))
            self._update_batch_norm(run, np.arange(len(self._views.pixels)))

    def fit_probes(self, run: RunContext, labels: Labels) -> list[Probe]:
        """Fit a probe on the frozen features, and one on copies fine-tuned on each fold."""
        # Random features are a poor probe, but with too few labels for folds they are the only one.
        probes = super().fit_probes(run, labels) if self._pretrained or not self._folds else []
        if not self._folds:
            return probes
        held_out = torch.full((len(labels), len(labels.classes)), torch.nan, dtype=torch.float64)
        ridges = {}
        for stage, fold in self._folds.items():
            copy = deepcopy(self, {id(self._views): self._views})  # the images are not copied
            training, rows = labels[~fold], labels.images[fold]
            copy._learn_labels(run, stage, training, None)
            ridges[copy] = training.fit_ridge(copy.embed(run, training.images))
            held_out[torch.from_numpy(fold)] = ridges[copy].score(copy.embed(run, rows))
        self._copies = [*zip((labels.images[f] for f in self._folds.values()), ridges, strict=True)]

        def score(rows: Indices, fold: np.ndarray | None) -> Tensor:
            only = None if fold is None else self.get_copy_without(labels.images[fold])
            scores = [r.score(c.embed(run, rows)) for c, r in ridges.items() if only in (None, c)]
            return torch.stack(scores).mean(dim=0)

        return [*probes, Probe(self, self.network.width, held_out, score)]

    def get_copy_without(self, rows: Indices) -> Encoder:
        return next(copy for lacking, copy in self._copies if np.isin(rows, lacking).all())

    def fine_tune(self, run: RunContext, labels: Labels, sample_weight: np.ndarray) -> None:
        self._learn_labels(run, _FINE_TUNING, labels, sample_weight)

    def summarise(self) -> dict[str, Any]:
        return asdict(self._policy)

    def draw_examples(self, run: RunContext, labels: Labels) -> tuple[str, np.ndarray]:
        views = self.settings.build_labeled_views(self._views, self._policy)
        plain = replace(views, augmentations=Transformations())
        with run.trainer.fork_rng("Examples") as rng:
            windows = Windows.whole(labels.sample(4, rng).images[:4])
            columns = [each.draw(windows, rng) for each in (plain, *[views] * 8)]
        return str(self._policy), torch.stack(columns, dim=1).cpu().numpy()

    def get_views(self, run: RunContext) -> Views:
        return self._views

    def _build_pretraining_objective(self, run: RunContext) -> nn.Module:
        settings, process_group = self.settings, run.trainer.process_group
        count, batch = (
            len(self._views.pixels),
            process_group.split_batch(settings.pretraining_batch),
        )
        policy = replace(self._policy, colour=max(self._policy.colour, settings.least_colour))
        policy = policy.apply_options(run.options)
        with run.trainer.fork_rng("Seeds") as rng:
            if run.options.method == "surrogate":
                views, sides = settings.build_surrogate_views(self._views, policy)
                classes = min(count, settings.most_surrogate_classes)
                seeds = sample_seed_patches(views.pixels, classes, sides, rng)
                return SurrogateObjective(self.network, views, seeds, batch=batch)
            return ContrastiveObjective(
                self.network,
                self.network.width,
                settings.build_pretraining_views(self._views, policy),
                Windows.whole(process_group.shard_rows(count)),
                batch=batch,
                process_group=process_group,
            )

    def _learn_labels(
        self, run: RunContext, stage: str, labels: Labels, sample_weight: np.ndarray | None
    ) -> None:
        settings = self.settings
        objective = build_supervised_objective(
            run,
            self,
            labels,
            settings.build_labeled_views(self._views, self._policy),
            batch=settings.fine_tuning_batch if stage == _FINE_TUNING else settings.fold_batch,
            sample_weight=sample_weight,
            warm_start=self._pretrained,
        )
        train_stage(run, self, stage, objective)
        with run.trainer.fork_rng("Balanced labels") as rng:
            balanced = labels.sample(settings.images_for_statistics, rng, oversample=True)
        self._update_batch_norm(run, balanced.images)

    def _update_batch_norm(self, run: RunContext, rows: Indices) -> None:
        """Measure the normalisation again on whole images, since training saw only crops."""
        preprocessing, size = self._views.preprocessing, self.settings.size
        with run.trainer.fork_rng("Statistics") as rng, run.trainer.hardware.autocast():
            rows = rng.permutation(rows)[: self.settings.images_for_statistics]
            batches = scale_in_batches(take_rows(self._views.pixels, rows), preprocessing, size)
            update_bn(batches, self.build_branch(preprocessing.size).to(self._views.pixels.device))


def _shrink(views: Views, size: int) -> Views:
    """Copy the images at no more than `size`, since views are slow to cut from large ones."""
    stored = views.preprocessing.size
    if stored <= size:
        return views
    resize, parts = Resize(stored, size).to(views.pixels.device), []
    for pixels in views.pixels.split(1 + 2**20 // stored**2):
        small = resize(pixels.permute(0, 3, 1, 2).float()).permute(0, 2, 3, 1)
        parts.append((small if pixels.is_floating_point() else small.round()).to(pixels.dtype))
    preprocessing = replace(views.preprocessing, size=size)
    return replace(
        views, pixels=torch.cat(parts).contiguous(), preprocessing=preprocessing, size=size
    )
