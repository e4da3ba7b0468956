"""Both papers' methods, with all their settings, as estimators for any images."""

import time
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from torch import nn

from fewlabel.config import DEFAULT_READING, RunOptions
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.data.reader import ImageSet
from fewlabel.data.sources import Images, find_images, find_labeled
from fewlabel.engine.budget import Budget
from fewlabel.engine.hardware import Hardware
from fewlabel.engine.trainer import Trainer
from fewlabel.fit.labels import Labels
from fewlabel.fit.reading import read_for_training
from fewlabel.inference.parts import apply_in_parts, join_parts
from fewlabel.inference.runtime import compute_outputs
from fewlabel.papers.benchmark import Split
from fewlabel.papers.disturb.presets import CIFAR10
from fewlabel.papers.disturb.training import DisturbSettings, train_disturbed
from fewlabel.papers.exemplar.pyramid import Pyramid
from fewlabel.papers.exemplar.settings import ExemplarSettings
from fewlabel.papers.exemplar.training import train_exemplar
from fewlabel.progress import Reporter, ShowProgress


class _PaperEstimator(BaseEstimator):
    """The shared parameters. Without `minutes` or `steps`, the paper's whole schedule runs."""

    preprocessing_: Preprocessing

    def __init__(
        self,
        settings: Any = None,
        *,
        size: int | None = None,
        minutes: float | None = None,
        steps: int | None = None,
        seed: int = 0,
        device: str = "auto",
        verbose: bool = True,
    ) -> None:
        self.settings, self.size, self.minutes, self.steps = settings, size, minutes, steps
        self.seed, self.device, self.verbose = seed, device, verbose

    def _begin(self) -> tuple[Trainer, Budget]:
        run = RunOptions(minutes=self.minutes, steps=self.steps, seed=self.seed)
        reporter = Reporter(verbose=self.verbose)
        trainer = Trainer(hardware=Hardware.choose(self.device), seed=run.seed, reporter=reporter)
        deadline = run.minutes and time.monotonic() + 60 * run.minutes
        return trainer, Budget(steps=run.steps, deadline=deadline)

    def _apply(self, module: nn.Module, X: Images) -> np.ndarray:
        reporter, device = Reporter(verbose=self.verbose), Hardware.choose(self.device).device
        reading = DEFAULT_READING.adapt_to({}, self.preprocessing_.bands)
        entries = find_images(X, reporter, None, reading)

        def compute(images: ImageSet, show: ShowProgress) -> torch.Tensor:
            pixels = torch.from_numpy(images.pixels).to(device)
            return compute_outputs(module.to(device), pixels, self.preprocessing_, show)

        parts = apply_in_parts(compute, self.preprocessing_, entries, reporter)
        return join_parts(parts, len(entries)).require_all()


class ExemplarCNN(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _PaperEstimator):
    """Learns features by `settings`, an `ExemplarSettings`, from images read at `size` (96).

    Example:
        >>> cnn = ExemplarCNN(ExemplarSettings(classes=4000, samples=32), minutes=10).fit("all/")
        >>> svm = LinearSVM().fit(cnn.transform(images), labels)
    """

    def fit(self, X: Images, y: object = None) -> Self:
        trainer, budget = self._begin()
        entries = find_images(X, trainer.reporter, "train")
        images = read_for_training(entries, trainer.reporter, size=self.size or 96)
        self.preprocessing_, pixels = images.preprocessing, torch.from_numpy(images.pixels)
        settings = self.settings or ExemplarSettings()
        self.network_, _ = train_exemplar(trainer, pixels, self.preprocessing_, settings, budget)
        sample = pixels[:1].to(trainer.hardware.device)
        self._n_features_out = compute_outputs(
            Pyramid(self.network_), sample, self.preprocessing_
        ).shape[1]
        return self

    def transform(self, X: Images, grids: Sequence[int] = (1, 2, 4)) -> np.ndarray:
        """Return every hidden layer's responses, max-pooled over a spatial pyramid."""
        return self._apply(Pyramid(self.network_, grids), X)


class DisturbLabelCNN(ClassifierMixin, _PaperEstimator):
    """Trains a classifier by `settings`, a `DisturbSettings`, on images read at `size` (32).

    Example:
        >>> settings = DisturbSettings(network="Std-C5(S1P2)@32-MP3(S2)-FC64-D0.5", alpha=0.1)
        >>> DisturbLabelCNN(settings, minutes=2).fit("labeled/").predict("new/")
    """

    def fit(self, X: Images, y: Any = None) -> Self:
        trainer, budget = self._begin()
        entries = find_labeled(X, y, "train", trainer.reporter)
        images = read_for_training(entries, trainer.reporter, size=self.size or 32)
        labels = Labels.from_entries(images.entries)
        self.preprocessing_, self.classes_ = images.preprocessing, np.unique(labels.classes)
        settings = self.settings or DisturbSettings(network=f"Std-{CIFAR10.network}", alpha=0.05)
        shortened = budget != Budget()
        self.classifier_ = train_disturbed(
            trainer,
            Split(
                images.pixels[labels.images],
                np.searchsorted(self.classes_, labels.classes)[labels.indices],
            ),
            self.preprocessing_,
            settings,
            classes=len(labels.classes),
            budget=budget if shortened else Budget(steps=settings.count_steps(len(labels.images))),
            shortened=shortened,
        ).classifier
        return self

    def predict_proba(self, X: Images) -> np.ndarray:
        return self._apply(nn.Sequential(self.classifier_, nn.Softmax(dim=1)), X)

    def predict(self, X: Images) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
