"""Step 5 of `fit`: calibrate the final model, and estimate its accuracy."""

from dataclasses import replace

import numpy as np
import torch

from fewlabel.errors import format_list
from fewlabel.fit.calibration import find_scale
from fewlabel.fit.early_exit import fit_early_exit
from fewlabel.fit.labels import Labels
from fewlabel.fit.self_training import Student
from fewlabel.fit.stacking import Teacher
from fewlabel.inference.estimate import (
    TOO_FEW,
    Estimate,
    has_enough_labels,
    weigh_against_selection,
)
from fewlabel.inference.head import compute_margins
from fewlabel.progress import Reporter

_STUDENT_GAIN = 0.1  # a student makes about this share fewer mistakes than its teacher


@torch.no_grad()
def calibrate(student: Student, teacher: Teacher, final: Teacher) -> None:
    """Scale the head's logits, so that its mean confidence on the pool is its expected accuracy.

    That lies between those of its `teacher` and of its own encoders, `final`, before they were
    taught. Then fit its early exit. With no pool, the head keeps the scale that stacking gave it.
    """
    if len(teacher.pool):
        head, pool = student.head, student.features[-len(teacher.pool) :]
        scale = find_scale(
            head(pool), (predict_confidence(teacher) + predict_confidence(final)) / 2
        )
        for weight in head.linear.parameters():
            weight.mul_(scale)
        head.early_exit = fit_early_exit(student.network, head, pool)


def predict_confidence(teacher: Teacher) -> float:
    """Predict the student's accuracy on the pool, which its mean confidence should equal.

    The teacher's probabilities are steady but run low, and its held-out accuracy is fair but noisy.
    """
    probabilities = teacher.pool_logits.softmax(dim=1)
    own = float(probabilities.amax(dim=1).mean())
    estimate = estimate_accuracy(teacher, probabilities.sum(dim=0).numpy())
    accuracy = (own + estimate.accuracy) / 2 if estimate else own
    return accuracy + _STUDENT_GAIN * min(accuracy, 1 - accuracy)


def estimate_accuracy(teacher: Teacher, counts: np.ndarray) -> Estimate | None:
    """Estimate the accuracy for classes with these `counts`. None if too few were held out."""
    labels, own = teacher.labels, teacher.labels.counts
    if not has_enough_labels(own):
        return None
    right = teacher.held_out.argmax(dim=1).numpy() == labels.indices
    margins = (compute_margins(x).numpy() for x in (teacher.held_out, teacher.pool_logits))
    selection = weigh_against_selection(*margins)
    weights = selection * counts[labels.indices] / own[labels.indices]
    estimate = Estimate.from_predictions(right, labels.indices, labels.groups, weights)
    return replace(estimate, reweighted=bool(np.ptp(selection)))


def announce_estimate(teacher: Teacher, labels: Labels, reporter: Reporter) -> Estimate | None:
    """Estimate the accuracy for images like the labeled ones, and tell the user."""
    estimate = estimate_accuracy(teacher, labels.counts)
    reporter.say(str(estimate or TOO_FEW))
    if estimate and len(missing := np.flatnonzero(teacher.labels.counts == 0)):
        names = format_list(repr(labels.classes[index]) for index in missing)
        reporter.warn(f"The estimate leaves out {names}, of which no label could be held out.")
    return estimate
