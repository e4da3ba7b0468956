"""The processes that `torchrun` starts for one run. A process alone is a team of one."""

import json
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, distributed, nn

from fewlabel.errors import FewlabelError

_MIN_LOCAL_BATCH, _MAX_BATCH_PARTS = 16, 4  # batch normalisation is local, and needs enough images
_BROKEN_LINK = re.compile(r"gloo|nccl|by peer", re.IGNORECASE)


@dataclass(frozen=True)
class ProcessGroup:
    """The first process leads: it keeps the time, makes the choices and writes the files.

    Every process must call the methods that exchange values, and in the same order.
    """

    rank: int = 0
    size: int = 1
    local_rank: int = 0

    @classmethod
    def from_environment(cls) -> Self:
        if not (distributed.is_available() and distributed.is_torchelastic_launched()):
            return cls()
        return cls(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    @contextmanager
    def connect(self, device: torch.device) -> Iterator[None]:
        if self.size == 1:
            yield
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # What the host decides goes by gloo even so, and never makes it wait for the GPU.
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        try:
            distributed.init_process_group(backend)
            yield
        except RuntimeError as error:
            if not (isinstance(error, distributed.DistError) or _BROKEN_LINK.search(str(error))):
                raise
            raise FewlabelError(
                "Another process of this run has stopped, or cannot be reached. "
                "Mend the cause, and start them all again with --resume. "
                f"PyTorch says: {' '.join(str(error).split())[:500]}"
            ) from error
        finally:
            if distributed.is_initialized():
                distributed.destroy_process_group()

    def broadcast_bytes(self, content: bytes) -> bytes:
        if self.size == 1:
            return content
        length = torch.tensor(len(content))
        distributed.broadcast(length, 0)
        received = np.empty(int(length), np.uint8)
        if self.is_rank_zero:
            received[:] = np.frombuffer(content, np.uint8)
        distributed.broadcast(torch.from_numpy(received), 0)
        return received.tobytes()

    def broadcast[Plain](self, value: Plain) -> Plain:
        """The leader's `value`, which JSON can hold. Clocks differ, and so does rounding."""
        if self.size == 1:
            return value
        return json.loads(self.broadcast_bytes(json.dumps(value).encode()))

    def all_agree(self, vote: bool) -> bool:
        return bool(self.map_rows(lambda _: torch.tensor([[vote]]), np.arange(self.size), 1).all())

    def split_batch(self, batch: int) -> int:
        """This process's part of a batch. Where parts would be too small, the batch grows."""
        return max(
            math.ceil(batch / min(self.size, _MAX_BATCH_PARTS)), min(batch, _MIN_LOCAL_BATCH)
        )

    def shard_rows(self, count: int) -> np.ndarray:
        """This process's part of `count` rows. Parts are equal, so a few rows may come twice."""
        return np.arange(self.rank, self.size * math.ceil(count / self.size), self.size) % count

    def map_rows(
        self, compute: Callable[[np.ndarray], Tensor], rows: np.ndarray, width: int
    ) -> Tensor:
        """`compute(rows)`, of (rows, `width`) on the CPU. Each row is computed by one process."""
        if self.size == 1:
            return compute(rows)
        combined = torch.zeros(len(rows), width)
        if self.rank < len(rows):
            combined[self.rank :: self.size] = compute(rows[self.rank :: self.size])
        distributed.all_reduce(combined)
        return combined

    def all_gather(self, local: Tensor) -> Tensor:
        """Every process's rows, for a loss that each computes on them all."""
        if self.size == 1:
            return local
        local = local.float()
        parts = [torch.empty_like(local) for _ in range(self.size)]
        distributed.all_gather(parts, local.detach())
        # Each process finds only its own rows' part of the gradient, and the parts are averaged.
        parts[self.rank] = local + (self.size - 1) * (local - local.detach())
        return torch.cat(parts)

    def synchronise(self, objective: nn.Module) -> nn.Module:
        """`objective` with the leader's weights, and with gradients averaged over the team."""
        return objective if self.size == 1 else nn.parallel.DistributedDataParallel(objective)


SINGLE_PROCESS = ProcessGroup()
