"""The data, options, time budget and checkpoints that an experiment runs with."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fewlabel.config import ExperimentOptions
from fewlabel.engine.budget import Budget
from fewlabel.engine.checkpoint import Arrays, Checkpointer
from fewlabel.engine.trainer import Trainer
from fewlabel.papers.benchmark import Benchmark, Split
from fewlabel.papers.results import Row


@dataclass(frozen=True, kw_only=True)
class ExperimentContext:
    """All that one experiment needs to train and score its runs."""

    data: Benchmark
    options: ExperimentOptions
    trainer: Trainer
    checkpointer: Checkpointer
    deadline: float | None

    @property
    def shortened(self) -> bool:
        """Whether the user limited the time or the steps, in place of the paper's schedule."""
        return bool(self.options.minutes or self.options.steps)

    def allot_budget(self, points_left: int, seconds_to_score: Callable[[], float]) -> Budget:
        """Give a run an even share of the time left, less the time to score it."""
        if self.deadline is None:
            return Budget(steps=self.options.steps)
        scoring = seconds_to_score()
        training = (self.deadline - time.monotonic()) / points_left - scoring
        if training < scoring / 4:
            training = scoring / 4
            self.trainer.reporter.warn(
                f"Scoring a run takes about {scoring:.0f} s, so this will run over its time."
            )
        return Budget(deadline=time.monotonic() + training)

    def estimate_seconds(self, apply: Callable[[Split], object], images: int) -> float:
        """Estimate how long `apply` takes on this many images, by timing a sample."""
        sample, times = self.data.train[:64], []
        for _ in range(2):
            started = time.monotonic()
            apply(sample)
            times.append(time.monotonic() - started)
        return min(times) * images / len(sample)

    def run_once(
        self, name: str, compute: Callable[[Trainer], Mapping[str, Any]], repeat: int = 0
    ) -> Arrays:
        """Return what `compute` measures, with its `seconds`. On resuming, load a finished run."""

        def compute_timed() -> Mapping[str, Any]:
            self.trainer.reporter.say(f"{name}, seed {trainer.seed}")
            started = time.monotonic()
            return {**compute(trainer), "seconds": time.monotonic() - started}

        trainer = replace(self.trainer, seed=self.trainer.seed + repeat)
        return self.checkpointer.compute_once(f"{name}/{repeat}", compute_timed)


def summarise_values(name: str, values: Any) -> Row:
    """Return the mean under `name`, and the standard deviation (None for one value) as spread."""
    spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {name: float(np.mean(values)), "spread": spread}
