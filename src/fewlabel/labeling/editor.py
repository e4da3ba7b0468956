"""The user's actions: labelling, changing the classes, and undoing either."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from fewlabel.data.images import natural_key
from fewlabel.errors import FewlabelError, format_count, format_list
from fewlabel.labeling.classes import (
    Classes,
    add_classes,
    check_class_name,
    find_class,
    load_classes,
    save_classes,
)
from fewlabel.labeling.table import LabelTable, Mark

# The values of the table's column how_labeled, beside IN_BULK.
ONE_BY_ONE, AT_RANDOM, SKIPPED = "one by one", "at random", "skipped"


@dataclass(frozen=True)
class _Step:
    """An action, with the marks that it replaced and gave, and the rest of the state before it."""

    description: str
    before: dict[str, Mark]
    after: dict[str, Mark]
    classes: Classes
    rejected: dict[str, set[int]]


class Editor:
    """Applies actions to the `table`. Each is on the disk when its method returns.

    `version` counts the changes, also those that another program has made. `rejected` has the
    images that were crossed out, by the class that they are not.
    """

    def __init__(self, table: LabelTable, names: Iterable[str] = ()) -> None:
        self.table, self.version, self.outside_changes = table, 0, 0
        saved = self._complete(load_classes(table.path) if table.path.exists() else {})
        self.classes = add_classes(saved, [n for n in names if find_class(saved, n) is None])
        self.rejected: dict[str, set[int]] = {}
        self._history: list[_Step] = []

    @property
    def last_action(self) -> str:
        """What `undo` would undo, in words."""
        return self._history[-1].description if self._history else ""

    def refresh(self) -> None:
        """Take over what another program has changed in the table."""
        if self.table.refresh():
            self.classes = self._complete(self.classes)
            self.version, self.outside_changes = self.version + 1, self.outside_changes + 1

    def get_mark(self, image: int) -> Mark:
        """Return an image's label, and how it was given."""
        return self.table.marks.get(self.table.keys[image], Mark())

    def label(
        self, seen: Mapping[int, str], name: str, how: str, rejected: Collection[int] = ()
    ) -> str:
        """Label images with a class, which is added if new. `seen` has their labels on the page."""
        name = find_class(self.classes, name := check_class_name(name)) or name
        description = f"Labeled {format_count(len(seen), 'image')} as {name}"
        if others := set(seen.values()) - {"", name}:
            description += f", in place of {format_list(sorted(others))}"
        self._mark(description, seen, Mark(name, how), add_classes(self.classes, [name]))
        if rejected:
            self.rejected = self.rejected | {name: {*self.rejected.get(name, ()), *rejected}}
        return description

    def skip(self, seen: Mapping[int, str]) -> str:
        """Leave images without a label, so that they are not offered again."""
        description = f"Skipped {format_count(len(seen), 'image')}"
        if labels := set(seen.values()) - {""}:
            description += f", and removed the label {format_list(sorted(labels))}"
        return self._mark(description, seen, Mark("", SKIPPED), self.classes)

    def add_class(self, name: str) -> str:
        """Add a class, or correct the spelling of the one that has this name."""
        name = check_class_name(name)
        if (old := find_class(self.classes, name)) is not None:
            return self.rename_class(old, name) if old != name else f"{name} exists already"
        return self._apply(f"Added {name}", {}, add_classes(self.classes, [name]))

    def rename_class(self, old: str, new: str) -> str:
        """Rename a class, or merge it into the one that has the new name."""
        marks, new = self._find_marks(old), check_class_name(new)
        classes = {name: key for name, key in self.classes.items() if name != old}
        if (other := find_class(classes, new)) is None:
            description = f"Renamed {old} to {new}"
            classes = {new if name == old else name: key for name, key in self.classes.items()}
        else:
            description, new = f"Merged {old} into {other}", other
        return self._apply(description, {k: Mark(new, m.how) for k, m in marks.items()}, classes)

    def delete_class(self, name: str) -> str:
        """Delete a class. Its rows keep a note of it, since undoing ends with the app."""
        marks = dict.fromkeys(self._find_marks(name), Mark("", f"was {name}"))
        classes = {other: key for other, key in self.classes.items() if other != name}
        return self._apply(f"Deleted {name}", marks, classes)

    def undo(self) -> str:
        """Undo the last action, but no later change by another program."""
        if not self._history:
            raise FewlabelError("There is nothing to undo.")
        step, marks = self._history[-1], self.table.marks
        restored = {
            key: mark for key, mark in step.before.items() if marks.get(key) == step.after[key]
        }
        self._write(restored, step.classes)
        self.rejected = self._history.pop().rejected
        return f"Undone: {step.description}"

    def _find_marks(self, name: str) -> dict[str, Mark]:
        if name not in self.classes:
            raise FewlabelError(f"There is no class {name} any more.")
        return {key: mark for key, mark in self.table.marks.items() if mark.label == name}

    def _mark(self, description: str, seen: Mapping[int, str], mark: Mark, classes: Classes) -> str:
        marks = {}
        for image, label in seen.items():
            if (now := self.get_mark(image)).label != label:
                raise FewlabelError(
                    "Nothing was changed, since another tab or program has labeled an image here."
                )
            # A corrected label still belongs to the random sample.
            stays = now.how == AT_RANDOM and mark.label
            marks[self.table.keys[image]] = mark._replace(how=AT_RANDOM) if stays else mark
        return self._apply(description, marks, classes)

    def _apply(self, description: str, marks: dict[str, Mark], classes: Classes) -> str:
        before = {key: self.table.marks.get(key, Mark()) for key in marks}
        step = _Step(description, before, marks, self.classes, self.rejected)
        self._write(marks, classes)
        self._history.append(step)
        return description

    def _write(self, marks: Mapping[str, Mark], classes: Classes) -> None:
        """Save the classes and then the marks. The table's own labels always count as classes."""
        if classes != load_classes(self.table.path):
            save_classes(self.table.path, classes)
        if marks:
            self.table.update(marks)
        self.classes, self.version = self._complete(classes), self.version + 1

    def _complete(self, classes: Classes) -> Classes:
        names = {mark.label for mark in self.table.marks.values()} - {""}
        return add_classes(classes, sorted(names, key=natural_key))
