"""Suggest which images to label."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from fewlabel.config import SuggestOptions
from fewlabel.data.folder_tables import normalise_path
from fewlabel.data.images import Entry
from fewlabel.data.reader import Failures, PartReader, describe_failures, make_unreadable_error
from fewlabel.data.sources import Images, find_all_labeled, find_candidates, find_images
from fewlabel.data.tables import format_paths, write_table
from fewlabel.errors import FewlabelError, format_count
from fewlabel.inference.head import compute_margins
from fewlabel.inference.model import Model
from fewlabel.labeling.coverage import draw_candidates, select_covering
from fewlabel.models.neighbours import whiten
from fewlabel.outputs import OutputFile
from fewlabel.progress import Reporter

_POOL = 5000  # the work is quadratic in this, and no longer in the number of images
_AT_A_TIME, _READ_AT_A_TIME = 4096, 128
_UNFILLED_ROW = re.compile(rb'("([^"]|"")*"|[^,\t]*)[,\t]')


@dataclass(frozen=True)
class Suggestion:
    """An image to label: its `path`, and its `index` in the array or list that it came in."""

    path: str
    index: int


def prepare_table(table: Path, *, overwrite: bool, reads: object) -> OutputFile:
    """Check that the table may be written. Labels are never even moved aside."""
    if table.is_file() and not _is_unfilled(table):
        raise FewlabelError(
            f"{table} holds labels or other data, so it is never replaced. Choose another name."
        )
    return OutputFile(table, overwrite=overwrite, reads=reads)


def _is_unfilled(table: Path) -> bool:
    """Whether a file is a table of suggestions with every label still blank."""
    lines = [line for line in table.read_bytes().removeprefix(BOM_UTF8).splitlines() if line]
    return not lines or (
        lines[0] in (b"path,label", b"path\tlabel") and all(map(_UNFILLED_ROW.fullmatch, lines[1:]))
    )


def suggest(
    model: Model,
    images: Images,
    labeled: Images,
    options: SuggestOptions,
    device: torch.device,
    reporter: Reporter,
) -> list[Suggestion]:
    """Pick the images most worth labelling, or a random sample."""
    reading = options.adapt_to(model.settings, model.preprocessing.bands)
    if options.random:
        places = {e: at for at, e in enumerate(find_images(images, reporter, None, reading))}
        known = [] if labeled is None else find_all_labeled(labeled, None, reporter, reading)
        done = {normalise_path(entry.name) for entry in known if isinstance(entry.source, str)}
        left = [entry for entry in places if normalise_path(entry.name) not in done]
        chosen = _draw_at_random(model, left, options, reporter)
    else:
        places, known = find_candidates(images, labeled, reporter, reading)
        chosen = _select_useful(model, [*places], known, options, device, reporter)
    if not chosen:
        raise FewlabelError("Each of these images has a label already. Give more images.")
    if len(chosen) < options.count:
        reporter.warn(f"Only {format_count(len(chosen), 'different image')} had no label.")
    return [Suggestion(entry.name, places[entry]) for entry in chosen]


def _draw_at_random(
    model: Model, entries: Sequence[Entry], options: SuggestOptions, reporter: Reporter
) -> list[Entry]:
    """Draw from the usable images whose labels the model has not learned. It reads no others."""
    order = np.random.default_rng(options.seed).permutation(len(entries))
    shuffled = [entries[at] for at in order.tolist()]
    chosen: list[Entry] = []
    failures: Failures = {}
    with PartReader(shuffled, model.preprocessing, []) as reader:
        for start in range(0, len(shuffled), _READ_AT_A_TIME):
            images = reader.read(range(start, min(start + _READ_AT_A_TIME, len(shuffled))))
            chosen += compress(images.entries, ~np.isin(images.hashes, model.seen.labeled))
            failures |= images.failures
            if len(chosen) >= options.count:
                break
    if failures and len(failures) == len(entries):
        raise make_unreadable_error(failures)
    if failures:
        reporter.warn(describe_failures(failures))
    return chosen[: options.count]


def _select_useful(
    model: Model,
    entries: Sequence[Entry],
    labeled: Sequence[Entry],
    options: SuggestOptions,
    device: torch.device,
    reporter: Reporter,
) -> list[Entry]:
    """Select images that are uncertain, diverse, and not labeled already."""
    outputs = model.embed(entries, device, reporter)
    if outputs.failures:
        reporter.warn(describe_failures(outputs.failures))
    known, hashes = outputs.values[:0], model.seen.labeled
    if labeled := [entry for entry in labeled if entry.label is not None]:
        given = model.embed(labeled, device, reporter)
        known, hashes = given.values, np.union1d(hashes, given.hashes)
    done = np.isin(outputs.hashes, hashes)
    firsts = np.unique(outputs.hashes, return_index=True)[1]
    rows = np.sort(firsts[~done[firsts]])
    if not len(rows):
        return []
    weights = _measure_uncertainty(model, outputs.values)[rows]
    count = min(options.count, len(rows))
    pool, weights = draw_candidates(weights, _POOL, np.random.default_rng(options.seed))
    features = np.concatenate([outputs.values[rows[pool]], known, outputs.values[done]])
    points, known = np.split(whiten(torch.from_numpy(features)).numpy(), [len(pool)])
    chosen = select_covering(points, weights, known, count)
    return [outputs.entries[row] for row in rows[pool[chosen]]]


def _measure_uncertainty(model: Model, embeddings: np.ndarray) -> np.ndarray:
    """Compute 1 minus the margin between the two likeliest classes; 1 if there are none."""
    if not model.head:
        return np.ones(len(embeddings))
    parts = np.array_split(embeddings, 1 + len(embeddings) // _AT_A_TIME)
    leads = [compute_margins(torch.from_numpy(model.classify_features(part))) for part in parts]
    return 1 - torch.cat(leads).numpy()


def write_suggestions(table: OutputFile, chosen: Sequence[Suggestion]) -> None:
    """Write the table of the chosen images."""
    paths = format_paths(table.path, (image.path for image in chosen))
    with table.write() as draft:
        write_table(draft, ("path", "label"), ([path, ""] for path in paths))
