"""Step 4 of `fit`: train the final model on the labels and the teacher's pseudo-labels."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fewlabel.augment.windows import Indices
from fewlabel.fit.calibration import correct_prior
from fewlabel.fit.context import RunContext
from fewlabel.fit.encoders import Encoder
from fewlabel.fit.labels import Labels
from fewlabel.fit.stacking import Teacher
from fewlabel.inference.head import Head, compute_margins
from fewlabel.models.ensemble import Ensemble
from fewlabel.models.ridge import PENALTY

_TRUSTED_SHARE = 0.7  # of the images that are taken for each class
_PSEUDO_TO_TRUE = 3  # at most, in weight


@dataclass(frozen=True)
class Student:
    """The final model, and its `features` of the probed labels and then of the teacher's pool.

    `pool` has the pool's alone, and `pseudo_labels` is how many of those it has learned.
    """

    network: Ensemble
    head: Head
    features: Tensor
    pool: Tensor
    pseudo_labels: int


def train_student(
    run: RunContext, teacher: Teacher, pool_logits: Tensor, labels: Labels, probed: Labels
) -> Student:
    """Fine-tune the teacher's encoders and refit its probes. `pool_logits` give pseudo-labels."""
    chosen = choose_pseudo_labels(teacher.pool, pool_logits)
    pseudo = np.array(run.trainer.process_group.broadcast(chosen.tolist()), np.int64)
    if count := pseudo.shape[1]:
        run.trainer.reporter.say(f"The teacher gives pseudo-labels to {count:,} images.")
    for encoder in teacher.shares:
        encoder.fine_tune(run, labels.extend(*pseudo), _weigh_labels(len(labels), count))

    rows = np.concatenate([probed.images, teacher.pool])
    features = torch.cat([encoder.embed(run, rows) for encoder in teacher.shares], dim=1)
    weight, bias = fit_linear_head(run, teacher, {e: e for e in teacher.shares}, probed, pseudo)
    size = run.images.preprocessing.size
    network = Ensemble(encoder.build_branch(size) for encoder in teacher.shares)
    with run.trainer.fork_rng("Head"):
        head = Head(network.width, len(labels.classes))
    head.load_linear(weight, bias, features)
    return Student(network.eval(), head.eval(), features, features[len(probed) :], count)


def choose_pseudo_labels(pool: Indices, logits: Tensor) -> Indices:
    """Return the rows of the pool's surest images above their classes: (2, images)."""
    # Without prior correction, most images taken for a rare class would be of the common ones.
    logits = correct_prior(logits)
    sure = select_confident(logits, _TRUSTED_SHARE)
    return np.stack([pool[sure], logits.argmax(dim=1).numpy()[sure]])


def fit_linear_head(
    run: RunContext,
    teacher: Teacher,
    encoders: Mapping[Encoder, Encoder],
    labels: Labels,
    pseudo: Indices,
) -> tuple[Tensor, Tensor]:
    """Fit the teacher's probes on labels and pseudo-labels, and sum them into a weight and a bias.

    `encoders` has the one that stands in for each of the teacher's.
    """
    taught, classes = labels.extend(*pseudo), len(labels.classes)
    sample_weight = _weigh_labels(len(labels), pseudo.shape[1])
    matrices = {e: torch.zeros(classes, e.network.width).double() for e in encoders}
    bias = torch.zeros(classes).double()
    for (encoder, width), weight in teacher.weights.items():
        features = encoders[encoder].embed(run, taught.images)[:, :width]
        # Pseudo-labels are noisy, so they need the stronger, usual penalty.
        penalty = PENALTY if pseudo.size else encoder.settings.penalty
        ridge = taught.fit_ridge(features, sample_weight=sample_weight, penalty=penalty)
        matrix, offset = ridge.to_linear()
        matrices[encoder][:, :width] += weight * matrix
        bias += weight * offset
    return torch.cat([*matrices.values()], dim=1), bias


def select_confident(logits: Tensor, share: float) -> Indices:
    """Select the rows with the widest margins: this share of those taken for each class.

    So no class is assumed to be as common as another, and a hard one is not crowded out.
    """
    order = compute_margins(logits).argsort(descending=True, stable=True)
    guesses = logits.argmax(dim=1)[order]
    members = (order[guesses == index] for index in range(logits.shape[1]))
    return torch.cat([rows[: int(share * len(rows))] for rows in members]).sort().values.numpy()


def _weigh_labels(true: int, pseudo: int) -> np.ndarray:
    """Weigh true labels and then pseudo-labels, so that the true ones are never drowned."""
    return np.repeat([max(1, pseudo / (_PSEUDO_TO_TRUE * true)), 1], [true, pseudo])
