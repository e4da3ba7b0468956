"""How long to train: a number of steps, or until a moment."""

import time
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Budget:
    """`steps`, or until `deadline` on the clock of `time.monotonic`; of both, the first reached."""

    steps: int | None = None
    deadline: float | None = None

    def take_share(self, share: float) -> "Budget":
        """That share of the steps, and of the time from now."""
        now = time.monotonic()
        return Budget(
            steps=None if self.steps is None else round(share * self.steps),
            deadline=None if self.deadline is None else now + share * (self.deadline - now),
        )

    def subtract_steps(self, steps: int) -> "Budget":
        """What is left once `steps` are taken."""
        return Budget(steps=self.steps and max(self.steps - steps, 0), deadline=self.deadline)

    def measure_progress(self, steps: int, started: float) -> float:
        """The share that is spent, from 0 to 1, by `steps` that began at `started`."""
        shares = [0.0]
        if self.steps is not None:
            shares.append(steps / self.steps if self.steps else 1.0)
        if self.deadline is not None:
            now = time.monotonic()
            shares.append((now - started) / (self.deadline - started) if now < self.deadline else 1)
        return min(max(shares), 1.0)
