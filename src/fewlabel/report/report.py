"""The report on a fit, or on a test set: one page that needs no other file."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewlabel.data.images import find_duplicates
from fewlabel.fit.calibration import TYPICAL_SCALE
from fewlabel.fit.findings import Findings
from fewlabel.inference.estimate import TOO_FEW, compute_wilson_interval
from fewlabel.inference.evaluation import Checked, Evaluation
from fewlabel.inference.model import Model
from fewlabel.inference.parts import Outputs
from fewlabel.outputs import OutputFile
from fewlabel.report import charts
from fewlabel.report.pages import render_page, write_page
from fewlabel.report.thumbnails import encode_data_urls, render_thumbnails

_SUSPECTS, _THUMBNAIL = 75, 128
_MOST_LISTED = 200
_LEAST_ON_MAP, _MOST_ON_MAP, _STEPS_A_POINT = 250, 1000, 6  # so that it takes little of a run


def write_metrics(file: OutputFile, findings: Findings) -> None:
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
    held_out = np.isin(labels.images, findings.held_out_labels.images)
    logits[torch.from_numpy(held_out)] = findings.held_out_logits
    rows = np.flatnonzero(labels.can_be_held_out)
    entries = [findings.entries[row] for row in labels.images[rows]]
    checked = Checked(entries, labels.indices[rows], logits.softmax(dim=1).numpy()[rows])
    confusion = np.zeros((len(labels.classes),) * 2, int)
    np.add.at(confusion, (labels.indices[held_out], logits.argmax(dim=1).numpy()[held_out]), 1)

    labeled = sum(entry.label is not None for entry in findings.entries)
    steps = sum(model.settings["steps"].values())
    _write(
        file,
        model,
        classes=[str(label) for label in labels.classes],
        checked=checked,
        confusion=confusion if estimate else None,
        mapped=_map_sample(findings.features, labels.indices, steps // _STEPS_A_POINT),
        copies=find_duplicates(findings.entries, findings.hashes),
        left_out=findings.left_out,
        title="Training report",
        score=estimate,
        remark=estimate.basis if estimate else TOO_FEW,
        facts=f"{labeled:,} labeled and {len(findings.entries) - labeled:,} unlabeled images",
        weights=model.settings["weights"],
        **_show_augmentations(findings, model),
        curves={
            stage: (charts.trace_curve(p), p) for stage, p in findings.curves.items() if len(p) > 1
        },
    )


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
    overlap = f" It was trained on {scores.overlap:,} of them, which flatters it."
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
        score=vars(scores) | {"low": low, "high": high},
        remark="Measured on these images." + (overlap if scores.overlap else ""),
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
    **values: Any,
) -> None:
    cells: Any = (
        [] if confusion is None else np.c_[np.argwhere(confusion), confusion[confusion > 0]]
    )
    page = render_page(
        "report.html",
        classes=classes,
        colours=charts.choose_colours(len(classes)),
        preprocessing=model.preprocessing,
        totals=[] if confusion is None else confusion.sum(axis=1).tolist(),
        right=[] if confusion is None else confusion.diagonal().tolist(),
        cells=np.array(cells).tolist(),
        suspects=_find_suspects(checked, model.preprocessing.stack),
        left_out=[*left_out.items()],
        most_listed=_MOST_LISTED,
        **values,
    )
    with file.write() as draft:
        write_page(draft, page)


def _find_suspects(checked: Checked, stack: str | None) -> list[dict[str, Any]]:
    """Find the images whose labels are least likely, among those taken for another class."""
    own = np.take_along_axis(checked.probabilities, checked.truth[:, None], axis=1)[:, 0]
    guesses, order = checked.probabilities.argmax(axis=1), np.argsort(own, kind="stable")
    rows = order[guesses[order] != checked.truth[order]][:_SUSPECTS]
    pictures = render_thumbnails([checked.entries[row] for row in rows], _THUMBNAIL, stack)
    return [
        {
            "picture": picture,
            "path": checked.entries[row].name,
            "label": checked.truth[row],
            "guess": guesses[row],
            "confidence": checked.probabilities[row].max(),
        }
        for row, picture in zip(rows, pictures, strict=True)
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
