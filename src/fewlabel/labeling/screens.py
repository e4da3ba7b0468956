"""What the app shows: each view's images, the counts, and the accuracy."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from fewlabel.augment.windows import Indices
from fewlabel.errors import FewlabelError
from fewlabel.inference.estimate import compute_wilson_interval
from fewlabel.labeling.editor import AT_RANDOM, ONE_BY_ONE, SKIPPED, Editor
from fewlabel.labeling.embedding import Embedded
from fewlabel.labeling.learner import Learner

SCREENFUL, _QUEUE = 24, 4
_MOST_REVIEWED = 240
_CHOSEN_TO_RANDOM = 4  # images that are labeled one by one
LEAST_FOR_ACCURACY = 10


class Screens:
    """Chooses images by the model of the labels as they are now.

    `order` is a random order of all the images, and the random sample is its beginning.
    """

    def __init__(
        self, editor: Editor, get_embedded: Callable[[], Embedded], order: Indices
    ) -> None:
        self._editor, self._get_embedded, self._order = editor, get_embedded, order
        self._rows = {key: row for row, key in enumerate(editor.table.keys)}
        self._fitted_on: tuple[int, Embedded] | None = None
        self._passed: set[int] = set()
        self._reviewed: set[int] = set()

    def pass_over(self, images: Collection[int]) -> None:
        """Note that these images are not to be drawn again."""
        self._passed.update(images)

    def note_review(self, images: Collection[int]) -> None:
        """Note that the user has looked at these labels again, so that they are not doubted."""
        self._reviewed.update(images)

    def select(
        self, view: str, name: str | None, image: int | None, shown: Collection[int]
    ) -> tuple[list[int], int | None, str | None]:
        """Select a view's images, but none that were `shown`.

        Also return the one that was drawn at random, and the class that they are offered for.
        """
        self._refit()
        learner, is_open = self._learner, self._is_open.copy()
        is_open[[*shown]] = False
        rows, drawn = np.flatnonzero(is_open), None
        if view == "varied":
            chosen = learner.select_varied(rows, SCREENFUL)
        elif view == "single":
            chosen = learner.select_doubtful(rows, _QUEUE)
            hows = Counter(mark.how for mark in self._marks.values())
            if _CHOSEN_TO_RANDOM * (1 + hows[AT_RANDOM]) <= hows[ONE_BY_ONE]:
                drawn = self._draw(shown)
        elif view == "random":
            chosen, drawn = rows[:0], self._draw(shown)
        elif view == "class":
            name = name if name in self._names else self._choose_class(rows)
            rows = np.setdiff1d(rows, [*self._editor.rejected.get(name or "", ())]).astype(int)
            label = self._names.index(name) if name else -2
            chosen = learner.select_members(rows, label, SCREENFUL)
        elif view == "similar" and image is not None:
            name = self._editor.get_mark(image).label or self.guess(image)
            chosen = learner.select_similar(rows, image, SCREENFUL)
        elif view == "unfamiliar":
            chosen = learner.select_unfamiliar(rows, SCREENFUL)
        elif view == "suspects":
            suspects = learner.select_suspects()
            chosen = suspects[~np.isin(suspects, [*shown, *self._reviewed])][:SCREENFUL]
        elif view == "labeled":
            marks = reversed(self._marks.items())
            own = [r for r, m in marks if (m.label == name if name else m.how == SKIPPED)]
            chosen = np.array([row for row in own if row not in shown][:_MOST_REVIEWED], int)
        else:
            raise FewlabelError(f"There is no view {view!r}.")
        return [*dict.fromkeys([drawn] * (drawn is not None) + chosen.tolist())], drawn, name

    def guess(self, image: int) -> str | None:
        """Return the class that the model takes an image for, without its own label."""
        self._refit()
        return self._names[index] if (index := self._learner.guesses[image]) >= 0 else None

    def measure_accuracy(self) -> dict[str, Any]:
        """Score the model on the images that were drawn at random, each without its own label."""
        self._refit()
        sample = [
            (self.guess(row), mark.label)
            for row, mark in self._marks.items()
            if mark.how == AT_RANDOM and mark.label
        ]
        right = [guess == label for guess, label in sample if guess is not None]
        found: dict[str, Any] = {"images": len(right), "needed": LEAST_FOR_ACCURACY}
        if len(right) >= LEAST_FOR_ACCURACY:
            share = float(np.mean(right))
            low, high = compute_wilson_interval(share, len(right))
            found |= {"share": share, "low": low, "high": high}
        return found

    def _refit(self) -> None:
        editor, embedded = self._editor, self._get_embedded()
        if (
            self._fitted_on
            and self._fitted_on[0] == editor.version
            and self._fitted_on[1] is embedded
        ):
            return
        marks = editor.table.marks.items()
        self._marks = {self._rows[key]: mark for key, mark in marks if key in self._rows}
        self._names = [*editor.classes]
        places = {name: place for place, name in enumerate(self._names)}
        labels = {row: places[mark.label] for row, mark in self._marks.items() if mark.label}
        self._learner = Learner(embedded, labels)
        self._is_open = self._learner.is_ready.copy()
        self._is_open[[r for r, m in self._marks.items() if m.label or m.how == SKIPPED]] = False
        self._fitted_on = editor.version, embedded

    def _draw(self, shown: Collection[int]) -> int | None:
        """Draw the next random image. It may have a label, or only hard ones would be left."""
        done = {row for row, mark in self._marks.items() if mark.how in (AT_RANDOM, SKIPPED)}
        done |= self._passed
        ready = self._order[self._learner.is_ready[self._order]]
        return next((int(row) for row in ready if row not in done and row not in shown), None)

    def _choose_class(self, rows: Indices) -> str | None:
        """Choose the class that has been offered least, of those that have images to offer."""
        counts = Counter(mark.label for mark in self._marks.values())
        guesses = self._learner.guesses[rows]
        offers = np.bincount(guesses[guesses >= 0], minlength=len(self._names))
        for name, rejected in self._editor.rejected.items():
            counts[name] += len(rejected)
            if name in self._names:
                place = self._names.index(name)
                offers[place] -= np.isin(rows[guesses == place], [*rejected]).sum()
        names = [name for name, count in zip(self._names, offers, strict=True) if count]
        return min(names, key=counts.__getitem__, default=None)
