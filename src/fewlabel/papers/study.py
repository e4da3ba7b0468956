"""What an experiment works with: its data, its time, and the journal of its points."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fewlabel.data.benchmarks import Benchmark, Split
from fewlabel.engine.budget import Budget
from fewlabel.engine.journal import Arrays, Journal
from fewlabel.engine.loop import Trainer
from fewlabel.errors import FewlabelError
from fewlabel.options import ExperimentOptions
from fewlabel.report.results import Row


@dataclass(frozen=True, kw_only=True)
class Study:
    data: Benchmark
    options: ExperimentOptions
    trainer: Trainer
    journal: Journal
    deadline: float | None

    @property
    def test(self) -> Split:
        if self.data.test is None:
            raise FewlabelError(
                "This experiment needs test images: give DATA a train/ and a test/."
            )
        return self.data.test

    @property
    def shortened(self) -> bool:
        return bool(self.options.minutes or self.options.steps)

    def budget(self, points_left: int, reserve: float = 0.0) -> Budget:
        """A point's even share of the time left, less `reserve` seconds for scoring it."""
        if self.deadline is None:
            return Budget(steps=self.options.steps)
        now = time.monotonic()
        share = (self.deadline - now) / points_left
        # Even where scoring takes all the time, there is some training.
        return Budget(deadline=now + max(share - reserve, share / 4))

    def point(
        self, name: str, compute: Callable[[Trainer], Mapping[str, Any]], repeat: int = 0
    ) -> Arrays:
        """What `compute` measures, and the `seconds` that it took. A resumed run has it already."""

        def timed() -> Mapping[str, Any]:
            self.trainer.reporter.say(f"{name}, seed {trainer.seed}")
            started = time.monotonic()
            return {**compute(trainer), "seconds": time.monotonic() - started}

        trainer = replace(self.trainer, seed=self.trainer.seed + repeat)
        return self.journal.remember(f"{name}/{repeat}", timed)


def mean_and_spread(name: str, values: Any) -> Row:
    """The spread is the standard deviation between the values; one value has none."""
    spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {name: float(np.mean(values)), "spread": spread}
