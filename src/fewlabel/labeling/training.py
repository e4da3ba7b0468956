"""Run the full `fit` from the app."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from fewlabel.config import Options
from fewlabel.data.images import Entry
from fewlabel.data.sources import Images, find_training_data
from fewlabel.fit import train_into
from fewlabel.labeling.background import BackgroundTask
from fewlabel.progress import Reporter, ShowProgress
from fewlabel.report.report import FitReports


class Training(BackgroundTask):
    """Fits a model on the table's labels and the other images, into a new folder beside it.

    It holds `turn` meanwhile, so that nothing else competes for the processor.
    """

    def __init__(self, table: Path, images: Images, options: Options, turn: threading.Lock) -> None:
        super().__init__()
        self._table, self._images, self._options, self._turn = table, images, options, turn
        names = (f"{table.stem}-model{f'-{n}' * (n > 1)}" for n in count(1))
        self.folder = next(f for f in map(table.with_name, names) if not f.exists())
        self.stage = "Reading the labels"
        self.messages: list[str] = []
        self.report: Path | None = None

    def work(self) -> None:
        def find(reporter: Reporter) -> list[Entry]:
            return find_training_data(self._table, None, self._images, reporter, self._options)

        reporter, started = _Relay(self), time.monotonic()
        with self._turn:
            reports = FitReports.prepare(self.folder, overwrite=False, reads=self._table)
            train_into(
                self.folder,
                find,
                self._options,
                reporter,
                started,
                labeled=True,
                finish=reports.write,
            )
        self.report = reports.page.path

    def describe(self) -> dict[str, Any]:
        model = str(self.folder) if self.report else ""
        return super().describe() | {"messages": list(self.messages), "model": model}


class _Relay(Reporter):
    """Passes messages and progress on to the page."""

    def __init__(self, task: Training) -> None:
        super().__init__(verbose=False)
        self._task = task

    def say(self, message: str) -> None:
        self._task.messages.append(message)

    def warn(self, message: str) -> None:
        self.say(f"Warning: {message}")

    @contextmanager
    def bar(self, title: str) -> Iterator[ShowProgress]:
        self._task.stage = title
        self._task.show(0)
        yield self._task.show
