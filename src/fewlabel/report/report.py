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
from fewlabel.inference.model import Model, Outputs
from fewlabel.outputs import OutputFile
from fewlabel.report import charts
from fewlabel.report.pages import render_page, write_page
from fewlabel.report.thumbnails import encode_data_urls, render_thumbnails

_SUSPECTS, _THUMBNAIL = 75, 128
_MOST_LISTED = 200
_LEAST_ON_MAP, _MOST_ON_MAP, _STEPS_A_POINT = 250, 1000, 6  # so that it takes little of a run


def write_metrics(file: OutputFile, findings: Findings) -> None:
    rows = (
        {"stage": stage, "step": step, "loss": round(loss, 5)}
        for stage, points in findings.curves.items()
        for step, loss in points
    )
    with file.write() as draft:
        draft.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_fit_report(file: OutputFile, model: Model, findings: Findings) -> None:
    learned, preprocessing = findings.learned, model.preprocessing
    labels, teacher, estimate = learned.labels, learned.teacher, model.estimate
    own = learned.features[: len(labels.images)]
    # The network has learned these labels, so its own view counts only where none was held out.
    logits = TYPICAL_SCALE * labels.ridge(own).held_out_scores(own)
    held_out = np.flatnonzero(np.isin(labels.images, teacher.labels.images if teacher else []))
    if teacher:
        logits[held_out] = teacher.held_out
    rows = np.flatnonzero(labels.can_be_held_out)
    entries = [findings.entries[row] for row in labels.images[rows]]
    checked = Checked(entries, labels.indices[rows], logits[rows].softmax(dim=1).numpy())
    confusion = np.zeros((len(labels.classes),) * 2, int)
    np.add.at(confusion, (labels.indices[held_out], logits.argmax(dim=1).numpy()[held_out]), 1)

    views = findings.examples.transpose(0, 1, 3, 4, 2)
    views = (
        (255 * views).clip(0, 255).round().astype(np.uint8)
        if preprocessing.dtype == "uint8"
        else views
    )
    labeled = sum(entry.label is not None for entry in findings.entries)
    steps = model.settings["pretraining_steps"] + model.settings["label_steps"]
    _write(
        file,
        model,
        classes=[str(label) for label in labels.classes],
        checked=checked,
        confusion=confusion if estimate else None,
        mapped=_mapped(learned.features, labels.indices, steps // _STEPS_A_POINT),
        copies=find_duplicates(findings.entries, findings.hashes),
        left_out=findings.left_out,
        title="Training report",
        score=estimate,
        remark=estimate.basis if estimate else TOO_FEW,
        facts=f"{labeled:,} labeled and {len(findings.entries) - labeled:,} unlabeled images",
        views=findings.views,
        examples=np.reshape(
            encode_data_urls([*np.concatenate([*views])]), views.shape[:2]
        ).tolist(),
        curves={
            stage: (charts.trace_curve(p), p) for stage, p in findings.curves.items() if len(p) > 1
        },
    )


def write_test_report(
    file: OutputFile, model: Model, scores: Evaluation, outputs: Outputs, checked: Checked
) -> None:
    """`outputs` has the embeddings of the images that `scores` is of."""
    low, high = compute_wilson_interval(scores.accuracy, scores.images)
    overlap = f" It was trained on {scores.overlap:,} of them, which flatters it."
    _write(
        file,
        model,
        classes=scores.classes,
        checked=checked,
        confusion=np.array(scores.confusion),
        mapped=_mapped(torch.from_numpy(outputs.values), checked.truth, _MOST_ON_MAP),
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
    cells = [] if confusion is None else np.c_[np.argwhere(confusion), confusion[confusion > 0]]
    page = render_page(
        "report.html",
        classes=classes,
        colours=charts.choose_colours(len(classes)),
        preprocessing=model.preprocessing,
        totals=[] if confusion is None else confusion.sum(axis=1).tolist(),
        right=[] if confusion is None else confusion.diagonal().tolist(),
        cells=np.array(cells).tolist(),
        suspects=_suspects(checked, model.preprocessing.stack),
        left_out=[*left_out.items()],
        most_listed=_MOST_LISTED,
        **values,
    )
    with file.write() as draft:
        write_page(draft, page)


def _suspects(checked: Checked, stack: str | None) -> list[dict[str, Any]]:
    """The images whose labels are least likely, among those taken for another class."""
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


def _mapped(features: Tensor, labels: np.ndarray, count: int) -> list[tuple[float, float, int]]:
    """The places and classes of a sample; -1 for the unlabeled, whose rows follow the labeled."""
    count = int(np.clip(count, _LEAST_ON_MAP, _MOST_ON_MAP))
    rng, unlabeled = np.random.default_rng(0), np.arange(len(labels), len(features))
    others = unlabeled[: max(count // 2, count - len(labels))]
    rows = np.concatenate([others, rng.permutation(len(labels))[: count - len(others)]])
    classes = np.concatenate([labels, np.full(len(unlabeled), -1)])[rows]
    places = charts.embed_in_plane(features[rows]).astype(float).round(1)
    return [(x, y, index) for (x, y), index in zip(places.tolist(), classes.tolist(), strict=False)]
