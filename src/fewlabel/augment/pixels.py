"""Select, scale and move the stored images."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fewlabel.data.preprocessing import Preprocessing

_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 2**19, 2**22


def scale_pixels(pixels: Tensor, preprocessing: Preprocessing) -> Tensor:
    """Convert stored images, (n, size, size, bands), to network input: (n, bands, size, size)."""
    return (pixels.permute(0, 3, 1, 2).float() - preprocessing.low) / (
        preprocessing.high - preprocessing.low
    )


def scale_in_batches(
    pixels: Tensor, preprocessing: Preprocessing, side: int = 0
) -> Iterator[Tensor]:
    """Yield `scale_pixels` in even batches that suit the device, with no batch of one left over.

    `side` is what the images will be enlarged to, if they are.
    """
    at_a_time = _CPU_BATCH_PIXELS if pixels.is_cpu else _GPU_BATCH_PIXELS
    area = max(side, pixels.shape[1]) ** 2
    batches = 1 + min(max(len(pixels) // 2 - 1, 0), len(pixels) * area // at_a_time)
    return (scale_pixels(batch, preprocessing) for batch in pixels.tensor_split(batches))


def take_rows(pixels: Tensor, indices: np.ndarray) -> Tensor:
    """Return `pixels[indices]`, copied as bytes, since not every device can index uint16."""
    rows = pixels.view(torch.uint8).index_select(0, to_device(indices, pixels.device))
    return rows.view(pixels.dtype)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to the device without waiting for the work that it has queued."""
    tensor = torch.from_numpy(array.astype(np.float32) if array.dtype.kind == "f" else array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
