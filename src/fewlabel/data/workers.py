"""Decode many images in the way that is fastest for them: in turn, in threads or in processes."""

import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property, partial

import numpy as np

from fewlabel.data.decode import decode
from fewlabel.data.decoded import Chunk, blocks_of
from fewlabel.data.images import Source
from fewlabel.data.preprocessing import Decoding
from fewlabel.errors import FewlabelError

# For one image. A quick one is mostly Python's work, over which threads would fight.
_LEAST_SECONDS_FOR_THREADS, _MOST_SECONDS_FOR_PROCESSES = 0.0004, 0.005
_SECONDS_FOR_PROCESSES = 3.0  # of all that is left to decode; they take half a second to start
_SECONDS_OF_TRIAL, _SECONDS_A_CHUNK = 0.03, 0.05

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
            done, spent = done + len(part), spent + seconds * len(part) * bool(done)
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
        from joblib import cpu_count

        return self.enter_context(ThreadPoolExecutor(cpu_count()))

    @cached_property
    def _processes(self) -> Executor | None:
        # Python's own would run the user's script again, or fork a process that has threads.
        from multiprocessing import current_process

        from joblib.externals.loky import ProcessPoolExecutor, cpu_count

        if cpu_count() == 1 or current_process().daemon:  # which may have no children
            return None
        return self.enter_context(ProcessPoolExecutor(cpu_count()))


def _decode_chunk(sources: Numbered, size: int, stack: str | None) -> Chunk:
    images, errors = [], {}
    for row, source in sources:
        try:
            images.append((row, decode(source, size, stack)))
        except FewlabelError as error:
            errors[row] = str(error)
    return blocks_of(images), errors
