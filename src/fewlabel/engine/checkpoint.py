"""What a run keeps on disk, so that it can go on after it was stopped."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from filelock import FileLock, Timeout
from torch import nn
from torch.optim import Optimizer

from fewlabel import __version__
from fewlabel.config import RunOptions
from fewlabel.engine.distributed import SINGLE_PROCESS, ProcessGroup
from fewlabel.errors import FewlabelError
from fewlabel.outputs import write_atomically
from fewlabel.progress import Reporter

Arrays = dict[str, np.ndarray]

_INDEX, _LOCK = "run.json", "lock"
_POSITION = "position"
_LOCAL = ("init", "device")  # may differ from machine to machine


@dataclass(frozen=True)
class Position:
    """How far a stage has come. Times are on the clock of `time.monotonic`."""

    step: int
    started: float
    deadline: float | None
    finished: bool = False


class Checkpointer:
    """The finished results of a run, and the training state of the one under way.

    A resumed run starts again from the top, and skips what the journal holds. Only the team's
    leader uses the folder, and passes on what it reads, so machines need share no disk.
    """

    def __init__(
        self, folder: Path, options: RunOptions, started: float, process_group: ProcessGroup
    ) -> None:
        self._folder, self._scope, self.process_group = folder, "", process_group
        self._identity: dict[str, Any] = {}
        self._earlier: dict[str, Any] = {"identity": {}, "seconds": 0}
        if process_group.is_rank_zero and (folder / _INDEX).exists():
            with self._reading():
                self._earlier = json.loads((folder / _INDEX).read_bytes())
        self._origin = started
        settings = asdict(replace(options, resume=False, overwrite=False))
        self._require(json.loads(json.dumps(settings | {"version": __version__}, default=str)))

    @property
    def run(self) -> str:
        """A digest of the options, and of the data that `begin` was given."""
        return _digest(json.dumps(self._identity))

    def begin(self, extra_seconds: float = 0.0, **data: Sequence[np.ndarray]) -> float:
        """Check that the data is what the run began with, and return when the run started.

        For a resumed run, that is when it would have started, had it never stopped.
        A new run does not count `extra_seconds` as spent.
        """
        for name, arrays in data.items():
            digest = hashlib.sha256()
            for array in arrays:
                digest.update(np.ascontiguousarray(array).view(np.uint8).data)
            self._require({name: digest.hexdigest()}, readable=False)
        leaders = self.process_group.broadcast(self._identity)
        if others := [n for n in leaders if leaders[n] != self._identity[n] and n not in _LOCAL]:
            raise FewlabelError(
                f"Process {self.process_group.rank} has other {' and '.join(others).replace('_', ' ')} "
                "than the first. Give every machine the same data, command and fewlabel."
            )
        self._origin += extra_seconds
        if self._earlier["seconds"]:
            self._origin = time.monotonic() - self._earlier["seconds"]
        return self._origin

    def compute_once(self, name: str, compute: Callable[[], Mapping[str, Any]]) -> Arrays:
        """The numbers or arrays that `compute` returns, computed only once in the whole run."""
        path = self._folder / f"{_digest(name)}.result"
        if not self.process_group.broadcast(path.exists()):
            self._scope = path.stem
            arrays = {key: np.array(value, order="C") for key, value in compute().items()}
            self._scope = ""
            if self.process_group.is_rank_zero:
                self._write(path, safetensors.numpy.save(arrays))
                for state in self._folder.glob(f"{path.stem}-*.state"):
                    state.unlink()
        with self._reading():
            return safetensors.numpy.load(self._content(path))

    def save(
        self, stage: str, modules: nn.Module, optimisers: Sequence[Optimizer], at: Position
    ) -> None:
        if not self.process_group.is_rank_zero:
            return
        tensors = dict(modules.state_dict())
        for place, optimiser in enumerate(optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{place}/{index}/{key}": value for key, value in state.items()}
        tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        deadline = None if at.deadline is None else at.deadline - self._origin
        position = json.dumps([at.step, at.started - self._origin, deadline, at.finished])
        tensors[_POSITION] = torch.tensor([*position.encode()], dtype=torch.uint8)
        self._write(self._state_of(stage), safetensors.torch.save(tensors))

    def restore(
        self, stage: str, modules: nn.Module, optimisers: Sequence[Optimizer]
    ) -> Position | None:
        """Load what `save` wrote, if it did."""
        path = self._state_of(stage)
        if not self.process_group.broadcast(path.exists()):
            return None
        with self._reading():
            tensors = safetensors.torch.load(self._content(path))
            step, started, deadline, finished = json.loads(bytes(tensors.pop(_POSITION).tolist()))
        modules.load_state_dict({name: t for name, t in tensors.items() if "/" not in name})
        for name in filter(lambda name: "/" in name, tensors):
            place, index, key = name.split("/")
            optimiser = optimisers[int(place)]
            weight = [w for group in optimiser.param_groups for w in group["params"]][int(index)]
            # Fused optimisers need the state laid out in memory as the weight is.
            state = tensors[name].to(weight.device)
            optimiser.state[weight][key] = (
                weight.detach().clone().copy_(state) if state.ndim else state
            )
        deadline = None if deadline is None else self._origin + deadline
        return Position(step, self._origin + started, deadline, finished)

    def _content(self, path: Path) -> bytes:
        return self.process_group.broadcast_bytes(
            path.read_bytes() if self.process_group.is_rank_zero else b""
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, safetensors.SafetensorError) as error:
            raise FewlabelError(
                f"Cannot resume, since {self._folder} is damaged. Delete it, and start again."
            ) from error

    def _require(self, facts: dict[str, Any], *, readable: bool = True) -> None:
        earlier = self._earlier["identity"]
        changed = [
            name.replace("_", " ") + (f" ({earlier[name]})" if readable else "")
            for name, value in facts.items()
            if earlier.get(name, value) != value
        ]
        if changed:
            raise FewlabelError(
                f"Cannot resume, since the run began with other {' and '.join(changed)}. "
                "Give the same as then, or start again with --overwrite and no --resume."
            )
        self._identity |= facts

    def _state_of(self, stage: str) -> Path:
        return self._folder / f"{self._scope}-{_digest(stage)}.state"

    def _write(self, path: Path, content: bytes) -> None:
        index = {"identity": self._identity, "seconds": time.monotonic() - self._origin}
        # The index comes first, so that no entry is ever there without what it belongs to.
        for file, data in ((self._folder / _INDEX, json.dumps(index).encode()), (path, content)):
            with write_atomically(file) as draft:
                draft.write_bytes(data)


@contextmanager
def open_checkpointer(
    out: Path,
    options: RunOptions,
    started: float,
    reporter: Reporter,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> Iterator[Checkpointer]:
    """The journal of the run that writes `out`. It lies beside it, until the run has finished."""
    folder = out.resolve().with_name(f"{out.resolve().name}.fewlabel-unfinished")
    if not process_group.is_rank_zero:
        yield Checkpointer(folder, options, started, process_group)
        return
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout as error:
        raise FewlabelError(f"Another run is writing {out}. Choose another name.") from error
    finished = False
    try:
        with lock:
            unfinished = (folder / _INDEX).exists()
            if unfinished and not (options.resume or options.overwrite):
                raise FewlabelError(
                    f"An unfinished run for {out} is kept in {folder}. "
                    "Go on with --resume, or start again with --overwrite."
                )
            if not (unfinished and options.resume):
                # Also without an index: a kill during the removal of a journal can leave entries.
                for entry in (folder / _INDEX, *folder.glob("*.state"), *folder.glob("*.result")):
                    entry.unlink(missing_ok=True)
            if options.resume and not unfinished and not out.exists():
                reporter.warn(f"No unfinished run is kept for {out}, so this one starts afresh.")
            yield Checkpointer(folder, options, started, process_group)
            finished = True
    finally:
        if finished or not (folder / _INDEX).exists():
            shutil.rmtree(folder, ignore_errors=True)
        else:
            reporter.say(f"The work so far is kept in {folder}, for --resume.")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
