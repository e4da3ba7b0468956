"""Draw the rows of a table, or images, as the panels of one figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Rows = Sequence[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class LinePlot:
    """Plots the fraction `y` against `x`, with a line for each value of `series`."""

    x: str
    y: str
    series: str | None = None
    spread: str | None = None
    log_x: bool = False

    def draw(self, axes: Axes, rows: Rows) -> None:
        rows = [row for row in rows if row.get(self.y) is not None]
        for name in dict.fromkeys(row.get(self.series or "") for row in rows):
            line = [row for row in rows if row.get(self.series or "") == name]
            x, y = [row[self.x] for row in line], _to_percent(line, self.y)
            label = None if name is None else str(name)
            if self.log_x and x == [0]:  # a baseline, which has no place on the axis
                axes.axhline(y[0], color="grey", linestyle="--", label=label)
            else:
                axes.errorbar(x, y, _to_percent(line, self.spread), marker="o", ms=3, label=label)
        axes.set(xlabel=_format_column(self.x), ylabel=f"{_format_column(self.y)}, %")
        if self.log_x:
            axes.set_xscale("log")
            ticks = sorted({row[self.x] for row in rows} - {0})
            axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks], fontsize=8)
            axes.minorticks_off()
        axes.grid(alpha=0.3)
        if self.series:
            axes.legend()


@dataclass(frozen=True, kw_only=True)
class BarPlot:
    """Plots each row's fraction `y` as a bar named by `names`, beside the paper's figure."""

    names: Sequence[str]
    y: str

    def draw(self, axes: Axes, rows: Rows) -> None:
        places = np.arange(len(rows))
        labels = [", ".join(str(row[name]) for name in self.names) for row in rows]
        bars = axes.barh(
            places, _to_percent(rows, self.y), xerr=_to_percent(rows, "spread"), label="fewlabel"
        )
        axes.bar_label(bars, fmt="%.2f", label_type="center", color="white")
        if any(row.get("paper") for row in rows):
            axes.plot(_to_percent(rows, "paper"), places, "D", color="darkorange", label="paper")
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        axes.set_yticks(places, labels)
        axes.set_xlabel(f"{_format_column(self.y)}, %")
        margin = max(0.6, 3 - len(rows) / 2)  # keeps a lone bar slim
        axes.set_ylim(len(rows) - 1 + margin, -margin)


@dataclass(frozen=True, kw_only=True)
class ImageGrid:
    """Shows `images`, (n, bands, size, size) from 0 to 1, in a grid. At most three bands show."""

    caption: str
    images: np.ndarray
    columns: int

    def draw(self, axes: Axes, rows: Rows) -> None:
        bands = [0, 0, 0] if self.images.shape[1] == 1 else [0, 1, min(2, self.images.shape[1] - 1)]
        missing = -len(self.images) % self.columns
        margins = [(0, missing), (0, 0), (1, 1), (1, 1)]
        tiles = np.pad(self.images[:, bands].clip(0, 1), margins, constant_values=1)
        side = tiles.shape[-1]
        grid = tiles.reshape(-1, self.columns, 3, side, side).transpose(0, 3, 1, 4, 2)
        axes.imshow(grid.reshape(-1, self.columns * side, 3), interpolation="nearest")
        axes.set_title(self.caption, fontsize=10)
        axes.set_axis_off()


def save_figure(
    title: str, panels: Sequence[LinePlot | BarPlot | ImageGrid], rows: Rows, path: Path
) -> None:
    """Draw the panels side by side, and save them as a PNG."""
    figure = Figure(figsize=(1.5 + 5 * len(panels), 4.5), layout="constrained")
    figure.suptitle(title)
    for panel, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        panel.draw(axes, rows)
    figure.savefig(path, format="png", dpi=120)


def _to_percent(rows: Rows, column: str | None) -> np.ndarray:
    return 100 * np.array([row.get(column or "") for row in rows], float)


def _format_column(column: str) -> str:
    return column.replace("_", " ")
