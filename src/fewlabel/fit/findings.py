"""What a run has found out besides its model: all that a report shows."""

from dataclasses import dataclass

import numpy as np

from fewlabel.data.images import Entry
from fewlabel.fit.learning import Learned
from fewlabel.inference.model import Model


@dataclass(frozen=True)
class Findings:
    """`examples` is (images, views, bands, side, side), with each image unchanged as its first."""

    entries: list[Entry]
    hashes: np.ndarray
    left_out: dict[str, str]
    learned: Learned
    views: str
    examples: np.ndarray
    curves: dict[str, list[tuple[int, float]]]


@dataclass(frozen=True)
class Trained:
    """A pretrained model has no `findings`."""

    model: Model
    findings: Findings | None = None
