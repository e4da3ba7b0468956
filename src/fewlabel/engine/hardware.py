"""Choose the device and the precision."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch

from fewlabel.engine.distributed import SINGLE_PROCESS, ProcessGroup
from fewlabel.errors import FewlabelError


@dataclass(frozen=True)
class Hardware:
    """Where to compute, and whether to train in bfloat16."""

    device: torch.device
    bfloat16: bool = False

    @classmethod
    def choose(cls, name: str = "auto", process_group: ProcessGroup = SINGLE_PROCESS) -> Self:
        """Choose the device, and bfloat16 where it is native. `auto` takes CUDA, MPS or the CPU."""
        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        usable = ["cuda", *gpus] if gpus and torch.cuda.is_available() else []
        usable += (
            ["mps", "cpu"]
            if torch.backends.mps.is_available() and process_group.size == 1
            else ["cpu"]
        )
        if name not in ("auto", *usable):
            raise FewlabelError(f"There is no device {name!r} here. Use {', '.join(usable)}.")
        device = torch.device(usable[0] if name == "auto" else name)
        if device.type == "cuda" and process_group.size > 1 and device.index is None:
            return cls.choose(f"cuda:{process_group.local_rank}", process_group)
        return cls(device, has_native_bfloat16(device))

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def __str__(self) -> str:
        return f"{self.device} in {'bfloat16' if self.bfloat16 else 'float32'}"


def has_native_bfloat16(device: torch.device) -> bool:
    """Tell whether bfloat16 is faster than float32 on this device."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def use_full_precision() -> Iterator[None]:
    """Turn CUDA's TF32 off, whose rounding would make a result depend on its batch."""
    backends: list[Any] = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back to the system, to fault them in again.

    This holds for the whole process, so the command calls it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 2**29)
