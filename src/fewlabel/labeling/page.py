"""The page on which a user labels images."""

from collections.abc import Sequence
from pathlib import Path

from fewlabel.data.images import Entry, hash_bytes
from fewlabel.report.pages import render_page
from fewlabel.report.thumbnails import render_thumbnails

_SIDE = 512


def render_labelling_page(
    name: str, entries: Sequence[Entry], classes: Sequence[str], stack: str | None
) -> str:
    """Render a self-contained page. Its paths are absolute, since a browser saves anywhere."""
    paths = [str(Path(entry.name).absolute()) for entry in entries]
    images = render_thumbnails(entries, _SIDE, stack)
    # The browser keeps the work under this key, which other images must not share.
    key = f"fewlabel-{hash_bytes(ascii([paths, images]).encode())}"
    task = {"name": name, "key": key, "paths": paths, "classes": classes}
    return render_page("labelling.html", task=task, images=images)
