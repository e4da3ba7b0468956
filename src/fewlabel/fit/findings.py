"""The result of a run: its model, and what the report shows."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fewlabel.data.images import Entry
from fewlabel.fit.cross_validation import HeldOut
from fewlabel.fit.labels import Labels
from fewlabel.inference.model import Model


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What `fit` learned about the data. It names the user's images, so no model holds it."""

    entries: list[Entry]
    hashes: np.ndarray
    left_out: dict[str, str]  # the images that could not be used, with the reasons
    labels: Labels
    features: Tensor  # the model's, of `labels` and then of unlabeled images
    held_out: HeldOut
    novelty: dict[int, float]  # the scores of unlabeled images, by their rows
    augmentations: tuple[str, np.ndarray] | None  # in words, and as `Encoder.draw_examples` shows
    curves: dict[str, list[tuple[int, float]]]


@dataclass(frozen=True)
class Trained:
    """A trained model. That of `pretrain` has no `findings`."""

    model: Model
    findings: Findings | None = None
