"""Checkpoints, from which a stopped run can be resumed."""

import hashlib
import json
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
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
from fewlabel.config import JobOptions
from fewlabel.engine.distributed import SINGLE_PROCESS, ProcessGroup
from fewlabel.errors import FewlabelError
from fewlabel.outputs import SCRATCH_PREFIX, is_litter, make_foreign_folder_error, write_atomically
from fewlabel.progress import Reporter

Arrays = dict[str, np.ndarray]

_INDEX, _LOCK = "run.json", "lock"
_CHECKPOINT = re.compile(r"[0-9a-f]{16}\.result|([0-9a-f]{16})?-[0-9a-f]{16}\.state")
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
    """Saves and restores a run's finished results, and the state of the stage under way.

    A resumed run starts again from the top, and skips what has been saved. Only rank 0 uses the
    folder, and broadcasts what it reads, so machines need not share a disk.
    """

    def __init__(
        self, folder: Path, options: JobOptions, started: float, process_group: ProcessGroup
    ) -> None:
        self._folder, self._scope, self.process_group = folder, "", process_group
        self._identity: dict[str, Any] = {}
        self._earlier: dict[str, Any] = {"identity": {}, "seconds": 0}
        self.is_resumed = process_group.is_rank_zero and (folder / _INDEX).exists()
        if self.is_resumed:
            self._earlier = _read_index(folder)
        self._origin = started
        settings = asdict(replace(options, resume=False, overwrite=False))
        self._require(json.loads(json.dumps(settings | {"version": __version__}, default=str)))

    @property
    def run(self) -> str:
        """A digest of the options, and of the data that `begin` was given."""
        return _hash_text(json.dumps(self._identity))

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
        first = self.process_group.broadcast(self._identity)
        if others := [n for n in first if first[n] != self._identity[n] and n not in _LOCAL]:
            raise FewlabelError(
                f"Process {self.process_group.rank} has other "
                f"{' and '.join(others).replace('_', ' ')} "
                "than the first. Give every machine the same data, command and fewlabel."
            )
        self._origin += extra_seconds
        if self._earlier["seconds"]:
            self._origin = time.monotonic() - self._earlier["seconds"]
        return self._origin

    def compute_once(self, name: str, compute: Callable[[], Mapping[str, Any]]) -> Arrays:
        """Return the arrays that `compute` gives, calling it only once in the whole run.

        Inside another `compute`, the name need only be unique there.
        """
        outer = self._scope
        path = self._folder / f"{_hash_text(outer + name)}.result"
        if not self.process_group.broadcast(path.exists()):
            self._scope = path.stem
            arrays = {key: np.array(value, order="C") for key, value in compute().items()}
            self._scope = outer
            if self.process_group.is_rank_zero:
                self._write(path, safetensors.numpy.save(arrays))
                for state in self._folder.glob(f"{path.stem}-*.state"):
                    state.unlink()
        with _explain_damage(self._folder):
            return safetensors.numpy.load(self._read_shared(path))

    def save(
        self, stage: str, modules: nn.Module, optimisers: Sequence[Optimizer], at: Position
    ) -> None:
        """Save the weights, the optimisers' state and the position of a stage."""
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
        self._write(self._locate_state(stage), safetensors.torch.save(tensors))

    def restore(
        self, stage: str, modules: nn.Module, optimisers: Sequence[Optimizer]
    ) -> Position | None:
        """Load what `save` wrote, if it did."""
        path = self._locate_state(stage)
        if not self.process_group.broadcast(path.exists()):
            return None
        with _explain_damage(self._folder):
            tensors = safetensors.torch.load(self._read_shared(path))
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

    def _read_shared(self, path: Path) -> bytes:
        return self.process_group.broadcast_bytes(
            path.read_bytes() if self.process_group.is_rank_zero else b""
        )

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

    def _locate_state(self, stage: str) -> Path:
        return self._folder / f"{self._scope}-{_hash_text(stage)}.state"

    def mark_unfinished(self) -> None:
        """Record what run this is and how long it has taken, so that --resume goes on with it."""
        index = {"identity": self._identity, "seconds": time.monotonic() - self._origin}
        with write_atomically(self._folder / _INDEX) as draft:
            draft.write_text(json.dumps(index))

    def _write(self, path: Path, content: bytes) -> None:
        self.mark_unfinished()  # first, so that no checkpoint is there without its index
        with write_atomically(path) as draft:
            draft.write_bytes(content)


@contextmanager
def open_checkpointer(
    out: Path,
    options: JobOptions,
    started: float,
    reporter: Reporter,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> Iterator[Checkpointer]:
    """Open the checkpoints of the run that writes `out`. They lie beside it until it ends."""
    folder = out.resolve().with_name(f"{out.resolve().name}.fewlabel-unfinished")
    if not process_group.is_rank_zero:
        yield Checkpointer(folder, options, started, process_group)
        return
    _check_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout as error:
        raise FewlabelError(f"Another run is writing {out}. Choose another name.") from error
    try:
        with lock:
            unfinished = (folder / _INDEX).exists()
            if unfinished and not (options.resume or options.overwrite):
                raise FewlabelError(
                    f"An unfinished run for {out} is kept in {folder}. "
                    "Go on with --resume, or start again with --overwrite."
                )
            if not (unfinished and options.resume):
                _remove_checkpoints(folder)  # a kill during an earlier removal can leave some
            if options.resume and not unfinished and not out.exists():
                reporter.warn(f"No unfinished run is kept for {out}, so this one starts afresh.")
            yield Checkpointer(folder, options, started, process_group)
            _remove_checkpoints(folder)
    finally:
        if (folder / _INDEX).exists():
            reporter.say(f"The work so far is kept in {folder}, for --resume.")
        else:
            # Only now, since Windows cannot remove an open file. The user's own files stay.
            with suppress(OSError):
                (folder / _LOCK).unlink(missing_ok=True)
                folder.rmdir()


def _check_folder(folder: Path) -> None:
    """Refuse a folder in which a file of the user's has a name that a run needs."""
    if folder.exists() and not folder.is_dir():
        raise FewlabelError(f"{folder} is needed for checkpoints. Move it, or choose another name.")
    if (folder / _LOCK).exists() and (folder / _LOCK).stat().st_size:
        raise make_foreign_folder_error(folder, [_LOCK])
    if (folder / _INDEX).exists():
        _read_index(folder)


def _read_index(folder: Path) -> dict[str, Any]:
    with _explain_damage(folder):
        index = json.loads((folder / _INDEX).read_bytes())
        return {"identity": dict(index["identity"]), "seconds": float(index["seconds"])}


def _remove_checkpoints(folder: Path) -> None:
    (folder / _INDEX).unlink(missing_ok=True)
    for entry in [*folder.iterdir()]:
        if entry.name.startswith(SCRATCH_PREFIX):
            shutil.rmtree(entry, ignore_errors=True)
        elif _CHECKPOINT.fullmatch(entry.name) or is_litter(entry):
            entry.unlink(missing_ok=True)


@contextmanager
def _explain_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise FewlabelError(
            f"{folder} is damaged, or is not a run of fewlabel's. "
            "Move or delete it, and start again."
        ) from error


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
