"""A disturbed label, projected back into the image (DisturbLabel, section 4.3)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class ProjectionObjective(nn.Module):
    """Optimises `images` until the classifier's output f is f(x) - disturbed + true.

    Training on the moved image with its true label is then like training on the original with its
    disturbed label. Only `images` is trained.
    """

    def __init__(
        self, classifier: nn.Module, images: Tensor, true: Tensor, disturbed: Tensor
    ) -> None:
        super().__init__()
        # Not a submodule, so that it stays in eval mode and out of the optimiser.
        self._classify = classifier.eval().requires_grad_(False).forward
        self.images = nn.Parameter(images.clone())
        output = self._classify(images).softmax(dim=1)
        shift = functional.one_hot(true, output.shape[1])
        self._target = output + shift - functional.one_hot(disturbed, output.shape[1])

    def forward(self, rng: np.random.Generator) -> Tensor:
        output = self._classify(self.images).softmax(dim=1)
        return torch.square(output - self._target).sum()
