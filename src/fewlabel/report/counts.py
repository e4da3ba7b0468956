"""The table and the plot that `count` writes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from fewlabel.data.tables import write_records
from fewlabel.inference.counting import Count
from fewlabel.report.figures import BLUE, TableAndPicture, make_figure, save_figure, shorten

_MOST_PANELS, _MOST_ROWS, _PANELS_ACROSS = 12, 120, 4


def write_counts(files: TableAndPicture, counts: Sequence[Count]) -> None:
    """Write the table and the plot."""
    with files.table.write() as draft:
        write_records(draft, counts)
    with files.picture.write() as draft:
        _plot(counts, draft)


def _plot(counts: Sequence[Count], file: Path) -> None:
    """Draw a panel for each class with a row for each group, or one panel if there is one group."""
    from matplotlib.ticker import PercentFormatter

    panels: dict[str, list[tuple[str, Count]]] = defaultdict(list)
    one_group = len({count.group for count in counts}) == 1
    for count in counts:
        title, row = (count.group, count.label) if one_group else (count.label, count.group)
        panels[str(title)].append((str(row), count))
    shown = [(title, rows[:_MOST_ROWS]) for title, rows in panels.items()][:_MOST_PANELS]
    across, rows_each = min(len(shown), _PANELS_ACROSS), len(shown[0][1])
    down = math.ceil(len(shown) / across)
    figure = make_figure(3.5 + 2.5 * across, 0.5 + down * (0.9 + 0.24 * rows_each))
    grid = figure.subplots(down, across, sharey=True, squeeze=False)
    for axes in grid.flat[len(shown) :]:
        axes.remove()
    for axes, (title, rows) in zip(grid.flat, shown, strict=False):
        for place, (_, count) in enumerate(rows):
            axes.plot([count.low, count.high], [place, place], color=BLUE, clip_on=False)
            axes.plot([count.share], [place], "o", color=BLUE, clip_on=False)
        axes.set_title(shorten(title), parse_math=False, fontsize=10)
        axes.set_yticks(range(len(rows)), [shorten(name) for name, _ in rows], parse_math=False)
        axes.set(ylim=(len(rows) - 0.5, -0.5), xlim=(0, min(1, axes.get_xlim()[1])))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="x", alpha=0.3)
    is_cut = sum(len(rows) for _, rows in shown) < len(counts)
    caption = "Share of the images, with its 95% interval" + ". The table has more." * is_cut
    figure.supxlabel(caption, fontsize=10)
    save_figure(figure, file)
