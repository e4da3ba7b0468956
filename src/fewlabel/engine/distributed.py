"""Data-parallel work across the processes that `torchrun` starts."""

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
    """The processes of one run. Rank 0 keeps the time, makes the choices and writes the files.

    Every process must call the methods that exchange values, and in the same order.
    """

    rank: int = 0
    size: int = 1
    local_rank: int = 0

    @classmethod
    def from_environment(cls) -> Self:
        """Read the group that `torchrun` set up, or else return a group of one."""
        if not (distributed.is_available() and distributed.is_torchelastic_launched()):
            return cls()
        return cls(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    @contextmanager
    def connect(self, device: torch.device) -> Iterator[None]:
        """Join the other processes for the length of the context."""
        if self.size == 1:
            yield
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # CPU tensors go by gloo, so that a broadcast decision never waits for the GPU.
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

    def broadcast_bytes(self, content: bytes, source: int = 0) -> bytes:
        """Return the `content` of rank `source` in every process."""
        if self.size == 1:
            return content
        length = torch.tensor(len(content))
        distributed.broadcast(length, source)
        received = np.empty(int(length), np.uint8)
        if self.rank == source:
            received[:] = np.frombuffer(content, np.uint8)
        distributed.broadcast(torch.from_numpy(received), source)
        return received.tobytes()

    def gather_bytes(self, content: bytes) -> list[bytes]:
        """Return every process's `content`, in the order of their ranks."""
        return [self.broadcast_bytes(content, source) for source in range(self.size)]

    def broadcast[Plain](self, value: Plain) -> Plain:
        """Return rank 0's `value`, which must fit JSON. Clocks and rounding differ by process."""
        if self.size == 1:
            return value
        return json.loads(self.broadcast_bytes(json.dumps(value).encode()))

    def all_agree(self, vote: bool) -> bool:
        """Tell whether `vote` is true in every process."""
        return bool(self.map_rows(lambda _: torch.tensor([[vote]]), np.arange(self.size), 1).all())

    def split_batch(self, batch: int) -> int:
        """Return the batch size of one process. Where that would be too small, the total grows."""
        return max(
            math.ceil(batch / min(self.size, _MAX_BATCH_PARTS)), min(batch, _MIN_LOCAL_BATCH)
        )

    def shard_rows(self, count: int) -> np.ndarray:
        """Return this process's shard of `count` rows. Shards are equal, so some rows repeat."""
        return np.arange(self.rank, self.size * math.ceil(count / self.size), self.size) % count

    def split_range(self, rows: range) -> range:
        """Return this process's stretch of `rows`. The stretches follow each other by rank."""
        return rows[len(rows) * self.rank // self.size : len(rows) * (self.rank + 1) // self.size]

    def map_rows(
        self, compute: Callable[[np.ndarray], Tensor], rows: np.ndarray, width: int
    ) -> Tensor:
        """Split `compute(rows)` among the processes, and return all of it: (rows, `width`)."""
        if self.size == 1:
            return compute(rows)
        combined = torch.zeros(len(rows), width)
        if self.rank < len(rows):
            combined[self.rank :: self.size] = compute(rows[self.rank :: self.size])
        distributed.all_reduce(combined)
        return combined

    def all_gather(self, local: Tensor) -> Tensor:
        """Concatenate every process's rows, keeping the gradient, for a loss over them all."""
        if self.size == 1:
            return local
        local = local.float()
        parts = [torch.empty_like(local) for _ in range(self.size)]
        distributed.all_gather(parts, local.detach())
        # Each process finds only its own rows' part of the gradient, and the parts are averaged.
        parts[self.rank] = local + (self.size - 1) * (local - local.detach())
        return torch.cat(parts)

    def synchronise(self, objective: nn.Module) -> nn.Module:
        """Wrap `objective` so that it starts from rank 0's weights and averages its gradients."""
        return objective if self.size == 1 else nn.parallel.DistributedDataParallel(objective)


SINGLE_PROCESS = ProcessGroup()
