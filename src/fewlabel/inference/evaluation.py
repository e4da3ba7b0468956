"""Score a classifier against labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, zip_longest

import numpy as np
import torch
from torch import Tensor

from fewlabel.data.images import Entry, make_no_labels_error, sort_classes, spelling_key
from fewlabel.data.reader import ImageSet, describe_failures
from fewlabel.errors import format_count, format_list
from fewlabel.inference.model import Model
from fewlabel.inference.parts import Outputs, apply_in_parts, join_parts
from fewlabel.inference.thresholds import (
    OperatingPoint,
    check_probability,
    compute_average_precision,
    count_contested,
    find_operating_point,
)
from fewlabel.models.near_copies import shrink_to_grey
from fewlabel.progress import Reporter, ShowProgress


@dataclass(frozen=True)
class ClassScore:
    """The scores of one class.

    `precision` is None for a class never predicted, and the others for one with no images.
    `at_recall` has the threshold for the recall that was asked for.
    """

    images: int
    recall: float | None
    precision: float | None
    average_precision: float | None = None
    at_recall: OperatingPoint | None = None


@dataclass(frozen=True)
class Evaluation:
    """The scores of a classifier on labeled images. Shares are from 0 to 1.

    `confusion[i][j]` counts the images of `classes[i]` that were taken for `classes[j]`.
    `new_classes`, which the model does not know, come last, and their images count as wrong.
    `overlap` counts the images whose pixels the model was trained on with a label, and
    `unlabeled_overlap` those that it saw without one. `near_copies` counts the further images that
    are changed copies of labeled ones. `accuracy_without_overlap` leaves those out too.
    """

    images: int
    accuracy: float
    balanced_accuracy: float
    per_class: dict[str, ClassScore]
    classes: list[str]
    confusion: list[list[int]]
    new_classes: list[str]
    left_out: dict[str, str]
    overlap: int
    unlabeled_overlap: int
    accuracy_without_overlap: float | None
    near_copies: int

    def __str__(self) -> str:
        lines = [
            f"Accuracy {_format_percent(self.accuracy)} on {format_count(self.images, 'image')}; "
            f"balanced accuracy {_format_percent(self.balanced_accuracy)}"
        ]
        if self.overlap or self.near_copies:
            copies = f", and on near-copies of {self.near_copies:,}" if self.near_copies else ""
            lines.append(
                f"Overlap: it was trained on {self.overlap:,} of them{copies}; "
                f"accuracy on the rest {_format_percent(self.accuracy_without_overlap)}"
            )
        if self.unlabeled_overlap:
            lines.append(f"Overlap: it saw {self.unlabeled_overlap:,} of them without a label")
        table = [["class", "images", "recall", "precision", "average precision"]]
        if any(score.at_recall for score in self.per_class.values()):
            table[0] += ["threshold", "its recall", "its precision"]
        for name, score in self.per_class.items():
            shares = (score.recall, score.precision, score.average_precision)
            table.append([name, f"{score.images:,}", *map(_format_percent, shares)])
            if point := score.at_recall:
                table[-1] += [
                    f"{point.threshold!r}",
                    *map(_format_percent, (point.recall, point.precision)),
                ]
        first, *widths = (max(map(len, column)) for column in zip_longest(*table, fillvalue=""))
        rows = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in table)
        return "\n".join([*lines, "", *rows])


def _format_percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


@dataclass(frozen=True)
class Checked:
    """Labeled images, with the indices of their true and predicted classes, and probabilities."""

    entries: Sequence[Entry]
    truth: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray


def evaluate(
    model: Model,
    entries: Sequence[Entry],
    device: torch.device,
    reporter: Reporter,
    recall: float | None = None,
) -> tuple[Evaluation, Outputs, Checked]:
    """Score a classifier. Also return the scored images' embeddings and probabilities."""
    recall = None if recall is None else check_probability("recall", recall)
    labeled = select_labeled(entries, reporter)
    model.require_head()
    outputs, is_copy = _embed_and_find_copies(model, labeled, device, reporter)
    if outputs.failures:
        reporter.warn(describe_failures(outputs.failures))
    classes, truth = index_labels(model, outputs.entries)
    predicted, probabilities = model.decide(model.classify_features(outputs.values))
    probabilities = np.pad(probabilities, ((0, 0), (0, len(classes) - len(model.classes))))
    checked = Checked(outputs.entries, truth, predicted, probabilities)
    scores = _compute_scores(model, outputs, is_copy, classes, checked, reporter, recall)
    return scores, outputs, checked


def select_labeled(entries: Sequence[Entry], reporter: Reporter) -> list[Entry]:
    """Keep the images that have a label, of which there must be some."""
    labeled = [entry for entry in entries if entry.label is not None]
    if not labeled:
        raise make_no_labels_error(len(entries))
    if len(labeled) < len(entries):
        reporter.warn(
            f"Left out {format_count(len(entries) - len(labeled), 'image')} with no label."
        )
    return labeled


def _embed_and_find_copies(
    model: Model, entries: Sequence[Entry], device: torch.device, reporter: Reporter
) -> tuple[Outputs, np.ndarray]:
    """Compute the features, and tell which images are near-copies of labeled training images."""

    def compute(images: ImageSet, show: ShowProgress) -> Tensor:
        is_copy = np.zeros(len(images.pixels), bool)
        if model.fingerprints:
            is_copy = model.fingerprints.find_copies(shrink_to_grey(images.pixels))
        features = model.compute_features(device, images, show)
        return torch.cat([features, torch.from_numpy(is_copy)[:, None]], dim=1)

    parts = apply_in_parts(compute, model.preprocessing, entries, reporter)
    outputs = join_parts(parts, len(entries))
    return replace(outputs, values=outputs.values[:, :-1]), outputs.values[:, -1] > 0


def index_labels(model: Model, entries: Sequence[Entry]) -> tuple[list[str], np.ndarray]:
    """List the model's classes and then any new ones, and index each entry's label in those."""
    known = [str(label) for label in model.classes]
    spellings = {spelling_key(name): name for name in known}
    truth = [spellings.setdefault(spelling_key(e.label), str(e.label)) for e in entries]
    classes = known + [str(name) for name in sort_classes(set(truth) - set(known))]
    places = {name: place for place, name in enumerate(classes)}
    return classes, np.array([places[name] for name in truth])


def _compute_scores(
    model: Model,
    outputs: Outputs,
    is_copy: np.ndarray,
    classes: list[str],
    checked: Checked,
    reporter: Reporter,
    recall: float | None,
) -> Evaluation:
    actual, probabilities = checked.truth, checked.probabilities
    known, new = classes[: len(model.classes)], classes[len(model.classes) :]
    if new:
        reporter.warn(
            f"The model lacks the classes {format_list(new)}. Their images count as wrong."
        )
    confusion, predicted = np.zeros((len(classes), len(classes)), int), checked.predicted
    np.add.at(confusion, (actual, predicted), 1)

    trained_on = np.isin(outputs.hashes, model.seen.labeled)
    is_copy = is_copy & ~trained_on
    for flags, what in (trained_on, ""), (is_copy, "near-copies of "):
        if flags.any():
            names = format_list(entry.name for entry in compress(outputs.entries, flags))
            reporter.warn(
                f"The model was trained on {what}{format_count(int(flags.sum()), 'image')} of "
                f"these, which flatters its scores: {names}."
            )
    right_on_new = (actual == predicted)[~(trained_on | is_copy)]

    totals = np.stack([confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)], axis=1)
    per_class = {
        name: ClassScore(images, right / images if images else None, right / said if said else None)
        for name, (right, images, said) in zip(classes, totals.tolist(), strict=True)
    }
    for place in np.unique(actual[actual < len(known)]):
        scores, wanted = probabilities[:, place], actual == place
        per_class[known[place]] = replace(
            per_class[known[place]],
            average_precision=compute_average_precision(scores, wanted),
            at_recall=None if recall is None else find_operating_point(scores, wanted, recall),
        )
    points = {place: s.at_recall for place, s in enumerate(per_class.values()) if s.at_recall}
    if contested := count_contested(probabilities, {c: p.threshold for c, p in points.items()}):
        reporter.say(
            f"Each threshold gives its recall when used alone. {format_count(contested, 'image')} "
            "would reach several, and can have only one class."
        )
    return Evaluation(
        images=len(actual),
        accuracy=float(confusion.trace() / len(actual)),
        balanced_accuracy=float(
            np.mean([score.recall for score in per_class.values() if score.recall is not None])
        ),
        per_class=per_class,
        classes=classes,
        confusion=confusion.tolist(),
        new_classes=new,
        left_out={entry.name: reason for entry, reason in outputs.failures.items()},
        overlap=int(trained_on.sum()),
        unlabeled_overlap=int(np.isin(outputs.hashes, model.seen.unlabeled).sum()),
        accuracy_without_overlap=float(right_on_new.mean()) if len(right_on_new) else None,
        near_copies=int(is_copy.sum()),
    )
