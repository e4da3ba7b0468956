"""The app's classes, and the key that labels with each."""

import json
import string
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fewlabel.data.images import normalise_name, spelling_key
from fewlabel.data.records import SPREADSHEET_ERRORS
from fewlabel.errors import FewlabelError
from fewlabel.outputs import write_atomically

_KEYS = "1234567890" + string.ascii_lowercase
_MOST_LETTERS = 200

Classes = dict[str, str]  # each one's key, which is empty once all keys are taken


def add_classes(classes: Classes, names: Iterable[str]) -> Classes:
    """Return a copy that has these names too. A new class gets a free letter of its name."""
    classes = dict(classes)
    for name in names:
        if name not in classes:
            taken = set(classes.values())
            keys = (key for key in name.lower() + _KEYS if key in _KEYS and key not in taken)
            classes[name] = next(keys, "")
    return classes


def find_class(classes: Classes, name: str) -> str | None:
    """Find the class that is spelled so, or nearly so."""
    alike = (other for other in classes if spelling_key(other) == spelling_key(name))
    return name if name in classes else next(alike, None)


def check_class_name(name: str) -> str:
    """Return the name as a table gives it back, if `fit` would take it for a class."""
    name = normalise_name(name)
    if not 0 < len(name) <= _MOST_LETTERS or len(name.splitlines()) > 1:
        raise FewlabelError(f"A class needs a name of one line, of up to {_MOST_LETTERS} letters.")
    if spelling_key(name) == "-1" or name in SPREADSHEET_ERRORS:
        raise FewlabelError(
            f"In a table, {name} means that there is no label. Choose another name."
        )
    return name


def load_classes(table: Path) -> Classes:
    """Read the classes that were saved for this table. Without them, only the keys are new."""
    with suppress(OSError, ValueError, TypeError):
        saved = dict(json.loads(_locate(table).read_bytes()))
        return {str(name): str(key) for name, key in saved.items()}
    return {}


def save_classes(table: Path, classes: Classes) -> None:
    """Save the classes in a hidden file beside the table."""
    with write_atomically(_locate(table)) as draft:
        draft.write_text(json.dumps(classes))


def _locate(table: Path) -> Path:
    return table.with_name(f".{table.name}.classes.json")
