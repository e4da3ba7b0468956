"""Turn classifiers' scores into calibrated probabilities."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from fewlabel.augment.windows import Indices
from fewlabel.inference.prevalence import estimate_shares

TYPICAL_SCALE = 6.0  # takes a ridge classifier's scores to about the logits of a softmax
_PRIOR_SPREAD = 1.5  # of a bias, or a weight's logarithm; or no mistakes would mean no doubt
EM_ROUNDS = 3  # stopped early, since a weak classifier's estimate of the shares drifts


def fit_stacking_weights(scores: Tensor, labels: Indices, prior: Tensor | None = None) -> Tensor:
    """Find the weights under which a sum of held-out `scores`, (n, classes, probes), is likeliest.

    This is stacking and temperature scaling in one. All classes count as equally common, and the
    fewer the labels, the nearer the weights stay to the proportions of `prior`.
    """
    prior = torch.ones(scores.shape[2]) if prior is None else prior
    typical = TYPICAL_SCALE * prior.double() / prior.sum()
    if not len(labels):
        return typical

    def compute_loss(logarithms: Tensor) -> Tensor:
        return compute_balanced_loss(scores @ (typical * logarithms.exp()), labels)

    return typical * _minimise(compute_loss, torch.zeros_like(typical), len(labels)).exp()


def measure_stacking_loss(scores: Tensor, labels: Indices, prior: Tensor | None = None) -> float:
    """Measure the cross-entropy of held-out `scores` under `fit_stacking_weights`."""
    weights = fit_stacking_weights(scores, labels, prior)
    return float(compute_balanced_loss(scores @ weights, labels))


def compute_balanced_loss(logits: Tensor, labels: Indices) -> Tensor:
    """Compute the cross-entropy, with every class weighing the same."""
    truth = torch.from_numpy(labels)
    shares = 1 / truth.bincount(minlength=logits.shape[1]).clamp(min=1).double()
    return functional.cross_entropy(logits, truth, shares)


def fit_biases(logits: Tensor, labels: Indices) -> Tensor:
    """Find the bias for each class under which held-out `logits` are likeliest.

    This is bias-corrected temperature scaling (Alexandari et al., 2020), without the temperature.
    """
    biases = torch.zeros(logits.shape[1], dtype=logits.dtype)
    return _minimise(lambda x: compute_balanced_loss(logits + x, labels), biases, len(labels))


def _minimise(compute_loss: Callable[[Tensor], Tensor], zeros: Tensor, count: int) -> Tensor:
    """Minimise a mean loss over `count` labels, under a normal prior around `zeros`."""
    values = zeros.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([values], max_iter=30, line_search_fn="strong_wolfe")

    def compute_posterior() -> Tensor:
        optimiser.zero_grad()
        loss = compute_loss(values) + (values / _PRIOR_SPREAD).square().sum() / (2 * count)
        loss.backward()
        return loss

    optimiser.step(compute_posterior)
    return values.detach()


def find_scale(logits: Tensor, confidence: float, weights: Tensor | None = None) -> float:
    """Find the factor with which `logits`, (n, classes), have this mean top probability."""
    weights = torch.ones(len(logits)) if weights is None else weights
    low, high = 0.01, 100.0
    for _ in range(20):
        scale = (low * high) ** 0.5
        mean = ((scale * logits).softmax(dim=1).amax(dim=1) * weights).sum() / weights.sum()
        low, high = (low, scale) if mean > confidence else (scale, high)
    return scale


def correct_prior(logits: Tensor) -> Tensor:
    """Move logits for equally common classes towards the shares that these images seem to have."""
    if not len(logits):
        return logits
    shares = estimate_shares(logits.softmax(dim=1).numpy(), EM_ROUNDS)
    return logits + torch.from_numpy(shares).log()
