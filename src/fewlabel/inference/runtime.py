"""Run networks on stored images: the one path that training and all later commands share."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from fewlabel import __version__
from fewlabel.augment import scale_in_batches, take_rows
from fewlabel.data.cache import LEAST_FOR_CACHE, Cache
from fewlabel.data.decoded import Block
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.data.reader import hash_images
from fewlabel.engine.hardware import has_native_bfloat16, use_full_precision
from fewlabel.models.backbone import Backbone
from fewlabel.models.ensemble import Branch
from fewlabel.progress import ShowProgress, show_nothing


@torch.no_grad()
def compute_outputs(
    module: nn.Module,
    pixels: Tensor,
    preprocessing: Preprocessing,
    show: ShowProgress = show_nothing,
) -> Tensor:
    """Pass stored images through `module` in eval mode, and return the result on the CPU."""
    module.eval()
    outputs, done = [], 0
    with use_full_precision():
        side = module.size if isinstance(module, Branch) else 0
        for batch in scale_in_batches(pixels, preprocessing, side):
            outputs.append(module(batch))
            show((done := done + len(batch)) / len(pixels))
    return torch.cat(outputs).cpu()


def compute_features(
    branch: Branch, pixels: Tensor, preprocessing: Preprocessing, show: ShowProgress = show_nothing
) -> Tensor:
    """Compute a branch's features.

    A backbone takes most of the time. So it alone is cached, is run in bfloat16 where it may be,
    and shows its progress.
    """
    branch.to(pixels.device)
    if not isinstance(branch.network, Backbone):
        return compute_outputs(branch, pixels, preprocessing).float()
    device = pixels.device
    reduced = torch.is_autocast_enabled(device.type) or (
        branch.network.reduced_precision and pixels.is_cpu and has_native_bfloat16(device)
    )
    features, cache = np.empty((len(pixels), branch.network.width), np.float32), None
    if len(pixels) >= LEAST_FOR_CACHE:
        settings = f"{identify_branch(branch, preprocessing)} {device.type} {reduced}"
        cache = Cache(".features", settings, hash_images(pixels.cpu().numpy()))
    missing = np.arange(len(pixels))
    for rows, found in cache.fetch() if cache else ():
        features[rows], missing = found, np.setdiff1d(missing, rows, assume_unique=True)
    if len(missing):
        with _use_bfloat16(branch, device) if reduced else nullcontext():
            computed = compute_outputs(branch, take_rows(pixels, missing), preprocessing, show)
        features[missing] = computed.float()
        if cache:
            cache.store([Block(missing, features[missing])])
    return torch.from_numpy(features)


def identify_branch(branch: Branch, preprocessing: Preprocessing) -> str:
    """Describe all that a branch's features depend on, but for the device and the images."""
    checksum = 0
    for weight in branch.state_dict().values():
        checksum = zlib.crc32(weight.cpu().flatten().numpy(), checksum)
    # As JSON, in which a loaded model's lists equal a new one's tuples.
    layout = json.dumps(branch.describe())
    return f"{__version__} {torch.__version__} {preprocessing!r} {layout} {checksum}"


@contextmanager
def _use_bfloat16(module: nn.Module, device: torch.device) -> Iterator[None]:
    # On a CPU, two plain matrix products are then faster than the fused attention kernel.
    parts = module.modules() if device.type == "cpu" else ()
    fused = [part for part in parts if getattr(part, "fused_attn", False)]
    try:
        for part in fused:
            vars(part)["fused_attn"] = False
        with torch.autocast(device.type, torch.bfloat16):
            yield
    finally:
        for part in fused:
            vars(part)["fused_attn"] = True
