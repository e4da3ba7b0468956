"""Progress bars and remarks, on standard error."""

import errno
import importlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import IO, Any, TextIO, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

_REDRAWS_A_SECOND = 2

ShowProgress = Callable[[float], None]  # takes the share of the work that is done


def show_nothing(done: float) -> None:
    """Stand in for a progress bar."""


def narrow_progress(show: ShowProgress, part: range, total: int) -> ShowProgress:
    """Show the progress of a `part` of `total` items as that of them all."""
    return lambda done: show((part.start + done * len(part)) / total)


class _PipeGuard:
    """A text stream that discards its output once the reader has gone, as `head` does."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._discard_if_closed():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discard_if_closed():
            self._stream.flush()

    @contextmanager
    def _discard_if_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports the latter
                raise
            # Or Python would fail again when it flushes the stream at its exit.
            with suppress(OSError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


def guard_pipe(stream: IO[str] | None) -> TextIO:
    """Wrap a stream so that a closed pipe does not stop the work."""
    return cast(TextIO, stream and _PipeGuard(stream))


class _Console(Console):
    """Rich's console, which would exit at a closed pipe."""

    @property
    def file(self) -> IO[str]:
        return guard_pipe(super().file)

    @file.setter
    def file(self, new_file: IO[str]) -> None:
        self._file = new_file


class Reporter:
    """Shows progress and messages. Warnings are shown even when it is not `verbose`."""

    def __init__(self, *, verbose: bool = True, silent: bool = False) -> None:
        self._verbose = verbose
        # File and class names are the user's text, never markup.
        self._console = _Console(
            stderr=True, markup=False, emoji=False, highlight=False, quiet=silent
        )

    def say(self, message: str) -> None:
        if self._verbose:
            self._console.print(message, soft_wrap=True)

    def warn(self, message: str) -> None:
        self._console.print(f"Warning: {message}", style="yellow", soft_wrap=True)

    @contextmanager
    def bar(self, title: str) -> Iterator[ShowProgress]:
        """Show a bar with the time left, and yield a function that takes the share done."""
        console, notebook = self._console, self._verbose and self._console.is_jupyter
        with (
            Progress(
                "{task.description}",
                BarColumn(),
                TaskProgressColumn(),
                TimeRemainingColumn(),
                "left",
                console=console,
                transient=True,
                refresh_per_second=_REDRAWS_A_SECOND,
                disable=not (self._verbose and console.is_terminal),
            ) as progress,
            _show_in_notebook(progress) if notebook else nullcontext(lambda: None) as redraw,
        ):
            task = progress.add_task(title, total=1.0)

            def show(done: float) -> None:
                progress.update(task, completed=done)
                redraw()

            yield show


@contextmanager
def _show_in_notebook(progress: Progress) -> Iterator[Callable[[], None]]:
    """Redraw one output in place. Rich's own way would need ipywidgets."""
    display = importlib.import_module("IPython.display")
    output, due = display.display(display.HTML(""), display_id=True), 0.0

    def redraw() -> None:
        nonlocal due
        if time.monotonic() > due:
            output.update(progress)
            due = time.monotonic() + 1 / _REDRAWS_A_SECOND

    try:
        yield redraw
    finally:
        output.update(display.HTML(""))


QUIET, SILENT = Reporter(verbose=False), Reporter(verbose=False, silent=True)
