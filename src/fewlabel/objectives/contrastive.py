"""Contrastive pretraining, as in SimCLR (arXiv 2002.05709)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.augment import Views, Windows
from fewlabel.engine.distributed import SINGLE_PROCESS, ProcessGroup

_HIDDEN, _PROJECTED = 512, 128
_VIEWS_PER_SEED = 4
_TEMPERATURE = 0.2


class ContrastiveObjective(nn.Module):
    """Pulls the views of a seed window together, and pushes other seeds' views away.

    This is Exemplar-CNN's task without a weight vector for each seed, so a seed is useful the first
    time that it is seen, and memory does not grow with the number of seeds. `width` is that of the
    network's output. In a `process_group`, the negatives come from every process.
    """

    def __init__(
        self,
        network: nn.Module,
        width: int,
        views: Views,
        seeds: Windows,
        *,
        batch: int,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        super().__init__()
        self.network = network
        self.head = nn.Sequential(
            nn.Linear(width, _HIDDEN, bias=False),
            nn.BatchNorm1d(_HIDDEN),
            nn.ReLU(inplace=True),
            nn.Linear(_HIDDEN, _PROJECTED),
        )
        self._views, self._seeds, self._process_group = views, seeds, process_group
        self._seeds_per_batch = min(batch // _VIEWS_PER_SEED, len(seeds))

    def forward(self, rng: np.random.Generator) -> Tensor:
        chosen = rng.choice(len(self._seeds), self._seeds_per_batch, replace=False)
        views = self._views.draw(self._seeds[chosen.repeat(_VIEWS_PER_SEED)], rng)
        features = self._process_group.all_gather(self.head(self.network(views)))
        return compute_contrastive_loss(features.unflatten(0, (-1, _VIEWS_PER_SEED)))


def compute_contrastive_loss(features: Tensor) -> Tensor:
    """Compute the NT-Xent loss of `features`, (seeds, views, width), over all positive pairs."""
    seeds, views, _ = features.shape
    directions = functional.normalize(features.flatten(0, 1))
    scores = (directions @ directions.T).float() / _TEMPERATURE
    siblings = scores.view(seeds, views, seeds, views).diagonal(dim1=0, dim2=2)
    to_siblings = (siblings.sum() - scores.trace()) / (seeds * views * (views - 1))
    itself = torch.eye(len(scores), dtype=torch.bool, device=scores.device)
    return scores.masked_fill(itself, -torch.inf).logsumexp(dim=1).mean() - to_siblings
