"""Step 5 of `fit`: calibrate the final model and estimate its accuracy, from held-out labels."""

from dataclasses import replace

import numpy as np
import torch

from fewlabel.engine.distributed import ProcessGroup
from fewlabel.errors import format_list
from fewlabel.fit.calibration import EM_ROUNDS, compute_balanced_loss, find_scale, fit_biases
from fewlabel.fit.cross_validation import HeldOut
from fewlabel.fit.self_training import Student
from fewlabel.inference.estimate import TOO_FEW, Estimate, balance_weights, has_enough_labels
from fewlabel.inference.head import Head
from fewlabel.inference.prevalence import estimate_shares
from fewlabel.progress import Reporter

# Below this ratio of the commonest class to the rarest, the correction would be mostly noise.
_CLEARLY_UNEQUAL = 3.0
_BIAS_FOLDS = 5


@torch.no_grad()
def calibrate(head: Head, held_out: HeldOut, process_group: ProcessGroup) -> HeldOut:
    """Calibrate the head, and return the held-out predictions as they then are.

    With too few labels, it keeps the scale that stacking gave it.
    """
    if not has_enough_labels(held_out.labels.counts):
        return held_out
    held_out = _match_confidence(head, held_out)
    # A class that fills the pool attracts doubtful images, which would mislead every count.
    labels, logits = held_out.labels, held_out.logits
    folds, unbiased = labels.assign_folds(_BIAS_FOLDS, np.random.default_rng(0)), logits.clone()
    for fold in np.unique(folds):
        others = torch.from_numpy(folds != fold)
        unbiased[~others] += fit_biases(logits[others], labels.indices[folds != fold])
    before, after = (compute_balanced_loss(each, labels.indices) for each in (logits, unbiased))
    if not process_group.broadcast(bool(after < before and labels.counts.all())):
        return held_out
    head.linear.bias.add_(fit_biases(logits, labels.indices))
    return _match_confidence(head, replace(held_out, logits=unbiased))


def _match_confidence(head: Head, held_out: HeldOut) -> HeldOut:
    """Scale the logits, so that the mean confidence on the held-out labels is their accuracy."""
    weights, count = (
        balance_weights(held_out.weights, held_out.labels.indices),
        len(held_out.labels),
    )
    # Half a mistake is added, or a run without any would leave no doubt.
    accuracy = (count * np.average(held_out.right, weights=weights) + 0.5) / (count + 1)
    scale = find_scale(held_out.logits, accuracy, torch.from_numpy(weights))
    for weight in head.linear.parameters():
        weight.mul_(scale)
    return replace(held_out, logits=scale * held_out.logits)


@torch.no_grad()
def estimate_pool_shares(
    student: Student, estimate: Estimate | None, reporter: Reporter
) -> np.ndarray | None:
    """Estimate the classes' shares of the unlabeled images.

    None unless they are clearly unequal, and the model is clearly better than chance.
    """
    if not (len(student.pool) and estimate and estimate.low > 1 / student.head.linear.out_features):
        return None
    probabilities = student.head(student.pool).softmax(dim=1).numpy()
    counts = len(probabilities) * estimate_shares(probabilities, EM_ROUNDS)
    shares = (counts + 1) / (counts + 1).sum()  # so that no class is impossible
    if shares.max() < _CLEARLY_UNEQUAL * shares.min():
        return None
    reporter.say(
        f"The classes seem to make up from {shares.min():.1%} to {shares.max():.1%} of the "
        "unlabeled images. The confidence allows for that."
    )
    return shares


def announce_estimate(held_out: HeldOut, reporter: Reporter) -> Estimate | None:
    """Estimate the balanced accuracy, and tell the user. None if too few labels were held out."""
    labels = held_out.labels
    if not has_enough_labels(labels.counts):
        reporter.say(TOO_FEW)
        return None
    right, weights = held_out.right, held_out.weights
    estimate = Estimate.from_predictions(right, labels.indices, labels.groups, weights)
    reporter.say(str(estimate))
    if len(missing := np.flatnonzero(labels.counts == 0)):
        names = format_list(repr(labels.classes[index]) for index in missing)
        reporter.warn(f"The estimate leaves out {names}, of which no label could be held out.")
    return estimate
