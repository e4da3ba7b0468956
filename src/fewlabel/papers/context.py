"""What an experiment works with: its data, its time, and the journal of its points."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fewlabel.config import ExperimentOptions
from fewlabel.engine.budget import Budget
from fewlabel.engine.checkpoint import Arrays, Checkpointer
from fewlabel.engine.trainer import Trainer
from fewlabel.papers.datasets import Benchmark, Split
from fewlabel.papers.results import Row


@dataclass(frozen=True, kw_only=True)
class ExperimentContext:
    data: Benchmark
    options: ExperimentOptions
    trainer: Trainer
    checkpointer: Checkpointer
    deadline: float | None

    @property
    def shortened(self) -> bool:
        return bool(self.options.minutes or self.options.steps)

    def allot_budget(self, points_left: int, seconds_to_score: Callable[[], float]) -> Budget:
        """A point's even share of the time left, less what scoring it will take."""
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
        """How long `apply` would take on so many images."""
        sample, times = self.data.train[:64], []
        for _ in range(2):
            started = time.monotonic()
            apply(sample)
            times.append(time.monotonic() - started)
        return min(times) * images / len(sample)

    def run_once(
        self, name: str, compute: Callable[[Trainer], Mapping[str, Any]], repeat: int = 0
    ) -> Arrays:
        """What `compute` measures, and the `seconds` that it took. A resumed run has it already."""

        def compute_timed() -> Mapping[str, Any]:
            self.trainer.reporter.say(f"{name}, seed {trainer.seed}")
            started = time.monotonic()
            return {**compute(trainer), "seconds": time.monotonic() - started}

        trainer = replace(self.trainer, seed=self.trainer.seed + repeat)
        return self.checkpointer.compute_once(f"{name}/{repeat}", compute_timed)


def summarise_values(name: str, values: Any) -> Row:
    """The spread is the standard deviation between the values; one value has none."""
    spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {name: float(np.mean(values)), "spread": spread}
