"""One run of the app: it answers the page's questions, and carries out its actions."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fewlabel.augment.windows import Indices
from fewlabel.data.images import Entry
from fewlabel.data.labels import IN_BULK
from fewlabel.errors import FewlabelError
from fewlabel.labeling.editor import AT_RANDOM, ONE_BY_ONE, Editor
from fewlabel.labeling.embedding import Embedder
from fewlabel.labeling.screens import Screens
from fewlabel.labeling.training import Training

Json = dict[str, Any]


class Session:
    """All the state of the app, which every tab shares. Its methods take and give JSON."""

    def __init__(
        self,
        entries: Sequence[Entry],
        editor: Editor,
        embedder: Embedder,
        order: Indices,
        make_training: Callable[[], Training],
    ) -> None:
        self.entries, self._editor, self._embedder = entries, editor, embedder
        self._screens = Screens(editor, lambda: embedder.embedded, order)
        self._make_training, self._lock = make_training, threading.Lock()
        self._drawn: set[int] = set()
        self.training: Training | None = None

    def describe(self) -> Json:
        """Give the classes, the counts, the accuracy and the progress."""
        with self._lock:
            self._editor.refresh()
            return self._describe() | {"accuracy": self._screens.measure_accuracy()}

    def select(self, request: Mapping[str, Any]) -> Json:
        """Give the images of a `view`, other than those `shown`, for a class or like an image."""
        shown = {*map(self.check_image, request.get("shown", ()))}
        like = None if request.get("like") is None else self.check_image(request["like"])
        with self._lock:
            self._editor.refresh()
            images, drawn, name = self._screens.select(
                request["view"], request.get("name"), like, shown
            )
            self._drawn.update([] if drawn is None else [drawn])
            return {"name": name, "images": [self._describe_image(i, i == drawn) for i in images]}

    def act(self, action: Mapping[str, Any]) -> Json:
        """Carry out an action, and answer once it is on the disk. It does not refit the model."""
        editor, kind = self._editor, action["kind"]
        seen = {self.check_image(each["image"]): each["label"] for each in action.get("images", ())}
        with self._lock:
            editor.refresh()
            if kind in ("label", "confirm"):
                message = self._label(action, seen)
            elif kind == "skip" and action.get("random") and any(seen.values()):
                self._screens.pass_over(seen)  # the page has not shown its label
                message = "Skipped 1 image, which keeps its label"
            elif kind == "skip":
                message = editor.skip(seen)
            elif kind == "add":
                message = editor.add_class(action["name"])
            elif kind == "rename":
                message = editor.rename_class(action["name"], action["to"])
            elif kind == "delete":
                message = editor.delete_class(action["name"])
            elif kind == "undo":
                message = editor.undo()
            elif kind == "fit":
                message = self._start_training()
            elif kind == "stop" and self.training:
                self.training.stop()
                message = "Stopping the training"
            else:
                raise FewlabelError(f"There is no action {kind!r}.")
            return {
                "message": message,
                "state": self._describe(),
                "labels": self._list_labels(action),
            }

    def _list_labels(self, action: Mapping[str, Any]) -> dict[int, str]:
        """Give the present labels of the images that the page has."""
        images = map(self.check_image, action.get("shown", ()))
        return {image: self._editor.get_mark(image).label for image in images}

    def check_image(self, image: Any) -> int:
        """Return the index of a listed image."""
        if type(image) is not int or not 0 <= image < len(self.entries):
            raise FewlabelError(f"There is no image {image!r}.")
        return image

    def _label(self, action: Mapping[str, Any], seen: dict[int, str]) -> str:
        name, how = action["name"], IN_BULK if action["kind"] == "confirm" else ONE_BY_ONE
        if name not in self._editor.classes and not action.get("new"):
            raise FewlabelError(f"There is no class {name} any more.")
        if how == ONE_BY_ONE and action.get("random") and self._drawn >= seen.keys():
            how = AT_RANDOM
        rejected = [*map(self.check_image, action.get("rejected", ()))]
        message = self._editor.label(seen, name, how, rejected)
        self._screens.note_review([image for image, label in seen.items() if label])
        return message

    def _start_training(self) -> str:
        if not (self.training and self.training.is_alive()):
            if len({mark.label for mark in self._editor.table.marks.values()} - {""}) < 2:
                raise FewlabelError("Label images of at least two classes first.")
            self.training = self._make_training()
            self.training.start()
        return f"Training {self.training.folder.name}"

    def _describe_image(self, image: int, is_random: bool) -> Json:
        return {
            "image": image,
            "name": self.entries[image].name,
            "label": self._editor.get_mark(image).label,
            "guess": None if is_random else self._screens.guess(image),
            "random": is_random,
        }

    def _describe(self) -> Json:
        editor, embedder = self._editor, self._embedder
        counts = Counter(mark.label for mark in editor.table.marks.values())
        return {
            "table": str(editor.table.path),
            "images": len(self.entries),
            "embedded": len(embedder.embedded.rows),
            "unusable": len(embedder.failures),
            "classes": [
                {"name": name, "key": key, "count": counts[name]}
                for name, key in editor.classes.items()
            ],
            "version": editor.version,
            "outsideChanges": editor.outside_changes,
            "undo": editor.last_action,
            "embedding": embedder.describe(),
            "training": self.training and self.training.describe(),
        }
