"""Decode many images in the way that is fastest for them: in turn, in threads or in processes."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property, partial
from multiprocessing.process import BaseProcess

import numpy as np

from fewlabel.data.decode import decode
from fewlabel.data.decoded import Chunk, blocks_of
from fewlabel.data.images import Source
from fewlabel.data.preprocessing import Decoding
from fewlabel.errors import FewlabelError

# For one image. A quick one is mostly Python's work, over which threads would fight.
_LEAST_SECONDS_FOR_THREADS, _MOST_SECONDS_FOR_PROCESSES = 0.0004, 0.005
_FORKS = sys.platform == "linux"  # as PyTorch's DataLoader does; elsewhere it is unsafe
_SECONDS_FOR_PROCESSES = 0.3 if _FORKS else 3.0  # of all that is left, to repay their start
_SECONDS_OF_TRIAL, _SECONDS_A_CHUNK = 0.015, 0.03

Numbered = list[tuple[int, Source]]


class Workers(ExitStack):
    """A context, at whose end no thread or process is left."""

    def __init__(self, way: Decoding) -> None:
        super().__init__()
        self._decode = partial(_decode_chunk, size=way.size, stack=way.stack)

    def decode(self, sources: Numbered, later: int) -> Iterator[Chunk]:
        """`later` more images are still to come."""
        done, spent, seconds = 0, 0.0, 0.0
        while done < len(sources) and (spent < _SECONDS_OF_TRIAL or done < 2):
            started, part = time.perf_counter(), sources[done : 2 * done + 1]
            chunk = self._decode(part)
            # The first image also pays for its codec's import, so only the latest part counts.
            seconds = (time.perf_counter() - started) / len(part)
            done, spent = done + len(part), spent + seconds * len(part)
            yield chunk
        if rest := sources[done:]:
            step = 1 + int(_SECONDS_A_CHUNK / seconds)
            chunks = [rest[start : start + step] for start in range(0, len(rest), step)]
            pool = self._pool(rest, seconds, later) if chunks[1:] else None
            yield from pool.map(self._decode, chunks) if pool else map(self._decode, chunks)

    def _pool(self, sources: Numbered, seconds: float, later: int) -> Executor | None:
        # A user's dataset or PIL image may be safe neither in threads nor in other processes.
        if not all(isinstance(source, str | bytes | np.ndarray) for _, source in sources):
            return None
        files = not any(isinstance(source, np.ndarray) for _, source in sources)
        long = seconds * (len(sources) + later) > _SECONDS_FOR_PROCESSES
        if files and long and seconds < _MOST_SECONDS_FOR_PROCESSES and self._processes:
            return self._processes
        return self._threads if seconds > _LEAST_SECONDS_FOR_THREADS else None

    @cached_property
    def _threads(self) -> Executor:
        return self.enter_context(ThreadPoolExecutor(_cores()))

    @cached_property
    def _processes(self) -> Executor | None:
        if _cores() == 1 or multiprocessing.current_process().daemon:  # which may have no children
            return None
        if _FORKS:
            pool = ProcessPoolExecutor(
                _cores(), multiprocessing.get_context("fork"), _follow_parent
            )
            return self.enter_context(pool)
        from joblib.externals import loky  # Python's own would run the user's script again

        return self.enter_context(loky.ProcessPoolExecutor(_cores(), initializer=_follow_parent))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _follow_parent() -> None:
    """Leave Ctrl-C to it, and end if it is killed: a forked worker holds the run's lock too."""

    def end_with(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if _FORKS and (parent := multiprocessing.parent_process()):
        threading.Thread(target=end_with, args=[parent], daemon=True).start()


def _decode_chunk(sources: Numbered, size: int, stack: str | None) -> Chunk:
    images, errors = [], {}
    for row, source in sources:
        try:
            images.append((row, decode(source, size, stack)))
        except FewlabelError as error:
            errors[row] = str(error)
    return blocks_of(images), errors
