"""Long work that the app does in a thread, and whose progress its page shows."""

import threading
import traceback
from abc import ABC, abstractmethod
from typing import Any

from fewlabel.errors import FewlabelError


class _StoppedError(Exception):
    """Unwinds a task that was asked to stop."""


class BackgroundTask(threading.Thread, ABC):
    """Runs `work`, which sets `stage` and calls `show` often."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.stage, self.progress, self.error = "", 0.0, ""
        self._stopping = threading.Event()

    @abstractmethod
    def work(self) -> None:
        """Do the work."""

    def run(self) -> None:
        try:
            self.work()
        except _StoppedError:
            pass
        except (FewlabelError, OSError) as error:
            self.error = str(error)
        except Exception as error:  # or the page would wait for ever
            self.error = f"{type(error).__name__}: {error}"
            traceback.print_exc()

    def show(self, progress: float) -> None:
        """Record the share of the stage that is done, or end the work if it is to stop."""
        if self._stopping.is_set():
            raise _StoppedError
        self.progress = progress

    def stop(self) -> None:
        """Ask the work to end at its next step."""
        self._stopping.set()

    def describe(self) -> dict[str, Any]:
        """Describe its state for the page."""
        state = {"stage": self.stage, "progress": self.progress, "error": self.error}
        return state | {"running": self.is_alive()}
