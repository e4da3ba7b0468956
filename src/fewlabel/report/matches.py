"""`similar`: the search, its table and its contact sheet."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageOps

from fewlabel.config import SimilarOptions
from fewlabel.data.images import Entry
from fewlabel.data.sources import Images, find_images
from fewlabel.data.tables import format_paths, write_table
from fewlabel.inference.model import Model
from fewlabel.inference.search import Match, find_similar
from fewlabel.progress import Reporter
from fewlabel.report.figures import TableAndPicture, shorten
from fewlabel.report.thumbnails import choose_contrast, shrink_images, to_rgb

_MOST_SHOWN, _ACROSS, _SIDE, _GAP, _CAPTION = 100, 8, 160, 8, 34


def search(
    model: Model,
    images: Images,
    like: Images,
    out: str | os.PathLike[str] | None,
    options: SimilarOptions,
    device: torch.device,
    reporter: Reporter,
) -> list[Match]:
    """Find the `images` that are most `like` the examples, and write them to `out` if given."""
    files = None
    if out:
        files = TableAndPicture.prepare(out, overwrite=options.overwrite, reads=[images, like])
    reading = options.adapt_to(model.settings, model.preprocessing.bands)
    examples, entries = (find_images(each, reporter, None, reading) for each in (like, images))
    matches = find_similar(model, entries, examples, options.count, device, reporter)
    if files:
        _write_matches(files, matches, entries, examples, model.preprocessing.stack)
    return matches


def _write_matches(
    files: TableAndPicture,
    matches: Sequence[Match],
    entries: Sequence[Entry],
    examples: Sequence[Entry],
    stack: str | None,
) -> None:
    """Write every match to the table, and draw the examples and the first matches."""
    paths = format_paths(files.table.path, (match.path for match in matches))
    rows = ([path, f"{m.similarity:.4f}"] for path, m in zip(paths, matches, strict=True))
    with files.table.write() as draft:
        write_table(draft, ("path", "similarity"), rows)
    shown = [(entry, "example") for entry in examples[:_ACROSS]]
    shown += [
        (entries[match.index], f"{rank}. similarity {match.similarity:.2f}")
        for rank, match in enumerate(matches[:_MOST_SHOWN], start=1)
    ]
    with files.picture.write() as draft:
        _draw_contact_sheet(shown, stack, draft)


def _draw_contact_sheet(shown: Sequence[tuple[Entry, str]], stack: str | None, file: Path) -> None:
    # With Pillow, since Matplotlib would take longer than the search.
    images = shrink_images([entry for entry, _ in shown], _SIDE, stack)
    contrast, width, height = choose_contrast(images), _SIDE + _GAP, _SIDE + _CAPTION + _GAP
    size = min(len(shown), _ACROSS) * width + _GAP, math.ceil(len(shown) / _ACROSS) * height + _GAP
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    for place, (image, (entry, caption)) in enumerate(zip(images, shown, strict=True)):
        left, top = _GAP + place % _ACROSS * width, _GAP + place // _ACROSS * height
        picture = Image.fromarray(to_rgb(image, contrast))
        sheet.paste(ImageOps.pad(picture, (_SIDE, _SIDE), color="white"), (left, top))
        name = shorten(Path(entry.name).name.encode(errors="replace").decode(), 24)
        draw.text((left, top + _SIDE + 2), f"{caption}\n{name}", "black", font_size=12)
    sheet.save(file, "PNG", compress_level=1)
