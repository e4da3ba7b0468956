"""`map`: from a scene's file to the map, its picture and its table of areas."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rasterio.windows import Window

from fewlabel.config import MapOptions
from fewlabel.data.images import Label
from fewlabel.data.tables import write_records
from fewlabel.errors import FewlabelError
from fewlabel.inference.model import Model
from fewlabel.inference.novelty import warn_if_many
from fewlabel.mapping.classifying import Block, classify_block
from fewlabel.mapping.grid import split_into_blocks
from fewlabel.mapping.picture import Overview
from fewlabel.mapping.raster import create_map, measure_pixel_areas, write_class_names
from fewlabel.mapping.scene import Scene, open_scene
from fewlabel.outputs import OutputFile, move_aside
from fewlabel.progress import Reporter, narrow_progress


@dataclass(frozen=True)
class Area:
    """A class's `value` in the map, and its area. `square_km` needs a coordinate system."""

    label: Label
    value: int
    pixels: int
    share: float
    square_km: float | None


def map_scene(
    model: Model,
    file: Path,
    out: Path,
    options: MapOptions,
    device: torch.device,
    reporter: Reporter,
) -> list[Area]:
    """Write the map to `out`, and beside it the names, the picture and the areas."""
    model.require_head()
    if out.suffix.lower() not in (".tif", ".tiff"):
        raise FewlabelError(f"{out} is to be a map, so it must end in .tif.")
    tile = (options.tile, options.tile) if options.tile else model.image_shape
    if not tile:
        raise FewlabelError(
            "This model is older, and does not record the size of its training images. Give their "
            "side in pixels as --tile PX (in Python, tile=)."
        )
    stride = (options.stride, options.stride) if options.stride else tile
    places = out, Path(f"{out}.aux.xml"), out.with_suffix(".png"), out.with_suffix(".csv")
    raster, names, picture, table = (
        OutputFile(place, overwrite=options.overwrite, reads=file) for place in places
    )
    with open_scene(file, model.preprocessing) as scene, raster.write() as draft:
        reporter.say(
            f"Classifying {scene.shape[1]:,} × {scene.shape[0]:,} px in windows of {tile[1]} × "
            f"{tile[0]} px."
        )
        blocks, tally = [*split_into_blocks(scene, tile, stride)], _Tally(scene, model)
        with create_map(draft, scene, model.classes) as dataset, reporter.bar("Windows") as show:
            for at, (rows, columns) in enumerate(blocks):
                block = Block(rows, columns, *scene.read(rows.span, columns.span))
                show_block = narrow_progress(show, range(at, at + 1), len(blocks))
                cells = classify_block(model, block, device, show_block, is_first=not tally.windows)
                tally.add(block, cells, _write_block(dataset, block, cells))
                show_block(1)
        if not tally.pixels.any():
            raise FewlabelError(f"Every pixel of {file} is marked as no data.")
        # Or a GIS would go on showing the old map wherever it is zoomed out.
        if (pyramids := Path(f"{out}.ovr")).exists():
            move_aside(pyramids)
    areas = tally.list_areas()
    with names.write() as draft:
        write_class_names(draft, model.classes)
    with table.write() as draft:
        write_records(draft, areas)
    with picture.write() as draft:
        tally.overview.draw(draft, [*map(str, model.classes)], [area.share for area in areas])
    warn_if_many(tally.unfamiliar, tally.windows, reporter)
    return areas


def _write_block(dataset: Any, block: Block, cells: np.ndarray) -> np.ndarray:
    """Write the cells at the scene's resolution, and return each pixel's class, or -1."""
    values = cells.repeat(np.diff(block.columns.edges), 2).repeat(np.diff(block.rows.edges), 1)
    if block.missing is not None:
        values[:, block.cut_cells(block.missing).all(axis=2)] = -1
    window = Window.from_slices(block.rows.cells, block.columns.cells)
    dataset.write(values.astype(dataset.dtypes[0]), window=window)  # -1 becomes the largest value
    return values[0]


class _Tally:
    """Sums the blocks up."""

    def __init__(self, scene: Scene, model: Model) -> None:
        self._scene, self._classes, self.overview = scene, model.classes, Overview(scene)
        self.pixels, self._square_metres = np.zeros((2, len(model.classes)))
        self.windows = self.unfamiliar = 0

    def add(self, block: Block, cells: np.ndarray, classes: np.ndarray) -> None:
        rows, columns = block.rows.edges, block.columns.edges
        counts = np.outer(np.diff(rows), np.diff(columns))
        if block.missing is not None:
            counts = np.add.reduceat(classes >= 0, columns[:-1] - columns[0], axis=1, dtype=int)
            counts = np.add.reduceat(counts, rows[:-1] - rows[0], axis=0)
        sizes = measure_pixel_areas(self._scene, (rows[:-1] + rows[1:] - 1) / 2, columns.mean())
        areas, known = counts * (np.nan if sizes is None else sizes[:, None]), cells[0] >= 0
        np.add.at(self.pixels, cells[0][known], counts[known])
        np.add.at(self._square_metres, cells[0][known], areas[known])
        self.windows += int(known.sum())
        self.unfamiliar += int((cells[2] > 0).sum())
        self.overview.add(block, classes)

    def list_areas(self) -> list[Area]:
        total, is_measured = self.pixels.sum(), np.isfinite(self._square_metres).all()
        square_km = (
            (self._square_metres / 1e6).tolist() if is_measured else [None] * len(self.pixels)
        )
        return [
            Area(label, at, int(self.pixels[at]), float(self.pixels[at] / total), square_km[at])
            for at, label in enumerate(self._classes)
        ]
