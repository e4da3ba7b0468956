"""Step 4 of `fit`: train the final model on the labels and the teacher's pseudo-labels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fewlabel.augment.windows import Indices
from fewlabel.fit.calibration import correct_prior
from fewlabel.fit.context import RunContext
from fewlabel.fit.labels import Labels
from fewlabel.fit.stacking import Teacher
from fewlabel.inference.head import Head, compute_margins
from fewlabel.models.ensemble import Ensemble
from fewlabel.models.ridge import PENALTY

_TRUSTED_SHARE = 0.7  # of the images that are taken for each class
_PSEUDO_TO_TRUE = 3  # at most, in weight


@dataclass(frozen=True)
class Student:
    """The final model, and its `features` of the probed labels and then of the teacher's pool."""

    network: Ensemble
    head: Head
    features: Tensor


def train_student(
    run: RunContext, teacher: Teacher, pool_logits: Tensor, labels: Labels, probed: Labels
) -> Student:
    """Fine-tune the teacher's encoders and refit its probes. `pool_logits` give pseudo-labels."""
    # Without prior correction, most images taken for a rare class would be of the common ones.
    logits = correct_prior(pool_logits)
    sure = select_confident(logits, _TRUSTED_SHARE)
    chosen = [teacher.pool[sure].tolist(), logits.argmax(dim=1).numpy()[sure].tolist()]
    pseudo = np.array(run.trainer.process_group.broadcast(chosen), np.int64)
    if count := pseudo.shape[1]:
        run.trainer.reporter.say(f"The teacher gives pseudo-labels to {count:,} images.")
    for encoder in teacher.shares:
        encoder.fine_tune(run, labels.extend(*pseudo), _weigh_labels(len(labels), count))

    taught, rows = probed.extend(*pseudo), np.concatenate([probed.images, teacher.pool])
    sample_weight = _weigh_labels(len(probed), count)
    blocks = {encoder: encoder.embed(run, rows) for encoder in teacher.shares}
    matrices = {e: torch.zeros(len(labels.classes), x.shape[1]).double() for e, x in blocks.items()}
    bias = torch.zeros(len(labels.classes)).double()
    for (encoder, width), weight in teacher.weights.items():
        features = encoder.embed(run, taught.images)[:, :width]
        # Pseudo-labels are noisy, so they need the stronger, usual penalty.
        penalty = PENALTY if count else encoder.settings.penalty
        matrix, offset = taught.fit_ridge(
            features, sample_weight=sample_weight, penalty=penalty
        ).to_linear()
        matrices[encoder][:, :width] += weight * matrix
        bias += weight * offset

    network = Ensemble(encoder.build_branch(run.images.preprocessing.size) for encoder in blocks)
    features = torch.cat([*blocks.values()], dim=1)
    with run.trainer.fork_rng("Head"):
        head = Head(network.width, len(labels.classes))
    head.load_linear(torch.cat([*matrices.values()], dim=1), bias, features)
    return Student(network.eval(), head.eval(), features)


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
