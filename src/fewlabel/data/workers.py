"""Decode many images serially, in threads or in processes, whichever is fastest for them."""

import math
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
from fewlabel.data.decoded import Chunk, group_into_blocks
from fewlabel.data.images import Pixels, Source
from fewlabel.data.preprocessing import Decoding, Preprocessing
from fewlabel.errors import FewlabelError

# For one image. A quick one is mostly Python's work, over which threads would fight.
_LEAST_SECONDS_FOR_THREADS, _MOST_SECONDS_FOR_PROCESSES = 0.0004, 0.005
_FORKS = sys.platform == "linux"  # as PyTorch's DataLoader does; elsewhere it is unsafe
_SECONDS_FOR_PROCESSES = 0.3 if _FORKS else 3.0  # of all that is left, to repay their start
_SECONDS_OF_TRIAL, _SECONDS_A_CHUNK = 0.015, 0.03

Numbered = list[tuple[int, Source]]


class Workers(ExitStack):
    """A pool of decoders. Leaving its context ends all its threads and processes."""

    def __init__(self, decoding: Decoding) -> None:
        super().__init__()
        self._decode = partial(_decode_chunk, decoding=decoding)

    def decode(self, sources: Numbered, later: int) -> Iterator[Chunk]:
        """Time the first few images, then decode the rest. `later` more will follow these."""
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
            pool = self._choose_pool(rest, seconds, later) if chunks[1:] else None
            yield from pool.map(self._decode, chunks) if pool else map(self._decode, chunks)

    def _choose_pool(self, sources: Numbered, seconds: float, later: int) -> Executor | None:
        if not all(is_thread_safe(source) for _, source in sources):
            return None
        files = not any(isinstance(source, np.ndarray) for _, source in sources)
        long = seconds * (len(sources) + later) > _SECONDS_FOR_PROCESSES
        if files and long and seconds < _MOST_SECONDS_FOR_PROCESSES and self._processes:
            return self._processes
        return self._threads if seconds > _LEAST_SECONDS_FOR_THREADS else None

    @cached_property
    def _threads(self) -> Executor:
        return self.enter_context(ThreadPoolExecutor(_count_cores()))

    @cached_property
    def _processes(self) -> Executor | None:
        if (
            _count_cores() == 1 or multiprocessing.current_process().daemon
        ):  # which may have no children
            return None
        if _FORKS:
            pool = ProcessPoolExecutor(
                _count_cores(), multiprocessing.get_context("fork"), _follow_parent
            )
            return self.enter_context(pool)
        from joblib.externals import loky  # Python's own would run the user's script again

        return self.enter_context(
            loky.ProcessPoolExecutor(_count_cores(), initializer=_follow_parent)
        )


def is_thread_safe(source: Source) -> bool:
    """Tell whether another thread or process may read it. A user's dataset might not allow that."""
    return isinstance(source, str | bytes | np.ndarray)


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _follow_parent() -> None:
    """Make a worker ignore Ctrl-C and exit with its parent, whose lock a fork also holds."""

    def end_with(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if _FORKS and (parent := multiprocessing.parent_process()):
        threading.Thread(target=end_with, args=[parent], daemon=True).start()


def _decode_chunk(sources: Numbered, decoding: Decoding) -> Chunk:
    images, errors = [], {}
    for row, source in sources:
        try:
            images.append((row, _decode_image(source, decoding)))
        except FewlabelError as error:
            errors[row] = str(error)
    return group_into_blocks(images), errors


def _decode_image(source: Source, decoding: Decoding) -> Pixels:
    decode_with = partial(decode, source, decoding.size, decoding.stack)
    image = decode_with(outlier_limit=decoding.outlier_limit or math.inf)
    # A model without a limit was trained with the outliers left in. It gets them as it did then,
    # unless it would refuse the image for them.
    if (
        isinstance(decoding, Preprocessing)
        and decoding.lacks_outlier_limit
        and decoding.find_refusals(image[None])
    ):
        return decode_with(outlier_limit=max(decoding.high, -decoding.low))
    return image
