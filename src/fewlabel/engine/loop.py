"""The training loop."""

import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from fewlabel.engine.budget import Budget
from fewlabel.engine.hardware import Hardware
from fewlabel.errors import FewlabelError
from fewlabel.progress import QUIET, Reporter

# From the step and the share of the budget spent to a factor on the learning rates; 0 stops.
Schedule = Callable[[int, float], float]

# Looking at the loss makes the host wait for a GPU, so it is not done at every step.
_STEPS_BETWEEN_CHECKS = 100


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """Trains objectives: modules that take a NumPy generator, draw a batch, and return its loss.

    All randomness follows from the seed, the name of the stage and the number of the step.
    """

    hardware: Hardware
    seed: int = 0
    reporter: Reporter = QUIET

    @contextmanager
    def seeded(self, stage: str, step: int = 0) -> Iterator[np.random.Generator]:
        """Yield a generator, and seed PyTorch's meanwhile. The caller's own are left alone."""
        rng = np.random.default_rng([self.seed, zlib.crc32(stage.encode()), step])
        device = self.hardware.device
        gpus = [] if device.type == "cpu" else [device]
        with torch.random.fork_rng(gpus, device_type=device.type):
            seed = int(rng.integers(2**63))
            (torch.manual_seed if gpus else torch.default_generator.manual_seed)(seed)
            yield rng

    def train(
        self,
        stage: str,
        objective: nn.Module,
        optimisers: Sequence[Optimizer],
        schedule: Schedule,
        budget: Budget,
    ) -> int:
        """Train until the budget or the schedule ends, and return the number of steps."""
        groups = [group for optimiser in optimisers for group in optimiser.param_groups]
        rates = [group["lr"] for group in groups]
        started = time.monotonic()
        objective.train()
        with self.reporter.bar(stage) as show, torch.enable_grad():
            for step in count():
                done = budget.done(step, started)
                show(done)
                if done >= 1 or not (factor := schedule(step, done)):
                    break
                for group, rate in zip(groups, rates, strict=True):
                    group["lr"] = rate * factor
                with self.seeded(stage, step) as rng, self.hardware.autocast():
                    loss = objective(rng)
                loss.backward()
                for optimiser in optimisers:
                    optimiser.step()
                    optimiser.zero_grad()
                if step % _STEPS_BETWEEN_CHECKS == 0:
                    _check_finite(stage, [loss])
        _check_finite(stage, list(objective.state_dict().values()))
        objective.eval()
        self.reporter.say(f"{stage}: {step:,} steps in {time.monotonic() - started:.0f} s.")
        return step


def _check_finite(stage: str, tensors: Sequence[torch.Tensor]) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise FewlabelError(
            f"{stage} diverged: its numbers are no longer finite, so nothing was saved. "
            "Try another seed or network, and look for images with extreme values."
        )
