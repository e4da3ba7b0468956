"""What a run keeps on disk, so that it can go on after it was stopped."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
from torch import nn
from torch.optim import Optimizer

from fewlabel.errors import FewlabelError
from fewlabel.outputs import staged

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Position:
    """How far a stage has come. Times are on the clock of `time.monotonic`."""

    step: int
    started: float
    deadline: float | None
    finished: bool = False


class Journal:
    """The finished results of a run, and the training state of the one under way.

    A resumed run starts again from the top, and skips what the journal holds. Its clock goes on
    from the last entry: `origin` is when it would have started, had it never stopped.
    """

    def __init__(self, folder: Path, identity: Mapping[str, Any], started: float) -> None:
        self._folder, self._identity, self._scope = (
            folder,
            json.loads(json.dumps(identity, default=str)),
            "",
        )
        self._index = folder / "run.json"
        self.origin = started
        if self._index.exists():
            earlier = json.loads(self._index.read_bytes())
            if changed := [k for k, v in self._identity.items() if earlier["identity"].get(k) != v]:
                raise FewlabelError(
                    f"Cannot resume, since the run began with other {' and '.join(changed)}. "
                    "Give the same as then, or start again with --overwrite."
                )
            self.origin -= earlier["seconds"]
        self._write_index()

    def remember(self, name: str, compute: Callable[[], Mapping[str, Any]]) -> Arrays:
        """The numbers or arrays that `compute` returns, computed only once in the whole run."""
        path = self._path(name, "result")
        if not path.exists():
            self._scope = name
            arrays = {key: np.array(value, order="C") for key, value in compute().items()}
            self._write(path, safetensors.numpy.save(arrays))
            for state in self._folder.glob("*.state"):
                state.unlink()
        return safetensors.numpy.load_file(path)

    def save(
        self, stage: str, modules: nn.Module, optimisers: Sequence[Optimizer], at: Position
    ) -> None:
        tensors = dict(modules.state_dict())
        for place, optimiser in enumerate(optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{place}/{index}/{key}": value for key, value in state.items()}
        tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        deadline = None if at.deadline is None else at.deadline - self.origin
        position = json.dumps([at.step, at.started - self.origin, deadline, at.finished])
        content = safetensors.torch.save(tensors, {"position": position})
        self._write(self._path(stage, "state"), content)

    def restore(
        self, stage: str, modules: nn.Module, optimisers: Sequence[Optimizer]
    ) -> Position | None:
        """Load what `save` wrote, if it did."""
        path = self._path(stage, "state")
        if not path.exists():
            return None
        with safetensors.safe_open(path, "pt") as file:
            step, started, deadline, finished = json.loads(file.metadata()["position"])
        tensors = safetensors.torch.load(path.read_bytes())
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
        deadline = None if deadline is None else self.origin + deadline
        return Position(step, self.origin + started, deadline, finished)

    def discard(self) -> None:
        shutil.rmtree(self._folder)

    def _path(self, name: str, kind: str) -> Path:
        scoped = f"{self._scope}/{name}" if kind == "state" else name
        return self._folder / f"{hashlib.sha256(scoped.encode()).hexdigest()[:16]}.{kind}"

    def _write(self, path: Path, content: bytes) -> None:
        with staged(path) as draft:
            draft.write_bytes(content)
        self._write_index()

    def _write_index(self) -> None:
        index = {"identity": self._identity, "seconds": time.monotonic() - self.origin}
        with staged(self._index) as draft:
            draft.write_text(json.dumps(index))


def fingerprint(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
