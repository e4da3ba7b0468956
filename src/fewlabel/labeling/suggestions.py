"""Suggest which images to label, in a table and on a page."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fewlabel.config import SuggestOptions
from fewlabel.data.images import Entry, sort_classes
from fewlabel.data.reader import describe_failures
from fewlabel.data.tables import format_paths, write_table
from fewlabel.errors import FewlabelError, format_count
from fewlabel.inference.head import compute_margins
from fewlabel.inference.model import Model
from fewlabel.labeling.coverage import draw_candidates, select_covering
from fewlabel.labeling.page import render_labelling_page
from fewlabel.outputs import OutputFile
from fewlabel.progress import Reporter
from fewlabel.report.pages import write_page

_AT_A_TIME = 4096
_UNFILLED_ROW = re.compile(rb'("([^"]|"")*"|[^,\t]*)[,\t]')


@dataclass(frozen=True)
class Suggestion:
    """An image to label: its `path`, and its `index` in the array or list that it came in."""

    path: str
    index: int


@dataclass(frozen=True)
class SuggestionFiles:
    """The table to fill in, and the labelling page beside it."""

    table: OutputFile
    page: OutputFile


def prepare_files(table: Path, *, overwrite: bool, reads: object) -> SuggestionFiles:
    """Check that a table and its page may be written. Labels are never even moved aside."""
    if table.is_file() and not _is_unfilled(table):
        raise FewlabelError(
            f"{table} holds labels or other data, so it is never replaced. Choose another name."
        )
    page = table.with_suffix(".html")
    if page == table:
        raise FewlabelError(f"{table} is the name of the page. Give the table's, ending in .csv.")
    return SuggestionFiles(
        *(OutputFile(f, overwrite=overwrite, reads=reads) for f in (table, page))
    )


def _is_unfilled(table: Path) -> bool:
    """Whether a file is a table of suggestions with every label still blank."""
    lines = [line for line in table.read_bytes().removeprefix(BOM_UTF8).splitlines() if line]
    return not lines or (
        lines[0] in (b"path,label", b"path\tlabel") and all(map(_UNFILLED_ROW.fullmatch, lines[1:]))
    )


def suggest(
    model: Model,
    entries: Sequence[Entry],
    labeled: Sequence[Entry],
    options: SuggestOptions,
    device: torch.device,
    reporter: Reporter,
) -> list[Entry]:
    """Pick the images most worth labelling: uncertain, diverse, and not labeled already."""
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
        raise FewlabelError("Each of these images has a label already. Give more images.")
    if len(rows) < options.count:
        reporter.warn(f"Only {format_count(len(rows), 'different image')} had no label.")

    weights, count = (
        _measure_uncertainty(model, outputs.values)[rows],
        min(options.count, len(rows)),
    )
    pool, weights = draw_candidates(weights, count, np.random.default_rng(options.seed))
    known = np.concatenate([known, outputs.values[done]])
    chosen = select_covering(outputs.values[rows[pool]], weights, known, count)
    return [outputs.entries[row] for row in rows[pool[chosen]]]


def _measure_uncertainty(model: Model, embeddings: np.ndarray) -> np.ndarray:
    """Compute 1 minus the margin between the two likeliest classes; 1 if there are none."""
    if not model.head:
        return np.ones(len(embeddings))
    parts = np.array_split(embeddings, 1 + len(embeddings) // _AT_A_TIME)
    leads = [compute_margins(torch.from_numpy(model.classify_features(part))) for part in parts]
    return 1 - torch.cat(leads).numpy()


def write_suggestions(
    files: SuggestionFiles, model: Model, chosen: Sequence[Entry], labeled: Sequence[Entry]
) -> None:
    """Write the table of the chosen images, and the page for labelling them."""
    labels = {*model.classes, *(entry.label for entry in labeled)} - {None}
    classes = [str(label) for label in sort_classes(map(str, labels))]
    table = files.table.path
    page = render_labelling_page(table.stem, chosen, classes, model.preprocessing.stack)
    paths = format_paths(table, (entry.name for entry in chosen))
    with files.table.write() as draft:
        write_table(draft, ("path", "label"), ([path, ""] for path in paths))
    with files.page.write() as draft:
        write_page(draft, page)
