"""Train a classifier from scratch as the DisturbLabel paper does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fewlabel.augment import Transformations, Views
from fewlabel.augment.windows import Indices
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.engine.budget import Budget
from fewlabel.engine.schedules import Schedule, compute_trapezoid_factor
from fewlabel.engine.trainer import Trainer
from fewlabel.inference.runtime import compute_outputs
from fewlabel.models.network import Network
from fewlabel.models.notation import split_notation
from fewlabel.objectives.disturb_label import DisturbLabelLoss
from fewlabel.objectives.supervised import SupervisedObjective
from fewlabel.papers.benchmark import Split
from fewlabel.papers.optimisation import RecordingSchedule, build_sgd, build_step_schedule

_WEIGHT_DECAY = 5e-4
_SHORTENED_RATE = 0.03
SHORTENED = f"a shortened schedule (a rate that rises to {_SHORTENED_RATE} and falls to 0)"
_CURVE_POINTS, _CURVE_IMAGES = 19, 5000


@dataclass(frozen=True, kw_only=True)
class DisturbSettings:
    """The settings of a DisturbLabel run.

    `network` gets a closing FC layer for the classes, unless it has one. `epochs` and `rate` define
    the whole schedule; a shortened one has its own.
    """

    network: str
    alpha: float = 0.0
    dropout: bool = True  # False takes the network's D layers out
    soft_labels: bool = False  # the mean of the disturbed labels, in place of a draw
    groups: Sequence[int] | None = None
    crop: int | None = None  # random crops of this side in training, the central one in testing
    flips: bool = False
    epochs: Sequence[int] = (40, 20, 20, 20)  # each at a tenth of the rate before
    rate: float = 1e-3
    batch: int = 100

    def count_steps(self, images: int) -> int:
        """Count the steps of the whole schedule, for this many training images."""
        return max(1, sum(self.epochs) * images // self.batch)


class CentralCrop(nn.Module):
    """Crops the central square of this `side`."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self._side = side

    def forward(self, images: Tensor) -> Tensor:
        margin = (images.shape[-1] - self._side) // 2
        return images[..., margin : margin + self._side, margin : margin + self._side]


@dataclass(frozen=True)
class TrainingResult:
    """A trained classifier. `curve`, if asked for, has rows of step, training and test error."""

    classifier: nn.Module
    steps: int
    curve: np.ndarray | None


def build_network(settings: DisturbSettings, preprocessing: Preprocessing, classes: int) -> Network:
    """Build the network of `settings`, with or without Dropout, ending in the class scores."""
    words = [
        word for word in split_notation(settings.network) if settings.dropout or word[:1] != "D"
    ]
    notation = "-".join(words).removesuffix(f"-FC{classes}") + f"-FC{classes}"
    return Network(notation, bands=preprocessing.bands, size=settings.crop or preprocessing.size)


def train_disturbed(
    trainer: Trainer,
    train: Split,
    preprocessing: Preprocessing,
    settings: DisturbSettings,
    *,
    classes: int,
    budget: Budget,
    shortened: bool = False,
    curve_on: Split | None = None,
) -> TrainingResult:
    """Train with the stepped schedule, or if `shortened`, with one that suits few epochs."""
    device, side = trainer.hardware.device, settings.crop or preprocessing.size
    augmentations = Transformations(
        crop=(side / preprocessing.size,) * 2,
        crop_places=preprocessing.size - side + 1,
        flip_horizontal=settings.flips,
    )
    views = Views(torch.from_numpy(train.pixels).to(device), preprocessing, augmentations, side)
    with trainer.fork_rng("Network"):
        network = build_network(settings, preprocessing, classes).to(device)
    network.measure_inputs(views.sample())
    classifier = nn.Sequential(CentralCrop(side), network)

    criterion: nn.Module = DisturbLabelLoss(settings.alpha, groups=settings.groups)
    if settings.soft_labels:
        criterion = nn.CrossEntropyLoss(label_smoothing=settings.alpha)
    rows = np.arange(len(train))
    objective = SupervisedObjective(
        classifier, criterion, views, rows, train.labels, batch=settings.batch
    )
    schedule: Schedule = (
        compute_trapezoid_factor if shortened else build_step_schedule(settings.epochs)
    )
    if curve_on:
        samples = [split.thin(_CURVE_IMAGES) for split in (train, curve_on)]

        def measure_errors() -> list[float]:
            found = [measure_error(classifier, split, preprocessing) for split in samples]
            classifier.train()
            return found

        schedule = RecordingSchedule(schedule, measure_errors, _CURVE_POINTS, width=2)

    rate = _SHORTENED_RATE if shortened else settings.rate
    optimisers = build_sgd(objective.to(device), rate, _WEIGHT_DECAY)
    steps = trainer.train("Training", objective, optimisers, schedule, budget)
    return TrainingResult(
        classifier,
        steps,
        schedule.rows.numpy() if isinstance(schedule, RecordingSchedule) else None,
    )


def predict_probabilities(
    classifier: nn.Module, split: Split, preprocessing: Preprocessing
) -> np.ndarray:
    """Predict the class probabilities of a split's images."""
    pixels = torch.from_numpy(split.pixels).to(next(classifier.parameters()).device)
    return compute_outputs(classifier, pixels, preprocessing).softmax(dim=1).numpy()


def measure_error(classifier: nn.Module, split: Split, preprocessing: Preprocessing) -> float:
    """Measure a classifier's error on a split."""
    return compute_error(predict_probabilities(classifier, split, preprocessing), split.labels)


def compute_error(probabilities: np.ndarray, labels: np.ndarray, top: int = 1) -> float:
    """Compute the share of the labels that are not among the `top` likeliest classes."""
    likeliest = np.argsort(-probabilities, axis=1)[:, :top]
    return float((likeliest != labels[:, None]).all(axis=1).mean())


def corrupt_labels(labels: Indices, alpha: float, rng: np.random.Generator) -> Indices:
    """Replace each label by a wrong one with probability `alpha` (section 4.2)."""
    classes = labels.max() + 1
    wrong = (labels + rng.integers(1, classes, len(labels))) % classes
    return np.where(rng.random(len(labels)) < alpha, wrong, labels)
