"""The papers' optimiser and learning-rate schedules.

A schedule with state is a module, so that checkpoints include it.
"""

from bisect import bisect
from collections.abc import Callable, Sequence
from itertools import accumulate

import torch
from torch import nn
from torch.optim import SGD, Optimizer

from fewlabel.engine.schedules import Schedule


def build_sgd(module: nn.Module, rate: float, weight_decay: float) -> list[Optimizer]:
    """Build SGD with a momentum of 0.9, which both papers use."""
    return [SGD(module.parameters(), rate, momentum=0.9, weight_decay=weight_decay, fused=True)]


def build_step_schedule(lengths: Sequence[float]) -> Schedule:
    """Build a step decay: stages of these relative lengths, each at a tenth of the rate before."""
    ends = [end / sum(lengths) for end in accumulate(lengths)]
    return lambda step, progress: 0.1 ** bisect(ends, progress + 1e-12)


class PlateauSchedule(nn.Module):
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

    def forward(self, step: int, progress: float) -> float:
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
        return 3.0 ** -max(int(self.divisions), bisect(self._LATEST, progress))


class RecordingSchedule(nn.Module):
    """Wraps `schedule`, and records `width` values from `measure` at `points` even intervals."""

    def __init__(
        self, schedule: Schedule, measure: Callable[[], Sequence[float]], points: int, width: int
    ) -> None:
        super().__init__()
        self._schedule, self._measure = schedule, measure
        self.rows = nn.Buffer(torch.full((points, 1 + width), torch.nan))  # the step comes first

    def forward(self, step: int, progress: float) -> float:
        point = int(progress * (len(self.rows) + 1)) - 1
        if point >= 0 and self.rows[point, 0].isnan():
            self.rows[point] = torch.tensor([step, *self._measure()])
        return self._schedule(step, progress)
