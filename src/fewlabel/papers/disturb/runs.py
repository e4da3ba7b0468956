"""Train and score the runs of one DisturbLabel experiment, all for the same number of steps."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fewlabel.engine.budget import Budget
from fewlabel.engine.checkpoint import Arrays
from fewlabel.engine.trainer import Trainer
from fewlabel.papers.datasets import Split
from fewlabel.papers.disturb.training import (
    SHORTENED,
    DisturbSettings,
    Trained,
    error_of,
    network_for,
    probabilities_of,
    train_disturbed,
)
from fewlabel.papers.results import Row
from fewlabel.papers.study import Study, mean_and_spread

# Under --minutes, the first run keeps this much of its share for slower runs.
_MARGIN = 0.05


class Runs:
    """`points` settings, each over `seeds` seeds unless the user asked for another number.

    Under --minutes, the first run's share of the time sets the number of steps for all.
    """

    def __init__(self, study: Study, points: int, seeds: int = 1) -> None:
        self._study, self._test, self._seeds = (
            study,
            study.data.held_out(),
            study.options.seeds or seeds,
        )
        self._classes = len(study.data.classes) or 1 + int(study.data.train.labels.max())
        self._count = points * self._seeds
        self._steps = study.options.steps

    def row(self, name: str, settings: DisturbSettings, **how: Any) -> Row:
        """The mean test error, its spread over the seeds, and the length of a run."""
        return self.summary(self.repeated(name, settings, **how))

    def summary(self, runs: list[Arrays], top: int = 1) -> Row:
        errors = [error_of(run["probabilities"], self._test.labels, top) for run in runs]
        length: Row = {
            key: round(np.mean([run[key] for run in runs])) for key in ("steps", "seconds")
        }
        if "validation_error" in runs[0]:
            length["validation_error"] = np.mean([run["validation_error"] for run in runs]).item()
        return mean_and_spread("error", errors) | length

    def repeated(self, name: str, settings: DisturbSettings, **how: Any) -> list[Arrays]:
        return [self.run(name, settings, repeat, **how) for repeat in range(self._seeds)]

    def run(
        self,
        name: str,
        settings: DisturbSettings,
        repeat: int = 0,
        *,
        images: Callable[[Split, np.random.Generator], Split] = lambda train, rng: train,
        curve: bool = False,
        then: Callable[[Trainer, Trained], Mapping[str, Any]] = lambda trainer, trained: {},
    ) -> Arrays:
        """Train on the `images` made from the training set. `then` adds to what is measured."""
        study, data = self._study, self._study.data

        def measure(trainer: Trainer) -> Row:
            with trainer.seeded("Images") as rng:
                train = images(data.train, rng)
            trained = train_disturbed(
                trainer,
                train,
                data.preprocessing,
                settings,
                classes=self._classes,
                budget=self._budget(settings),
                shortened=study.shortened,
                curve_on=self._test if curve else None,
            )
            found: Row = {"steps": trained.steps, **then(trainer, trained)}
            found["probabilities"] = probabilities_of(
                trained.classifier, self._test, data.preprocessing
            )
            if data.validation:
                probabilities = probabilities_of(
                    trained.classifier, data.validation, data.preprocessing
                )
                found["validation_error"] = error_of(probabilities, data.validation.labels)
            return found | ({"curve": trained.curve} if curve else {})

        result = study.point(name, measure, repeat)
        if study.deadline:
            self._steps = self._steps or max(1, int(result["steps"]))
        return result

    def method(self, settings: DisturbSettings) -> str:
        epochs = " + ".join(map(str, settings.epochs))
        schedule = (
            SHORTENED
            if self._study.shortened
            else f"{epochs} epochs from a rate of {settings.rate:g}"
        )
        seeds = "one seed" if self._seeds == 1 else f"the mean and spread of {self._seeds} seeds"
        return (
            f"`{settings.network}`, trained on {schedule} in batches of {settings.batch}, from "
            f"{len(self._study.data.train):,} images. Errors are on {len(self._test):,} test "
            f"images, and are of {seeds}. Seconds are for one run."
        )

    def _budget(self, settings: DisturbSettings) -> Budget:
        if self._study.deadline is None:
            return Budget(steps=self._steps or settings.steps(len(self._study.data.train)))
        if self._steps is None:
            return self._study.budget(self._count, lambda: self._seconds_to_score(settings)).first(
                1 - _MARGIN
            )
        return Budget(steps=self._steps)

    def _seconds_to_score(self, settings: DisturbSettings) -> float:
        preprocessing, device = self._study.data.preprocessing, self._study.trainer.hardware.device
        network = network_for(replace(settings, crop=None), preprocessing, self._classes).to(device)
        return self._study.seconds_to_apply(
            lambda x: probabilities_of(network, x, preprocessing), len(self._test)
        )
