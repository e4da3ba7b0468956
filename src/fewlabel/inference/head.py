"""The linear classifier on a model's features."""

import torch
from torch import Tensor, nn


class EarlyExit(nn.Module):
    """The rule by which a head answers from its `quick` features alone: a cascade.

    It does so where the best class then leads by over `margin`, and multiplies those logits by
    `scale`. The other features count as average, and need not be computed.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.quick = nn.Buffer(torch.zeros(width))
        self.margin = nn.Buffer(torch.tensor(torch.inf))
        self.scale = nn.Buffer(torch.tensor(1.0))

    def is_sure(self, logits: Tensor) -> Tensor:
        """Tell for each row of the quick logits whether it is the answer."""
        return compute_margins(logits) > self.margin


class Head(nn.Module):
    """A linear classifier on normalised features."""

    def __init__(self, width: int, classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width, affine=False)
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(width, classes)
        self.early_exit: EarlyExit | None = None

    def forward(self, features: Tensor) -> Tensor:
        logits = self.linear(self.dropout(self.norm(features)))
        if not (rule := self.early_exit):
            return logits
        quick = self.score_quickly(features, rule)
        return torch.where(rule.is_sure(quick)[:, None], rule.scale * quick, logits)

    def score_quickly(self, features: Tensor, rule: EarlyExit) -> Tensor:
        """Compute the logits from the rule's quick features alone."""
        return self.linear(self.norm(features) * rule.quick)

    @torch.no_grad()
    def load_linear(self, weight: Tensor, bias: Tensor, features: Tensor) -> None:
        """Compute this linear function of the features, normalising by those of a sample."""
        variance, mean = torch.var_mean(features, dim=0, correction=0)
        self.linear.weight.copy_(weight * (variance + self.norm.eps).sqrt())
        self.linear.bias.copy_(bias + weight @ mean.to(weight.dtype))
        self.norm.running_var, self.norm.running_mean = (
            each.to(self.linear.weight.device) for each in (variance, mean)
        )


def compute_margins(scores: Tensor) -> Tensor:
    """Compute how far each row's best class leads its second."""
    best = scores.topk(2).values
    return best[:, 0] - best[:, 1]
