"""Classify the cells of one block of a scene."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from fewlabel.data.decode import decode
from fewlabel.data.images import Pixels
from fewlabel.data.outliers import Mask
from fewlabel.data.reader import count_images_a_part
from fewlabel.errors import FewlabelError
from fewlabel.inference.model import Model
from fewlabel.mapping.grid import Axis
from fewlabel.progress import ShowProgress, narrow_progress


@dataclass(frozen=True)
class Block:
    """The `pixels` of the span of these cells, with a mask of the `missing` values or None."""

    rows: Axis
    columns: Axis
    pixels: Pixels
    missing: Mask | None

    def cut_cells(self, values: np.ndarray) -> np.ndarray:
        """Cut the part that the cells cover out of an array over the span."""
        rows, columns = (
            slice(axis.cells.start - axis.span.start, axis.cells.stop - axis.span.start)
            for axis in (self.rows, self.columns)
        )
        return values[rows, columns]

    def cut_window(self, row: int, column: int) -> Pixels | None:
        """Cut out a cell's window, with each band's mean for missing values. None if all are."""
        top = self.rows.starts[row] - self.rows.span.start
        left = self.columns.starts[column] - self.columns.span.start
        window = np.s_[top : top + self.rows.tile, left : left + self.columns.tile]
        if self.missing is None or not (missing := self.missing[window]).any():
            return self.pixels[window]
        if missing.all(axis=(0, 1)).any():
            return None
        means = self.pixels[window].mean(axis=(0, 1), where=~missing, dtype=np.float64)
        return np.where(missing, means.astype(self.pixels.dtype), self.pixels[window])


def classify_block(
    model: Model, block: Block, device: torch.device, show: ShowProgress, *, is_first: bool
) -> np.ndarray:
    """Compute each cell's class, confidence in percent and unfamiliarity: (3, rows, columns).

    What is unknown, as in a cell with no data, is -1. A window far beyond the model's range of
    values, as a glint is, is unfamiliar. If most of the first ones are, the scene is refused.
    """
    results = np.full((3, len(block.rows.starts), len(block.columns.starts)), -1, np.int16)
    cells, step = (
        [*product(*map(range, results.shape[1:]))],
        count_images_a_part(model.preprocessing),
    )
    for start in range(0, len(cells), step):
        part = range(start, min(start + step, len(cells)))
        windows = {cells[at]: block.cut_window(*cells[at]) for at in part}
        if not (usable := {cell: x for cell, x in windows.items() if x is not None}):
            continue
        pixels, beyond = _preprocess(model, [*usable.values()], is_first=is_first)
        is_first = False
        found = model.classify_pixels(
            device, pixels, narrow_progress(show, part, len(cells))
        ).numpy()
        classes, probabilities = model.decide(found[:, :-1])
        percents = (100 * probabilities[np.arange(len(classes)), classes]).round()
        unfamiliar = found[:, -1] if model.novelty else np.full(len(classes), -1)
        unfamiliar[beyond] = 1
        results[:, *np.transpose([*usable])] = classes, percents, unfamiliar
    return results


def _preprocess(
    model: Model, windows: Sequence[Pixels], *, is_first: bool
) -> tuple[Pixels, list[int]]:
    """Prepare the windows exactly as `predict` prepares images, and list those out of range."""
    preprocessing = model.preprocessing
    limit = preprocessing.outlier_limit or np.inf
    pixels = np.stack([decode(x, preprocessing.size, outlier_limit=limit) for x in windows])
    refusals = preprocessing.find_refusals(pixels)
    if is_first and 2 * len(refusals) > len(pixels):
        raise FewlabelError(
            f"The scene does not suit the model: {next(iter(refusals.values())).rstrip('?')}. Give "
            "it the bands and the scale of the images that the model learned from."
        )
    return preprocessing.conform(pixels), [*refusals]
