"""Turn classifiers' scores into probabilities that mean what they say."""

import torch
from torch import Tensor
from torch.nn import functional

from fewlabel.augment.windows import Indices

TYPICAL_SCALE = 6.0  # takes a ridge classifier's scores to about those of a softmax
_PRIOR_SPREAD = 1.5  # of a weight's logarithm; without a prior, no mistakes would mean no doubt
_ROUNDS_FOR_SHARES = 3


def blend(scores: Tensor, labels: Indices) -> Tensor:
    """The weights under which a sum of held-out `scores`, (n, classes, classifiers), is likeliest.

    This is temperature scaling and stacking in one. All classes count as equally common.
    """
    truth, typical = torch.from_numpy(labels), TYPICAL_SCALE / scores.shape[2]
    shares = 1 / truth.bincount(minlength=scores.shape[1]).clamp(min=1).double()
    logarithms = torch.zeros(scores.shape[2], dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([logarithms], max_iter=30, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = functional.cross_entropy(scores @ (typical * logarithms.exp()), truth, shares)
        value = value + (logarithms / _PRIOR_SPREAD).square().sum() / (2 * len(truth))
        value.backward()
        return value

    optimiser.step(loss)
    return typical * logarithms.detach().exp()


def scale_for(scores: Tensor, confidence: float) -> float:
    """The factor with which `scores`, (n, classes), have this mean top probability."""
    low, high = TYPICAL_SCALE / 100, TYPICAL_SCALE * 100
    for _ in range(20):
        scale = (low * high) ** 0.5
        too_sure = (scale * scores).softmax(dim=1).amax(dim=1).mean() > confidence
        low, high = (low, scale) if too_sure else (scale, high)
    return scale


def correct_prior(logits: Tensor) -> Tensor:
    """Logits for equally common classes, moved towards the shares that these images seem to have.

    This is expectation-maximisation, stopped early, since a weak classifier's shares drift.
    """
    moved = logits
    for _ in range(_ROUNDS_FOR_SHARES):
        moved = logits + moved.softmax(dim=1).mean(dim=0).log()
    return moved


def margins(scores: Tensor) -> Tensor:
    """How far each row's best class leads its second."""
    first, second = scores.topk(2).values.T
    return first - second


def surest(scores: Tensor, share: float) -> Indices:
    """The rows with the widest margins: this share of those that are taken for each class.

    So no class is assumed to be as common as another, and a hard one is not crowded out.
    """
    order = margins(scores).argsort(descending=True, stable=True)
    guesses = scores.argmax(dim=1)[order]
    members = (order[guesses == index] for index in range(scores.shape[1]))
    return torch.cat([rows[: int(share * len(rows))] for rows in members]).sort().values.numpy()
