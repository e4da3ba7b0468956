import time

import numpy as np
import pytest
import torch
from torch import nn

from fewlabel import FewlabelError
from fewlabel.engine.budget import Budget
from fewlabel.engine.hardware import Hardware
from fewlabel.engine.optimisers import orthogonalise
from fewlabel.engine.trainer import Trainer

TRAINER = Trainer(hardware=Hardware(torch.device("cpu")))


class Slope(nn.Module):
    """Its weight falls by the learning rate times `slope` at each step."""

    def __init__(self, slope=1.0):
        super().__init__()
        self.weight, self.slope, self.draws = nn.Parameter(torch.zeros(())), slope, []

    def forward(self, rng):
        self.draws.append((rng.random(), torch.rand(()).item()))
        return self.weight * self.slope


def train(objective, budget, schedule=lambda step, done: 1.0):
    optimiser = torch.optim.SGD(objective.parameters(), lr=2.0)
    return TRAINER.train("Stage", objective, [optimiser], schedule, budget)


def test_the_schedule_scales_the_rate_over_the_steps():
    objective = Slope()
    assert train(objective, Budget(steps=4), lambda step, done: 1 - done) == 4
    assert objective.weight.item() == -2 * (1 + 0.75 + 0.5 + 0.25)


def test_a_schedule_can_stop_the_training():
    assert train(Slope(), Budget(steps=100), lambda step, done: float(step < 3)) == 3


def test_training_stops_at_the_deadline(monkeypatch):
    objective = Slope()
    monkeypatch.setattr(time, "monotonic", lambda: float(len(objective.draws)))
    assert train(objective, Budget(deadline=20.0).take_share(0.25)) == 5
    assert train(objective, Budget(deadline=20.0).subtract_steps(5)) == 15
    assert train(objective, Budget(deadline=10.0)) == 0


def test_draws_repeat_by_seed_differ_by_step_and_spare_the_callers_generator():
    first, second = Slope(), Slope()
    state = torch.get_rng_state()
    train(first, Budget(steps=5))
    train(second, Budget(steps=5))
    assert first.draws == second.draws
    assert len(np.unique(first.draws)) == 10
    assert torch.equal(torch.get_rng_state(), state)


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(FewlabelError, match="diverged"):
        train(Slope(float("nan")), Budget(steps=3))


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, values, right = torch.linalg.svd(matrix / matrix.norm(), full_matrices=False)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    torch.testing.assert_close(orthogonalise(matrix), left * values @ right, atol=1e-3, rtol=0)
    assert ((values - 1).abs() < 0.35).all()


def test_a_missing_device_is_named():
    with pytest.raises(FewlabelError, match=r"no device 'cuda:99' here\. Use .*cpu"):
        Hardware.choose("cuda:99")
