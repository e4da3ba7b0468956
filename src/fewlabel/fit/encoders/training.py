"""The training steps that the trainable encoders share."""

import numpy as np
from torch import nn

from fewlabel.augment import Views
from fewlabel.engine.optimisers import build_muon_and_adam
from fewlabel.engine.schedules import compute_trapezoid_factor
from fewlabel.fit.calibration import TYPICAL_SCALE
from fewlabel.fit.context import RunContext
from fewlabel.fit.encoders.base import Encoder
from fewlabel.fit.labels import Labels
from fewlabel.inference.head import Head
from fewlabel.objectives.disturb_label import DisturbLabelLoss
from fewlabel.objectives.supervised import SupervisedObjective

_LABELS_FOR_HEAD = 1000


def train_stage(run: RunContext, encoder: Encoder, stage: str, objective: nn.Module) -> None:
    """Train the encoder's network on `objective` for the stage's budget, with Muon and Adam."""
    optimisers = build_muon_and_adam(objective.to(run.trainer.hardware.device))
    run.trainer.train(stage, objective, optimisers, compute_trapezoid_factor, run.plan.allot(stage))
    encoder.forget_embeddings()


def build_supervised_objective(
    run: RunContext,
    encoder: Encoder,
    labels: Labels,
    views: Views,
    *,
    batch: int,
    sample_weight: np.ndarray | None,
    warm_start: bool = True,
) -> SupervisedObjective:
    """Put a head on the encoder's network, to be trained with DisturbLabel and Dropout.

    With `warm_start` the head begins as a linear probe, since a random head's first gradients
    would undo what pretraining has taught.
    """
    with run.trainer.fork_rng("Head") as rng:
        head = Head(encoder.network.width, len(labels.classes), run.options.dropout)
        sample = labels.sample(_LABELS_FOR_HEAD, rng)
    if warm_start:
        features = encoder.embed(run, sample.images)
        weight, bias = sample.fit_ridge(features).to_linear()
        head.load_linear(TYPICAL_SCALE * weight, TYPICAL_SCALE * bias, features)
    return SupervisedObjective(
        nn.Sequential(encoder.network, head),
        DisturbLabelLoss(run.options.alpha),
        views,
        labels.images,
        labels.indices,
        batch=run.trainer.process_group.split_batch(batch),
        balanced=True,
        sample_weight=sample_weight,
    )
