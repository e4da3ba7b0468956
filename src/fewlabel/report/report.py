"""The report on a fit, or on a test set: one page that needs no other file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fewlabel.data.images import find_duplicates
from fewlabel.fit.calibration import TYPICAL_SCALE
from fewlabel.fit.findings import Findings, Trained
from fewlabel.inference.estimate import LEVEL, TOO_FEW, compute_wilson_interval
from fewlabel.inference.evaluation import Checked, Evaluation
from fewlabel.inference.model import Model
from fewlabel.inference.parts import Outputs
from fewlabel.outputs import OutputFile
from fewlabel.report import charts
from fewlabel.report.destinations import locate_fit_reports, prepare_report
from fewlabel.report.explanations import show_heat_maps
from fewlabel.report.methods import describe_methods
from fewlabel.report.pages import render_page, write_page
from fewlabel.report.thumbnails import encode_data_urls, render_thumbnails

_SUSPECTS, _UNFAMILIAR, _THUMBNAIL = 75, 28, 128
_COMMONEST_CONFUSIONS = 15
_MOST_HEAT_MAPS, _HEAT_MAPS_A_MINUTE = 36, 6
_MOST_LISTED = 200
_LEAST_ON_MAP, _MOST_ON_MAP, _STEPS_A_POINT = 250, 1000, 6  # so that it takes little of a run


@dataclass(frozen=True)
class FitReports:
    """The report and the metrics that `fit` writes beside its model."""

    page: OutputFile
    metrics: OutputFile

    @classmethod
    def prepare(cls, model: Path, *, overwrite: bool, reads: object) -> Self:
        """Check that both may be written."""
        files = locate_fit_reports(model)
        return cls(*(prepare_report(file, overwrite=overwrite, reads=reads) for file in files))

    def write(self, trained: Trained) -> None:
        """Write both."""
        assert trained.findings
        _write_metrics(self.metrics, trained.findings)
        write_fit_report(self.page, trained.model, trained.findings)


def _write_metrics(file: OutputFile, findings: Findings) -> None:
    """Write each stage's loss curve as JSON lines."""
    rows = (
        {"stage": stage, "step": step, "loss": round(loss, 5)}
        for stage, points in findings.curves.items()
        for step, loss in points
    )
    with file.write() as draft:
        draft.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_fit_report(file: OutputFile, model: Model, findings: Findings) -> None:
    """Write the report on a fit."""
    labels, estimate = findings.labels, model.estimate
    own = findings.features[: len(labels)]
    # The network has learned these labels, so its own view counts only where none was held out.
    logits = TYPICAL_SCALE * labels.fit_ridge(own).score_held_out(own)
    held_out = np.isin(labels.images, findings.held_out.labels.images)
    logits[torch.from_numpy(held_out)] = findings.held_out.logits
    rows = np.flatnonzero(labels.can_be_held_out)
    entries = [findings.entries[row] for row in labels.images[rows]]
    probabilities = logits.softmax(dim=1).numpy()[rows]
    checked = Checked(entries, labels.indices[rows], probabilities.argmax(axis=1), probabilities)

    labeled = sum(entry.label is not None for entry in findings.entries)
    minutes = model.settings["options"].get("minutes", np.inf)
    steps = sum(model.settings["steps"].values())
    _write(
        file,
        model,
        classes=[str(label) for label in labels.classes],
        checked=checked,
        confusion=findings.held_out.confusion if estimate else None,
        mapped=_map_sample(findings.features, labels.indices, steps // _STEPS_A_POINT),
        copies=find_duplicates(findings.entries, findings.hashes),
        left_out=findings.left_out,
        most_heat_maps=int(min(_HEAT_MAPS_A_MINUTE * minutes, _MOST_HEAT_MAPS)),
        title="Training report",
        score=estimate,
        remark=estimate.basis if estimate else TOO_FEW,
        methods=describe_methods(model),
        unfamiliar=_show_unfamiliar(findings, model),
        facts=f"{labeled:,} labeled and {len(findings.entries) - labeled:,} unlabeled images",
        weights=model.settings["weights"],
        **_show_augmentations(findings, model),
        curves={
            stage: (charts.trace_curve(p), p) for stage, p in findings.curves.items() if len(p) > 1
        },
    )


def _show_unfamiliar(findings: Findings, model: Model) -> list[tuple[str, str]]:
    """Give the pictures and names of the unlabeled images that are least like any class."""
    rows = sorted(findings.novelty, key=lambda row: -findings.novelty[row])[:_UNFAMILIAR]
    entries = [findings.entries[row] for row in rows]
    pictures = render_thumbnails(entries, _THUMBNAIL, model.preprocessing.stack) if rows else []
    return [(picture, entry.name) for picture, entry in zip(pictures, entries, strict=True)]


def _show_augmentations(findings: Findings, model: Model) -> dict[str, Any]:
    if not findings.augmentations:
        return {}
    description, views = findings.augmentations
    views = views.transpose(0, 1, 3, 4, 2)
    if model.preprocessing.dtype == "uint8":
        views = (255 * views).clip(0, 255).round().astype(np.uint8)
    pictures = encode_data_urls([*np.concatenate([*views])])
    return {"views": description, "examples": np.reshape(pictures, views.shape[:2]).tolist()}


def write_test_report(
    file: OutputFile, model: Model, scores: Evaluation, outputs: Outputs, checked: Checked
) -> None:
    """Write the report on a test set. `outputs` has the embeddings of the scored images."""
    low, high = compute_wilson_interval(scores.accuracy, scores.images)
    seen = scores.overlap + scores.near_copies
    overlap = f" It was trained on {seen:,} of them or their near-copies, which flatters it."
    test = (
        f"On {scores.images:,} test images, its accuracy was {scores.accuracy:.1%} ({LEVEL:.0%} "
        f"Wilson interval {low:.1%} to {high:.1%}), and its balanced accuracy "
        f"{scores.balanced_accuracy:.1%}.{overlap * bool(seen)}"
    )
    _write(
        file,
        model,
        classes=scores.classes,
        checked=checked,
        confusion=np.array(scores.confusion),
        mapped=_map_sample(torch.from_numpy(outputs.values), checked.truth, _MOST_ON_MAP),
        copies=find_duplicates(outputs.entries, outputs.hashes),
        left_out=scores.left_out,
        title="Test report",
        score=vars(scores) | {"low": low, "high": high, "level": LEVEL, "is_test": True},
        methods=describe_methods(model, test),
        remark="Measured on these images." + overlap * bool(seen),
        facts=f"{scores.images:,} labeled images",
    )


def _write(
    file: OutputFile,
    model: Model,
    *,
    classes: list[str],
    checked: Checked,
    confusion: np.ndarray | None,
    left_out: Mapping[str, str],
    most_heat_maps: int = _MOST_HEAT_MAPS,
    **values: Any,
) -> None:
    cells: list[list[int]] = []
    if confusion is not None:
        cells = np.c_[np.argwhere(confusion), confusion[confusion > 0]].tolist()
    mistakes = sorted((cell for cell in cells if cell[0] != cell[1]), key=lambda cell: -cell[2])
    suspects = _find_suspects(checked, model.preprocessing.stack)
    page = render_page(
        "report.html",
        classes=classes,
        colours=charts.choose_colours(len(classes)),
        preprocessing=model.preprocessing,
        totals=[] if confusion is None else confusion.sum(axis=1).tolist(),
        right=[] if confusion is None else confusion.diagonal().tolist(),
        cells=cells,
        confusions=mistakes[:_COMMONEST_CONFUSIONS],
        suspects=suspects,
        heat_maps=show_heat_maps(
            model, checked, [each["row"] for each in suspects], most_heat_maps
        ),
        left_out=[*left_out.items()],
        most_listed=_MOST_LISTED,
        **values,
    )
    with file.write() as draft:
        write_page(draft, page)


def _find_suspects(checked: Checked, stack: str | None) -> list[dict[str, Any]]:
    """List the images that were taken for another class, from the least likely label on.

    The first ones have pictures.
    """
    own = np.take_along_axis(checked.probabilities, checked.truth[:, None], axis=1)[:, 0]
    order = np.argsort(own, kind="stable")
    rows = order[checked.predicted[order] != checked.truth[order]]
    pictures = render_thumbnails([checked.entries[r] for r in rows[:_SUSPECTS]], _THUMBNAIL, stack)
    return [
        {
            "row": row,
            "picture": picture,
            "path": checked.entries[row].name,
            "label": checked.truth[row],
            "guess": checked.predicted[row],
            "confidence": checked.probabilities[row, checked.predicted[row]],
        }
        for row, picture in zip_longest(rows, pictures)
    ]


def _map_sample(features: Tensor, labels: np.ndarray, count: int) -> list[tuple[float, float, int]]:
    """Place a sample on a map, with its classes. The unlabeled rows come last, and get -1."""
    count = int(np.clip(count, _LEAST_ON_MAP, _MOST_ON_MAP))
    rng, unlabeled = np.random.default_rng(0), np.arange(len(labels), len(features))
    others = unlabeled[: max(count // 2, count - len(labels))]
    rows = np.concatenate([others, rng.permutation(len(labels))[: count - len(others)]])
    classes = np.concatenate([labels, np.full(len(unlabeled), -1)])[rows]
    places = charts.embed_in_plane(features[rows.tolist()]).astype(float).round(1)
    return [(x, y, index) for (x, y), index in zip(places.tolist(), classes.tolist(), strict=False)]
