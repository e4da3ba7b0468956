"""A picture of a scene beside its map, with a legend."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ImageColor

from fewlabel.mapping.classifying import Block
from fewlabel.mapping.scene import Scene
from fewlabel.report.charts import choose_colours
from fewlabel.report.figures import make_figure, save_figure, shorten
from fewlabel.report.thumbnails import choose_contrast, to_rgb

_MOST_SIDE, _MOST_IN_LEGEND = 1000, 24


class Overview:
    """Every so many pixels of a scene and of its map, gathered block by block."""

    def __init__(self, scene: Scene) -> None:
        self._step = math.ceil(max(scene.shape) / _MOST_SIDE)
        self._classes = np.full([math.ceil(side / self._step) for side in scene.shape], -1)
        self._pixels = np.empty(0)

    def add(self, block: Block, classes: np.ndarray) -> None:
        """Take over a block, with the class of each pixel of its cells."""
        if not self._pixels.size:
            self._pixels = np.zeros(
                (*self._classes.shape, block.pixels.shape[2]), block.pixels.dtype
            )
        step, cells = self._step, (block.rows.cells, block.columns.cells)
        source = tuple(slice(-each.start % step, None, step) for each in cells)
        target = tuple(slice(math.ceil(e.start / step), math.ceil(e.stop / step)) for e in cells)
        self._pixels[target] = np.nan_to_num(block.cut_cells(block.pixels)[source])
        self._classes[target] = classes[source]

    def draw(self, file: Path, names: Sequence[str], shares: Sequence[float]) -> None:
        """Draw both. The legend has the largest classes, with their shares."""
        from matplotlib.patches import Patch

        colours, is_void = choose_colours(len(names)), self._classes < 0
        scene = to_rgb(self._pixels, choose_contrast([self._pixels[~is_void][None]]))
        palette = np.array([*map(ImageColor.getrgb, colours)], np.uint8)
        height, width = is_void.shape
        is_wide = width > 2 * height
        inches = 9 * 2 * height / width if is_wide else min(4.5 * height / width, 9)
        figure = make_figure(12, max(inches, 3) + 0.2)
        panels = figure.subplots(*((2, 1) if is_wide else (1, 2)))
        for axes, picture in zip(panels, (scene, palette[self._classes]), strict=True):
            axes.imshow(
                np.where(is_void[..., None], np.uint8(255), picture), interpolation="nearest"
            )
            axes.set_axis_off()
        largest = sorted(np.flatnonzero(shares).tolist(), key=lambda at: -shares[at])[
            :_MOST_IN_LEGEND
        ]
        legend = figure.legend(
            [Patch(color=colours[at]) for at in largest],
            [f" {shorten(names[at])}  {shares[at]:.1%}" for at in largest],
            loc="outside right center",
            frameon=False,
            fontsize=10 if len(largest) < 12 else 7,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        save_figure(figure, file)
