"""Learning-rate schedules: from the step and the share of the budget spent, to a factor.

A factor of 0 ends the training. A schedule with a memory is a module, so that checkpoints hold it.
"""

from bisect import bisect
from collections.abc import Callable, Sequence
from itertools import accumulate

import torch
from torch import nn

Schedule = Callable[[int, float], float]


def trapezoid(step: int, done: float) -> float:
    """Up in the first 5% of the budget, and down to nothing in the last 70%."""
    return min(0.02 + done / 0.05, 1.0, (1 - done) / 0.7)


def stepped(lengths: Sequence[float]) -> Schedule:
    """Stages of these relative lengths, each at a tenth of the rate before."""
    ends = [end / sum(lengths) for end in accumulate(lengths)]
    return lambda step, done: 0.1 ** bisect(ends, done + 1e-12)


class Plateau(nn.Module):
    """Divides the rate by 3 when `error` stalls, and stops when that no longer helps.

    So that a budget too short for any stall still ends at a low rate, the first three divisions
    come at 70%, 85% and 95% of it at the latest.
    """

    _PATIENCE = 3  # measurements
    _SIGNIFICANT = 0.002
    _LATEST = (0.7, 0.85, 0.95)

    def __init__(self, error: Callable[[], float], every: int) -> None:
        super().__init__()
        self._error, self._every = error, every
        self.best = nn.Buffer(torch.tensor(torch.inf))
        self.best_at_division = nn.Buffer(torch.tensor(torch.inf))
        self.stalls = nn.Buffer(torch.tensor(0))
        self.divisions = nn.Buffer(torch.tensor(0))

    def forward(self, step: int, done: float) -> float:
        if step and step % self._every == 0:
            error = self._error()
            if error < self.best - self._SIGNIFICANT:
                self.best.fill_(error)
                self.stalls.zero_()
            elif self.stalls.add_(1) >= self._PATIENCE:
                if self.best == self.best_at_division:
                    return 0.0
                self.best_at_division.copy_(self.best)
                self.divisions.add_(1)
                self.stalls.zero_()
        return 3.0 ** -max(int(self.divisions), bisect(self._LATEST, done))


class Recorded(nn.Module):
    """Follows `schedule`, and notes the `width` values of `measure` at `points` even moments."""

    def __init__(
        self, schedule: Schedule, measure: Callable[[], Sequence[float]], points: int, width: int
    ) -> None:
        super().__init__()
        self._schedule, self._measure = schedule, measure
        self.rows = nn.Buffer(torch.full((points, 1 + width), torch.nan))  # the step comes first

    def forward(self, step: int, done: float) -> float:
        point = int(done * (len(self.rows) + 1)) - 1
        if point >= 0 and self.rows[point, 0].isnan():
            self.rows[point] = torch.tensor([step, *self._measure()])
        return self._schedule(step, done)
