"""Exemplar-CNN: Dosovitskiy, Springenberg and Brox, arXiv 1312.5242."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.augment import Views, Windows, to_device
from fewlabel.augment.transformations import Floats
from fewlabel.augment.windows import Indices
from fewlabel.models.network import Network

SEED_WINDOWS = (32, 40, 50, 62.5)  # the sides of the paper's seed patches, for views of 32 px
_VALIDATION_VIEWS = 2000


class CosineClassifier(nn.Module):
    """Scores each class by the cosine between its weights and the projected features.

    The weights start at zero, and their optimiser moves them a good part of the way to a view's
    features at each step. So a class starts from its first view, and is useful from then on.
    """

    _PROJECTED, _TEMPERATURE = 128, 0.1
    _STEP = 0.5  # what a view that is wholly misclassified adds to its class's unit weights

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.projection = nn.Sequential(
            nn.Linear(width, self._PROJECTED, bias=False),
            nn.BatchNorm1d(self._PROJECTED, affine=False),
        )
        self.weight = nn.Parameter(torch.zeros(classes, self._PROJECTED))

    def build_optimiser(self, batch: int) -> torch.optim.Optimizer:
        """Build the optimiser of the classes' weights, for a loss that is a mean over `batch`."""
        return torch.optim.SGD([self.weight], self._STEP * self._TEMPERATURE * batch)

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            with torch.no_grad():
                self.weight.div_(self.weight.norm(dim=1, keepdim=True).clamp_(min=1))
        directions = functional.normalize(self.projection(features))
        return functional.linear(directions / self._TEMPERATURE, self.weight)


class SurrogateObjective(nn.Module):
    """Treats each seed patch as a surrogate class, and classifies its augmented views.

    Args:
        samples: The number of fixed views of each seed (the paper's K), or None for fresh ones.
        classes: Each seed's class, where classes were merged.
        build_head: Builds the classifier, from the features' width and the number of classes.
    """

    def __init__(
        self,
        network: Network,
        views: Views,
        seeds: Windows,
        *,
        batch: int,
        samples: int | None = None,
        classes: Indices | None = None,
        build_head: Callable[[int, int], nn.Module] = nn.Linear,
    ) -> None:
        super().__init__()
        self._views, self._seeds, self._batch = views, seeds, batch
        self._samples = samples or 2**31
        self._classes = np.arange(len(seeds)) if classes is None else classes
        self.network = network
        self.seed_count, self.class_count = len(seeds), int(self._classes.max()) + 1
        self._active = self.seed_count
        self.head = build_head(network.width, self.class_count)
        self._key = int(torch.randint(2**62, ()))
        self.training_error = nn.Buffer(torch.ones(()))  # a running mean over about 20 steps

    def forward(self, rng: np.random.Generator) -> Tensor:
        seeds, samples = rng.integers([[self._active], [self._samples]], size=(2, self._batch))
        scores, classes = self._classify(seeds, samples)
        scores = scores[:, : self._active]
        # A tie among classes whose weights are still zero is no success.
        own = scores.gather(1, classes[:, None])[:, 0]
        right = (own == scores.amax(dim=1)) & (own != 0)
        self.training_error.lerp_(1 - right.float().mean(), 0.05)
        return functional.cross_entropy(scores, classes)

    def activate_seeds(self, count: int) -> None:
        """Train on the first `count` seeds alone. Merged classes need them all."""
        self._active = min(count, self.seed_count)

    def render_fixed_views(self, seeds: Indices, samples: Indices) -> Tensor:
        """Render view `samples[i]` of seed `seeds[i]`, which is the same at every call."""
        counters = (seeds << 32) + samples
        uniform = _hash_to_uniform(self._key, counters, self._views.random_numbers)
        return self._views.cut(self._seeds[seeds], uniform)

    @torch.no_grad()
    def measure_validation_error(self) -> float:
        """Measure the error on views that training never sees."""
        was_training, count = self.training, self.seed_count
        self.eval()
        wrong = 0
        for rows in np.array_split(np.arange(_VALIDATION_VIEWS), 8):
            scores, classes = self._classify(
                rows * count // _VALIDATION_VIEWS, self._samples + rows
            )
            wrong += int((scores.argmax(dim=1) != classes).sum())
        self.train(was_training)
        return wrong / _VALIDATION_VIEWS

    def _classify(self, seeds: Indices, samples: Indices) -> tuple[Tensor, Tensor]:
        scores = self.head(self.network(self.render_fixed_views(seeds, samples)))
        return scores, to_device(self._classes[seeds], scores.device)


def _hash_to_uniform(key: int, counters: Indices, width: int) -> Floats:
    """Hash each counter to `width` uniform numbers, by SplitMix64."""

    def mix(values: np.ndarray) -> np.ndarray:
        values = values * np.uint64(0x9E3779B97F4A7C15)
        values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
        return values ^ (values >> 31)

    starts = mix(counters.astype(np.uint64) + np.uint64(key))
    return (mix(starts[:, None] + np.arange(width, dtype=np.uint64)) >> 11) / 2.0**53
