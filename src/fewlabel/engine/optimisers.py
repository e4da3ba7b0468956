"""The Muon optimiser, and its pairing with Adam."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer


class Muon(Optimizer):
    """Muon for convolution filters: Nesterov momentum, orthogonalised before each step.

    After Jordan et al., "Muon: an optimizer for hidden layers in neural networks". The filters
    are held at unit norm in place of weight decay, so batch normalisation must follow them.
    PyTorch's own takes only matrices, and always uses bfloat16, which most processors emulate.
    """

    def __init__(self, filters: Iterable[Tensor], lr: float, momentum: float = 0.9) -> None:
        super().__init__(filters, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for filters in group["params"]:
                state = self.state[filters]
                if not state:
                    state["velocity"] = torch.zeros_like(filters)
                velocity = state["velocity"].mul_(group["momentum"]).add_(filters.grad)
                # With channels last, this is a matrix without a copy.
                update = filters.grad.add(velocity, alpha=group["momentum"]).permute(0, 2, 3, 1)
                update = orthogonalise(update.flatten(1)).reshape(update.shape)
                filters.mul_(len(filters) ** 0.5 / filters.norm())
                filters.sub_(update.permute(0, 3, 1, 2), alpha=group["lr"])


def orthogonalise(matrix: Tensor, iterations: int = 3) -> Tensor:
    """Bring a matrix's singular values towards 1, by Newton-Schulz iteration.

    The iteration runs on the small Gram matrix, so the wide one is multiplied only twice.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T, iterations).T
    matrix = matrix / (matrix.norm() + 1e-7)
    gram = matrix @ matrix.T
    factors = []
    for left in reversed(range(iterations)):
        factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal().add_(3.4445)
        factors.append(factor)
        if left:
            gram = factor @ gram @ factor
    return torch.linalg.multi_dot([*reversed(factors), matrix.to(gram.dtype)])


def build_muon_and_adam(
    module: nn.Module, muon_rate: float = 0.03, adam_rate: float = 4e-3
) -> list[Optimizer]:
    """Build Muon for the convolutions that batch normalisation follows, and Adam for the rest."""
    filters: list[Tensor] = []
    latest = None
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            latest = layer.weight
        elif isinstance(layer, nn.BatchNorm2d) and latest is not None:
            filters.append(latest)
            latest = None
    rest = [weight for weight in module.parameters() if all(weight is not f for f in filters)]
    adam = AdamW(rest, adam_rate, weight_decay=0, fused=True)
    return [Muon(filters, muon_rate), adam] if filters else [adam]
