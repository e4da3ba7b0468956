"""Learning-rate schedules, which map the step and the progress (0 to 1) to a factor.

A factor of 0 ends the training. A schedule with state is a module, so that checkpoints include it.
"""

from collections.abc import Callable

Schedule = Callable[[int, float], float]


def compute_trapezoid_factor(step: int, progress: float) -> float:
    """Warm up over the first 5% of the budget, hold, and decay to 0 over the last 70%."""
    return min(0.02 + progress / 0.05, 1.0, (1 - progress) / 0.7)
