"""Find where in an image a model sees the evidence for a class.

This is gradient times activation in the networks' last feature maps (HiResCAM, Draelos and Carin,
2020). For the pooled features of a linear head, that is each place's exact part of the score.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.augment import scale_pixels
from fewlabel.augment.windows import Indices
from fewlabel.engine.hardware import use_full_precision
from fewlabel.inference.model import Model
from fewlabel.progress import ShowProgress, show_nothing

SIDE = 80  # of a heat map, which covers the whole image
_PIXELS_AT_A_TIME = 2**18
_BLUR = 0.03  # of the side


def compute_heat_maps(
    model: Model,
    pixels: np.ndarray,
    classes: Indices,
    device: torch.device,
    show: ShowProgress = show_nothing,
) -> np.ndarray:
    """Compute each stored image's evidence for its class: (n, SIDE, SIDE).

    It is in the units of the class's log-odds, and negative where a place speaks against it.
    """
    network, head = model.network.to(device).eval(), model.require_head().cpu().eval()
    largest = max(pixels.shape[1], *(branch.size for branch in network.branches))
    step, heat = max(1, _PIXELS_AT_A_TIME // largest**2), np.zeros((len(pixels), SIDE, SIDE), "f4")
    layers = [branch.network.find_map_layer() for branch in network.branches]
    for start in range(0, len(pixels), step):
        part = slice(start, start + step)
        images = scale_pixels(torch.tensor(pixels[part], device=device), model.preprocessing)
        with torch.enable_grad(), use_full_precision():
            with _record_outputs(layers) as outputs:
                logits = head(network(images.requires_grad_()).cpu())
            own = functional.one_hot(torch.tensor(classes[part]), logits.shape[1]).bool()
            log_odds = logits[own] - logits.masked_fill(own, -torch.inf).logsumexp(dim=1)
            gradients = torch.autograd.grad(log_odds.sum(), [maps for _, maps in outputs])
        for (index, maps), gradient in zip(outputs, gradients, strict=True):
            owner = network.branches[index].network
            maps, gradient = (owner.arrange_maps(each.detach()) for each in (maps, gradient))
            evidence = (gradient * (maps - maps.mean(dim=(2, 3), keepdim=True))).sum(dim=1)
            heat[part] += _spread(evidence.cpu()).numpy()
        show(min(1, part.stop / len(pixels)))
    return heat


@contextmanager
def _record_outputs(layers: list[nn.Module]) -> Iterator[list[tuple[int, Tensor]]]:
    """Collect each output of these layers, with the layer's index."""
    outputs: list[tuple[int, Tensor]] = []
    with ExitStack() as hooks:
        for index, layer in enumerate(layers):

            def record(layer: nn.Module, inputs: object, maps: Tensor, index: int = index) -> None:
                outputs.append((index, maps))

            hooks.enter_context(layer.register_forward_hook(record))
        yield outputs


def _spread(evidence: Tensor) -> Tensor:
    """Enlarge and smooth maps of (n, h, w), as evidence for an area the size of the image."""
    density = evidence[:, None] * evidence[0].numel()
    density = functional.interpolate(density, (SIDE, SIDE), mode="bilinear", antialias=True)[:, 0]
    places = torch.arange(SIDE) / SIDE
    blur = (-(((places[:, None] - places) / _BLUR) ** 2) / 2).softmax(dim=1)
    return blur @ density @ blur.T
