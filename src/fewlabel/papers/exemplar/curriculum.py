"""A schedule that adds surrogate classes while the network learns them."""

import torch
from torch import nn

from fewlabel.engine.schedules import compute_trapezoid_factor
from fewlabel.objectives.surrogate import SurrogateObjective

_FIRST_CLASSES = 256
_ALL_CLASSES_AT = 0.7  # of the progress
_LEARNED = 0.3  # a training error, which the falling rate then lowers further
_WARM_UP = 0.1  # of the progress; it goes by whatever the error
_LEAST_STEPS = 600


class Curriculum(nn.Module):
    """The trapezoid schedule, with the number of active classes growing along it if `grow`.

    With `most_steps`, it sets its own pace in place of the budget's. It moves quickly while the
    active classes are learned, and else so slowly that it would end after `most_steps` more.
    """

    def __init__(
        self, objective: SurrogateObjective, *, grow: bool, most_steps: int | None = None
    ) -> None:
        super().__init__()
        # Not the objective itself, which a checkpoint would then hold twice.
        self._is_learned = lambda: objective.training_error < _LEARNED
        self._activate = objective.activate_seeds
        self._first = _FIRST_CLASSES if grow else objective.seed_count
        self._seeds, self._most_steps = objective.seed_count, most_steps
        self.progress = nn.Buffer(torch.zeros((), dtype=torch.float64))

    def forward(self, step: int, progress: float) -> float:
        if self._most_steps is not None:
            progress = float(self.progress)
            quickly = progress < _WARM_UP or self._is_learned()
            self.progress.add_(1 / (_LEAST_STEPS + (0 if quickly else self._most_steps)))
        self._activate(self._first + int(self._seeds * progress / _ALL_CLASSES_AT))
        return max(compute_trapezoid_factor(step, progress), 0.0)
