"""The evaluation protocols for Exemplar-CNN's features, one for each data set."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fewlabel.errors import FewlabelError
from fewlabel.papers.benchmark import Benchmark
from fewlabel.papers.datasets import RESERVED
from fewlabel.papers.exemplar.svm import LinearSVM

_REPEATS = 10
_TIMED_WIDTH = 5600

# The rows to train on and to test on, among the training images followed by the test images.
Draws = Iterator[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """A way to draw training and test images for the SVM.

    `paper` is the accuracy in arXiv 1312.5242, and `paper_by_class` its mean over classes.
    """

    name: str
    draws: Callable[[Benchmark, np.random.Generator], Draws]
    paper: float
    paper_by_class: float | None = None
    describe_departure: Callable[[Benchmark], str] = lambda data: ""  # from the paper's protocol
    seconds: float = 15  # about what its SVMs take on two cores, for `_TIMED_WIDTH` features
    growth: int = 1  # the power of the width that this time grows with

    def estimate_seconds(self, width: int) -> float:
        """Estimate the time of its SVMs on features of this width."""
        return self.seconds * (width / _TIMED_WIDTH) ** self.growth

    def evaluate(self, features: Tensor, data: Benchmark, seed: int) -> np.ndarray:
        """Fit an SVM on each draw, and return its accuracy and its mean per-class accuracy."""
        labels = np.concatenate([split.labels for split in (data.train, data.test) if split])
        scores = []
        for train, test in self.draws(data, np.random.default_rng(seed)):
            svm = LinearSVM().fit(features[train], labels[train])
            right = svm.predict(features[test]) == labels[test]
            by_class = [right[labels[test] == label].mean() for label in np.unique(labels[test])]
            scores.append((right.mean(), np.mean(by_class)))
        return np.array(scores)


def _list_test_rows(data: Benchmark) -> np.ndarray:
    return len(data.train) + np.arange(len(data.require_test()))


def _draw_folds(data: Benchmark, rng: np.random.Generator) -> Draws:
    """Yield the official folds, or where the data has none, ten draws of the same size."""
    if not data.folds:
        return _draw_per_class(data, 100, rng)
    return ((fold, _list_test_rows(data)) for fold in data.folds)


def _describe_folds(data: Benchmark) -> str:
    return "" if data.folds else " Draws of up to 100 a class stand in for the official folds."


def _draw_per_class(data: Benchmark, each: int, rng: np.random.Generator) -> Draws:
    for _ in range(_REPEATS):
        rows = [members[:each] for members in data.train.shuffle_by_class(rng)]
        yield np.concatenate(rows), _list_test_rows(data)


def _draw_all(data: Benchmark, rng: np.random.Generator) -> Draws:
    yield np.arange(len(data.train)), _list_test_rows(data)


def _draw_caltech(data: Benchmark, rng: np.random.Generator) -> Draws:
    """Yield draws of 30 training images and up to 50 test images for each class.

    The images reserved for validation are among the 30 in every draw, so none is ever tested on.
    """
    fixed, train = (0, 2 * RESERVED // 3) if data.validating else (RESERVED, 30)
    labels = data.train.labels
    by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    if all(len(rows) <= train for rows in by_class):
        raise FewlabelError(f"No class has over {train} images, so none is left to test on.")
    for _ in range(_REPEATS):
        members = [np.concatenate([r[:fixed], rng.permutation(r[fixed:])]) for r in by_class]
        yield (
            np.concatenate([rows[:train] for rows in members]),
            np.concatenate([rows[train:][:50] for rows in members]),
        )


def _describe_caltech(data: Benchmark) -> str:
    if data.validating:
        return f" Each draw splits a class's {RESERVED} reserved images, two thirds for training."
    return f" {RESERVED} of a class's 30 training images are the same in every draw."


STL10 = Protocol(
    name="STL-10, 10 folds",
    draws=_draw_folds,
    paper=0.674,
    describe_departure=_describe_folds,
)
CIFAR10_REDUCED = Protocol(
    name="CIFAR-10, 400 a class",
    draws=lambda data, rng: _draw_per_class(data, 400, rng),
    paper=0.693,
    seconds=150,
)
CIFAR10 = Protocol(name="CIFAR-10", draws=_draw_all, paper=0.775, seconds=200, growth=2)
CALTECH101 = Protocol(
    name="Caltech-101, 30 a class",
    draws=_draw_caltech,
    paper=0.766,
    paper_by_class=0.741,
    describe_departure=_describe_caltech,
    seconds=240,
)
