"""Progress bars and remarks, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn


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
        live = self._console.is_terminal or self._console.is_jupyter
        with Progress(
            "{task.description}",
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            "left",
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not (self._verbose and live),
        ) as progress:
            task = progress.add_task(title, total=1.0)
            yield lambda done: progress.update(task, completed=done)


QUIET, SILENT = Reporter(verbose=False), Reporter(verbose=False, silent=True)
