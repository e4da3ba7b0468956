"""A linear SVM whose cost parameter is chosen by cross-validation."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_ITERATIONS = 30


class LinearSVM:
    """A one-vs-rest linear SVM with the squared hinge loss, like scikit-learn's LinearSVC.

    The features are standardised, and scaled so that a row has about unit length. All classes and
    folds are solved together, as the columns of one matrix.

    Args:
        costs: The values of C to choose among, rising.
        folds: For the cross-validation.
    """

    def __init__(self, costs: Sequence[float] = (0.3, 1, 3, 10, 30, 100), folds: int = 3) -> None:
        self.costs, self.folds = costs, folds

    def fit(self, X: Any, y: Any) -> Self:
        features = torch.as_tensor(X, dtype=torch.float32)
        self.classes_, indices = np.unique(y, return_inverse=True)
        deviation, self._mean = torch.std_mean(features, dim=0)
        self._scale = 1 / ((deviation + 0.01 * deviation.mean() + 1e-12) * len(deviation) ** 0.5)
        problem = _Problem(self.standardise(features), torch.from_numpy(indices))

        fold_of = np.argsort(np.argsort(indices, kind="stable")) % self.folds
        held_out = torch.from_numpy(fold_of[:, None] == np.arange(self.folds))
        weights, best = (
            problem.make_zero_weights(self.folds),
            (-1, 0.0, problem.make_zero_weights(1)),
        )
        for cost in self.costs:
            weights = problem.solve(cost, ~held_out, weights)
            right = int(problem.mark_correct(weights)[held_out].sum())
            if right >= best[0]:
                best = (right, cost, weights.mean(dim=1, keepdim=True))
            elif right < best[0] - 0.005 * len(features):
                break  # past the peak
        _, self.cost_, start = best
        weights = problem.solve(self.cost_, torch.ones(len(features), 1), start)
        self._weights = problem.to_feature_space(weights[:, 0])
        return self

    def standardise(self, X: Any) -> Tensor:
        """Standardise the features, and append a column of ones for the bias."""
        features = torch.as_tensor(X, dtype=torch.float32)
        return functional.pad((features - self._mean).mul_(self._scale), (0, 1), value=1.0)

    def decision_function(self, X: Any) -> np.ndarray:
        return (self.standardise(X) @ self._weights).numpy()

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.decision_function(X).argmax(axis=1)]


class _Problem:
    """The SVM problem in the examples' principal axes, where it is small and well conditioned.

    Weights have the shape (axes, subsets of the examples, classes).
    """

    def __init__(self, examples: Tensor, labels: Tensor) -> None:
        self._examples, self._labels = examples, labels
        self._signs = 2 * functional.one_hot(labels).float()[:, None] - 1
        self._wide = len(examples) < examples.shape[1]
        gram = examples @ examples.T if self._wide else examples.T @ examples
        variances, axes = torch.linalg.eigh(gram)
        real = variances > 1e-7 * variances.max()
        self._variances, self._axes = variances[real], axes[:, real]
        self._rotated = self._axes * self._variances.sqrt() if self._wide else examples @ self._axes

    def make_zero_weights(self, subsets: int) -> Tensor:
        return torch.zeros(len(self._variances), subsets, self._signs.shape[2])

    def mark_correct(self, weights: Tensor) -> Tensor:
        return self._score(weights).argmax(dim=2) == self._labels[:, None]

    def to_feature_space(self, weights: Tensor) -> Tensor:
        if self._wide:
            return self._examples.T @ (self._axes / self._variances.sqrt() @ weights)
        return self._axes @ weights

    def solve(self, cost: float, subsets: Tensor, start: Tensor) -> Tensor:
        """Minimise |w|²/2 + cost · Σ max(0, 1 - y w·x)² over each subset, (examples, subsets)."""
        # The curvature, were a quarter of the examples inside the margin.
        root = (1 + cost / 2 * self._variances).sqrt()[:, None, None]
        variable = (start * root).requires_grad_()
        solver = torch.optim.LBFGS(
            [variable], max_iter=_ITERATIONS, history_size=8, line_search_fn="strong_wolfe"
        )

        def compute_loss() -> Tensor:
            solver.zero_grad()
            weights = variable / root
            shortfall = (1 - self._signs * self._score(weights)).relu() * subsets[:, :, None]
            loss = weights.square().sum() / 2 + cost * shortfall.square().sum()
            loss.backward()
            return loss.detach()

        solver.step(compute_loss)
        return variable.detach() / root

    def _score(self, weights: Tensor) -> Tensor:
        return torch.tensordot(self._rotated, weights, dims=1)
