"""Learning-rate schedules: from the step and the share of the budget spent, to a factor.

A factor of 0 ends the training. A schedule with a memory is a module, so that checkpoints hold it.
"""

from collections.abc import Callable

Schedule = Callable[[int, float], float]


def compute_trapezoid_factor(step: int, progress: float) -> float:
    """Up in the first 5% of the budget, and down to nothing in the last 70%."""
    return min(0.02 + progress / 0.05, 1.0, (1 - progress) / 0.7)
