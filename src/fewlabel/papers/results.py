"""An experiment's result, written as JSON, Markdown and a figure."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from fewlabel.inference.model import Model
from fewlabel.inference.model_folder import read_model_manifest, save_model
from fewlabel.outputs import Manifest, OutputFolder
from fewlabel.papers.figures import BarPlot, ImageGrid, LinePlot, save_figure

Row = dict[str, Any]
FILES = ("results.json", "results.md", "figure.png")
MODEL = "model"

# Columns with one of these words hold shares, which JSON gives from 0 to 1 and Markdown in %.
_SHARE_WORDS = {"accuracy", "error", "spread", "paper", "alpha", "share"}


@dataclass(frozen=True, kw_only=True)
class Result:
    """An experiment's table and figure, with its headline `summary` and its `method` in words."""

    title: str
    method: str
    rows: list[Row]
    figure: list[BarPlot | LinePlot | ImageGrid]
    summary: Row = field(default_factory=dict)
    model: Model | None = None

    def mark_as_validation(self) -> Self:
        """Say so in the title, and drop the papers' figures, which are for test images."""
        rows = [{k: v for k, v in row.items() if not k.startswith("paper")} for row in self.rows]
        return replace(self, title=f"{self.title}, on validation images", rows=rows)

    def format_markdown(self) -> str:
        """Format the rows as a Markdown table, followed by the method."""
        columns = list(dict.fromkeys(column for row in self.rows for column in row))
        shares = {column for column in columns if _SHARE_WORDS & set(column.split("_"))}

        def format_cell(row: Row, column: str) -> str:
            value = row.get(column)
            if value is None:
                return ""
            if column in shares:
                return f"{100 * value:.2f}"
            return {True: "yes", False: "no"}[value] if isinstance(value, bool) else str(value)

        header = [column.replace("_", " ") + ", %" * (column in shares) for column in columns]
        table = [
            header,
            ["---"] * len(columns),
            *([format_cell(r, c) for c in columns] for r in self.rows),
        ]
        lines = [f"| {' | '.join(cells)} |" for cells in table]
        return "\n".join([f"# {self.title}", "", *lines, "", self.method, ""])

    def write(self, folder: OutputFolder) -> None:
        """Write the JSON, the Markdown, the figure and any model into `folder`."""
        content = {"title": self.title, "method": self.method} | self.summary | {"rows": self.rows}
        with folder.write() as draft:
            draft.mkdir()
            save_figure(self.title, self.figure, self.rows, draft / "figure.png")
            (draft / "results.md").write_text(self.format_markdown(), encoding="utf-8")
            (draft / "results.json").write_text(json.dumps(content, indent=2) + "\n")
            if self.model:
                save_model(self.model, draft / MODEL)


def read_manifest(folder: Path) -> Manifest:
    """List the files of an experiment's results. Empty for any other folder."""
    with suppress(OSError, ValueError, TypeError):
        if {"title", "method", "rows"} <= set(json.loads((folder / "results.json").read_bytes())):
            model = read_model_manifest(folder / MODEL)
            return dict.fromkeys(FILES) | {f"{MODEL}/{name}": model[name] for name in model}
    return {}
