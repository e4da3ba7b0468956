"""A limit on training, in steps or in time."""

import time
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Budget:
    """A number of `steps`, a `deadline` in `time.monotonic` seconds, or whichever ends first."""

    steps: int | None = None
    deadline: float | None = None

    def take_share(self, share: float) -> "Budget":
        """Return a budget with this share of the steps, and of the time that is left."""
        now = time.monotonic()
        return Budget(
            steps=None if self.steps is None else round(share * self.steps),
            deadline=None if self.deadline is None else now + share * (self.deadline - now),
        )

    def subtract_steps(self, steps: int) -> "Budget":
        """Return the budget that is left after `steps`."""
        return Budget(steps=self.steps and max(self.steps - steps, 0), deadline=self.deadline)

    def measure_progress(self, steps: int, started: float) -> float:
        """Return the share spent, from 0 to 1, after `steps` that began at the time `started`."""
        shares = [0.0]
        if self.steps is not None:
            shares.append(steps / self.steps if self.steps else 1.0)
        if self.deadline is not None:
            now = time.monotonic()
            shares.append((now - started) / (self.deadline - started) if now < self.deadline else 1)
        return min(max(shares), 1.0)
