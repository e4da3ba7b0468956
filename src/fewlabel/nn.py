"""PyTorch parts for use in your own code."""

import numpy as np
import torch
from torch import nn

from fewlabel.augment import Transformations, Views, Windows
from fewlabel.data.sources import Images, find_images
from fewlabel.fit.reading import read_for_training
from fewlabel.models.network import Network
from fewlabel.objectives.contrastive import ContrastiveObjective
from fewlabel.objectives.disturb_label import DisturbLabelLoss
from fewlabel.progress import QUIET

__all__ = ["DisturbLabelLoss", "Network", "Transformations", "pretraining_objective"]


def pretraining_objective(
    backbone: nn.Module,
    width: int,
    images: Images,
    transformations: Transformations,
    *,
    size: int,
    batch: int = 256,
) -> nn.Module:
    """A module that takes a NumPy generator, draws a batch of views, and returns `pretrain`'s loss.

    `backbone` takes (n, bands, size, size), from 0 to 1, to (n, `width`). The images go to its
    device, and the module's parameters include its own.
    """
    read = read_for_training(find_images(images, QUIET, "train"), QUIET, size=size)
    device = next(backbone.parameters()).device
    views = Views(
        torch.from_numpy(read.pixels).to(device), read.preprocessing, transformations, size
    )
    seeds = Windows.whole(np.arange(len(read.pixels)))
    return ContrastiveObjective(backbone, width, views, seeds, batch=batch).to(device)
