"""Progress bars and remarks, on standard error."""

import importlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

_REDRAWS_A_SECOND = 2


class Reporter:
    """Tells the user what is going on. Warnings are shown even when it is not `verbose`."""

    def __init__(self, *, verbose: bool = True, silent: bool = False) -> None:
        self._verbose = verbose
        # File and class names are the user's text, never markup.
        self._console = Console(
            stderr=True, markup=False, emoji=False, highlight=False, quiet=silent
        )

    def say(self, message: str) -> None:
        if self._verbose:
            self._console.print(message, soft_wrap=True)

    def warn(self, message: str) -> None:
        self._console.print(f"Warning: {message}", style="yellow", soft_wrap=True)

    @contextmanager
    def bar(self, title: str) -> Iterator[Callable[[float], None]]:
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
            _in_notebook(progress) if notebook else nullcontext(lambda: None) as redraw,
        ):
            task = progress.add_task(title, total=1.0)

            def show(done: float) -> None:
                progress.update(task, completed=done)
                redraw()

            yield show


@contextmanager
def _in_notebook(progress: Progress) -> Iterator[Callable[[], None]]:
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
