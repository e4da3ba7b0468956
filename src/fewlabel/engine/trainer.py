"""The training loop."""

import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fewlabel.engine.budget import Budget
from fewlabel.engine.checkpoint import Checkpointer, Position
from fewlabel.engine.distributed import SINGLE_PROCESS, ProcessGroup
from fewlabel.engine.hardware import Hardware
from fewlabel.engine.schedules import Schedule
from fewlabel.errors import FewlabelError, format_count
from fewlabel.progress import QUIET, Reporter

# The time between checkpoints is this multiple of the time to save one, within these bounds.
_TRAINING_TO_SAVING, _LEAST_SECONDS, _MOST_SECONDS = 200, 1.0, 20.0
_CURVE_POINTS = 50


class _LossCurve(nn.Module):
    """Accumulates the loss in equal intervals of a stage's progress."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.steps = nn.Buffer(torch.zeros(_CURVE_POINTS, dtype=torch.int64))
        self.losses = nn.Buffer(torch.zeros(_CURVE_POINTS, device=device))

    def add(self, progress: float, loss: Tensor) -> None:
        self.steps[int(progress * _CURVE_POINTS)] += 1
        self.losses[int(progress * _CURVE_POINTS)] += loss

    def list_points(self) -> list[tuple[int, float]]:
        """List the last step and the mean loss of each interval that had a step."""
        steps, means = self.steps.cumsum(0), self.losses.cpu() / self.steps
        return list(zip(*(each[self.steps > 0].tolist() for each in (steps, means)), strict=True))


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """Trains objectives: modules that take a NumPy generator, draw a batch, and return its loss.

    All randomness follows from the seed, the stage's name, the step and the rank. So the weights
    and optimiser state, which `checkpointer` saves, are enough to resume exactly. `curves` collects
    each stage's steps and mean losses.
    """

    hardware: Hardware
    seed: int = 0
    reporter: Reporter = QUIET
    checkpointer: Checkpointer | None = None
    process_group: ProcessGroup = SINGLE_PROCESS
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)

    @contextmanager
    def fork_rng(self, stage: str, *numbers: int) -> Iterator[np.random.Generator]:
        """Yield a NumPy generator for this stage, and seed PyTorch's until the context ends."""
        rng = np.random.default_rng([self.seed, zlib.crc32(stage.encode()), *numbers])
        device = self.hardware.device
        gpus = [] if device.type == "cpu" else [device]
        with torch.random.fork_rng(gpus, device_type=device.type):
            seed = int(rng.integers(2**63))
            (torch.manual_seed if gpus else torch.default_generator.manual_seed)(seed)
            yield rng

    def compute_once(self, name: str, compute: Callable[[], Tensor]) -> Tensor:
        """Call `compute`, or on resuming, load its result from the checkpoint."""
        if not self.checkpointer:
            return compute()
        return torch.tensor(
            self.checkpointer.compute_once(name, lambda: {name: compute().numpy()})[name]
        )

    def train(
        self,
        stage: str,
        objective: nn.Module,
        optimisers: Sequence[Optimizer],
        schedule: Schedule,
        budget: Budget,
    ) -> int:
        """Train until the budget or the schedule ends, and return the number of steps."""
        curve = _LossCurve(self.hardware.device)
        state = nn.ModuleList(p for p in (objective, schedule, curve) if isinstance(p, nn.Module))
        position = self.checkpointer and self.checkpointer.restore(stage, state, optimisers)
        position = position or Position(0, time.monotonic(), budget.deadline)
        budget, next_save = (
            replace(budget, deadline=position.deadline),
            time.monotonic() + _LEAST_SECONDS,
        )
        groups = [group for optimiser in optimisers for group in optimiser.param_groups]
        rates = [group["lr"] for group in groups]
        synchronised = self.process_group.synchronise(objective).train()
        with self.reporter.bar(stage) as show:
            while not position.finished:
                progress = budget.measure_progress(position.step, position.started)
                progress = (
                    progress if budget.deadline is None else self.process_group.broadcast(progress)
                )
                show(progress)
                if factor := progress < 1 and schedule(position.step, progress):
                    for group, rate in zip(groups, rates, strict=True):
                        group["lr"] = rate * factor
                    curve.add(progress, self.step(stage, position.step, synchronised, optimisers))
                position = (
                    replace(position, step=position.step + 1)
                    if factor
                    else replace(position, finished=True)
                )
                if (now := time.monotonic()) > next_save or position.finished:
                    check_finite(stage, [curve.losses, *objective.state_dict().values()])
                    if self.checkpointer:
                        self.checkpointer.save(stage, state, optimisers, position)
                    pause = _TRAINING_TO_SAVING * (time.monotonic() - now)
                    next_save = time.monotonic() + min(max(pause, _LEAST_SECONDS), _MOST_SECONDS)
        objective.eval()
        self.curves[stage] = curve.list_points()
        seconds = time.monotonic() - position.started
        self.reporter.say(f"{stage}: {format_count(position.step, 'step')} in {seconds:.0f} s.")
        return position.step

    def step(
        self, stage: str, step: int, objective: nn.Module, optimisers: Sequence[Optimizer]
    ) -> Tensor:
        """Take one optimiser step and return its loss, without waiting for a GPU."""
        forked = self.fork_rng(stage, step, self.process_group.rank)
        with forked as rng, self.hardware.autocast(), torch.enable_grad():
            loss = objective(rng)
        loss.backward()
        with self.hardware.autocast():  # for Muon's matrix products
            for optimiser in optimisers:
                optimiser.step()
                optimiser.zero_grad()
        return loss.detach()


def check_finite(stage: str, tensors: Iterable[Tensor]) -> None:
    """Raise FewlabelError if training has produced NaN or infinite values."""
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise FewlabelError(
            f"{stage} diverged: its numbers are no longer finite, so nothing was saved. "
            "Try another seed or network, and look for images with extreme values."
        )
