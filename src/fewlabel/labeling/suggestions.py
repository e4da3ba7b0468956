"""Suggest which images to label, in a table and on a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fewlabel.config import SuggestOptions
from fewlabel.data.images import Entry, sort_classes
from fewlabel.data.reader import describe_failures
from fewlabel.data.tables import check_replaceable, format_paths, write_table
from fewlabel.errors import FewlabelError, format_count
from fewlabel.fit.calibration import margins
from fewlabel.inference.model import Model
from fewlabel.labeling.coverage import candidates, covering
from fewlabel.labeling.page import labelling_page
from fewlabel.outputs import check_file, write_atomically
from fewlabel.progress import Reporter
from fewlabel.report.pages import write_page

_AT_A_TIME = 4096


@dataclass(frozen=True)
class Suggestion:
    """An image's `path`, and its `index` in the array or list that it came in."""

    path: str
    index: int


def page_beside(table: Path) -> Path:
    return table.with_suffix(".html")


def check_destination(table: Path, *, overwrite: bool) -> None:
    if table.is_file():
        check_replaceable(table, predictions=False)
    for file in (table, page_beside(table)):
        check_file(file, overwrite=overwrite)


def suggest(
    model: Model,
    entries: Sequence[Entry],
    labeled: Sequence[Entry],
    options: SuggestOptions,
    device: torch.device,
    reporter: Reporter,
) -> list[Entry]:
    """The most useful of `entries` to label, without any whose pixels have a label already."""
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

    weights, count = _doubts(model, outputs.values)[rows], min(options.count, len(rows))
    pool, weights = candidates(weights, count, np.random.default_rng(options.seed))
    known = np.concatenate([known, outputs.values[done]])
    chosen = covering(outputs.values[rows[pool]], weights, known, count)
    return [outputs.entries[row] for row in rows[pool[chosen]]]


def _doubts(model: Model, embeddings: np.ndarray) -> np.ndarray:
    """1 where the two likeliest classes tie, or there are none, and 0 where one is certain."""
    if not model.head:
        return np.ones(len(embeddings))
    parts = np.array_split(embeddings, 1 + len(embeddings) // _AT_A_TIME)
    leads = [margins(torch.from_numpy(model.probabilities_of(part))) for part in parts]
    return 1 - torch.cat(leads).numpy()


def write_suggestions(
    table: Path, model: Model, chosen: Sequence[Entry], labeled: Sequence[Entry], *, overwrite: bool
) -> None:
    labels = {*model.classes, *(entry.label for entry in labeled)} - {None}
    classes = [str(label) for label in sort_classes(map(str, labels))]
    page = labelling_page(table.stem, chosen, classes, model.preprocessing.stack)
    check_destination(table, overwrite=overwrite)
    with write_atomically(table) as table_draft, write_atomically(page_beside(table)) as page_draft:
        paths = format_paths(table, (entry.name for entry in chosen))
        write_table(table_draft, ("path", "label"), ([path, ""] for path in paths))
        write_page(page_draft, page)
