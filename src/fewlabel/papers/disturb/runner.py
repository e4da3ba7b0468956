"""Train and score the runs of one DisturbLabel experiment, all for the same number of steps."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fewlabel.engine.budget import Budget
from fewlabel.engine.checkpoint import Arrays
from fewlabel.engine.trainer import Trainer
from fewlabel.papers.benchmark import Split
from fewlabel.papers.context import ExperimentContext, summarise_values
from fewlabel.papers.disturb.training import (
    SHORTENED,
    DisturbSettings,
    TrainingResult,
    build_network,
    compute_error,
    measure_error,
    predict_probabilities,
    train_disturbed,
)
from fewlabel.papers.results import Row

# Under --minutes, the first run keeps this much of its share for slower runs.
_MARGIN = 0.05
_TRAINING_IMAGES = 10_000  # on which the training error is measured


class Runner:
    """Runs `points` settings, each with `seeds` seeds unless the user asked for another number.

    Under --minutes, the first run's share of the time sets the number of steps for all.
    """

    def __init__(self, context: ExperimentContext, points: int, seeds: int = 1) -> None:
        self._context, self._test, self._seeds = (
            context,
            context.data.require_test(),
            context.options.seeds or seeds,
        )
        self._classes = len(context.data.classes) or 1 + int(context.data.train.labels.max())
        self._count = points * self._seeds
        self._steps = context.options.steps

    def run_and_summarise(self, name: str, settings: DisturbSettings, **options: Any) -> Row:
        """Run these settings with every seed, and return their row of the table."""
        return self.summarise(self.run_seeds(name, settings, **options))

    def summarise(self, runs: list[Arrays], top: int = 1) -> Row:
        """Return the mean test error of these runs, its spread, and their mean length."""
        errors = [compute_error(run["probabilities"], self._test.labels, top) for run in runs]
        length: Row = {
            key: round(np.mean([run[key] for run in runs])) for key in ("steps", "seconds")
        }
        others = {
            key: np.mean([run[key] for run in runs]).item()
            for key in ("training_error", "validation_error")
            if key in runs[0]
        }
        return summarise_values("error", errors) | others | length

    def run_seeds(self, name: str, settings: DisturbSettings, **options: Any) -> list[Arrays]:
        """Run these settings once with each seed."""
        return [self.run(name, settings, repeat, **options) for repeat in range(self._seeds)]

    def run(
        self,
        name: str,
        settings: DisturbSettings,
        repeat: int = 0,
        *,
        images: Callable[[Split, np.random.Generator], Split] = lambda train, rng: train,
        curve: bool = False,
        analyse: Callable[
            [Trainer, TrainingResult], Mapping[str, Any]
        ] = lambda trainer, trained: {},
    ) -> Arrays:
        """Train on `images` of the training set, and score. `analyse` adds further results."""
        context, data = self._context, self._context.data

        def measure(trainer: Trainer) -> Row:
            with trainer.fork_rng("Images") as rng:
                train = images(data.train, rng)
            trained = train_disturbed(
                trainer,
                train,
                data.preprocessing,
                settings,
                classes=self._classes,
                budget=self._choose_budget(settings),
                shortened=context.shortened,
                curve_on=self._test if curve else None,
            )
            found: Row = {"steps": trained.steps, **analyse(trainer, trained)}
            found["probabilities"] = predict_probabilities(
                trained.classifier, self._test, data.preprocessing
            )
            others = {
                "training": train.thin(_TRAINING_IMAGES),
                "validation": data.papers_validation,
            }
            for kind, split in others.items():
                if split:
                    found[f"{kind}_error"] = measure_error(
                        trained.classifier, split, data.preprocessing
                    )
            return found | ({"curve": trained.curve} if curve else {})

        result = context.run_once(name, measure, repeat)
        if context.deadline:
            self._steps = self._steps or max(1, int(result["steps"]))
        return result

    def describe_method(self, settings: DisturbSettings) -> str:
        """Describe the training and the scoring, for the experiment's report."""
        epochs = " + ".join(map(str, settings.epochs))
        schedule = (
            SHORTENED
            if self._context.shortened
            else f"{epochs} epochs from a rate of {settings.rate:g}"
        )
        seeds = "one seed" if self._seeds == 1 else f"the mean and spread of {self._seeds} seeds"
        return (
            f"`{settings.network}`, trained on {schedule} in batches of {settings.batch}, from "
            f"{len(self._context.data.train):,} images. Errors are on {len(self._test):,} "
            f"{self._context.data.describe_scored()}, and are of {seeds}. Seconds are for one run."
        )

    def _choose_budget(self, settings: DisturbSettings) -> Budget:
        if self._context.deadline is None:
            return Budget(steps=self._steps or settings.count_steps(len(self._context.data.train)))
        if self._steps is None:
            return self._context.allot_budget(
                self._count, lambda: self._estimate_scoring_seconds(settings)
            ).take_share(1 - _MARGIN)
        return Budget(steps=self._steps)

    def _estimate_scoring_seconds(self, settings: DisturbSettings) -> float:
        preprocessing, device = (
            self._context.data.preprocessing,
            self._context.trainer.hardware.device,
        )
        network = build_network(replace(settings, crop=None), preprocessing, self._classes).to(
            device
        )
        images = len(self._test) + min(len(self._context.data.train), _TRAINING_IMAGES)
        return self._context.estimate_seconds(
            lambda x: predict_probabilities(network, x, preprocessing), images
        )
