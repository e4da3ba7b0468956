"""DisturbLabel: Xie, Wang, Wei, Wang and Tian, CVPR 2016."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fewlabel.errors import FewlabelError


class DisturbLabelLoss(nn.CrossEntropyLoss):
    """Cross-entropy against labels of which a random share is replaced at each call.

    With probability `alpha`, a label is replaced by one drawn uniformly from all C classes, so
    the true label keeps the probability 1 - alpha (C - 1) / C. In eval mode nothing is replaced.

    Args:
        alpha: The noise rate, from 0 to 1.
        groups: For each class, the group that it belongs to. A label then stays inside its
            group, and C is that group's size.
        weight, ignore_index, reduction, label_smoothing: As in `torch.nn.CrossEntropyLoss`.

    Shapes:
        Scores of (C), (N, C) or (N, C, ...), and class indices of (), (N) or (N, ...).

    Example:
        >>> criterion = DisturbLabelLoss(alpha=0.1)
        >>> loss = criterion(torch.randn(8, 10), torch.randint(10, (8,)))
    """

    def __init__(
        self,
        alpha: float = 0.1,
        *,
        groups: Sequence[int] | Tensor | None = None,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(
            weight, ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing
        )
        if not 0 <= alpha <= 1:
            raise FewlabelError(f"alpha is {alpha}, but it is a probability: from 0 to 1.")
        self.alpha = alpha
        self.groups = None if groups is None else nn.Buffer(torch.as_tensor(groups))

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if self.training and self.alpha:
            target = self.disturb(target, classes=input.shape[min(1, input.ndim - 1)])
        return super().forward(input, target)

    def disturb(self, labels: Tensor, classes: int) -> Tensor:
        """Return a copy of `labels` in which each is redrawn with probability `alpha`."""
        if labels.is_floating_point():
            raise FewlabelError("DisturbLabel takes class indices, not probabilities.")
        # An ignored label stays ignored, and one out of range stays for the loss to refuse.
        valid = (labels != self.ignore_index) & (labels >= 0) & (labels < classes)
        if self.groups is None:
            drawn = torch.randint_like(labels, classes)
        elif len(self.groups) == classes:
            groups = self.groups.to(labels.device)
            same_group = groups[labels.where(valid, 0).long().reshape(-1, 1)] == groups
            drawn = same_group.float().multinomial(1).view_as(labels)
        else:
            raise FewlabelError(f"groups has {len(self.groups)} entries for {classes} classes.")
        chosen = torch.rand(labels.shape, device=labels.device) < self.alpha
        return torch.where(chosen & valid, drawn, labels)

    def extra_repr(self) -> str:
        return f"alpha={self.alpha}"
