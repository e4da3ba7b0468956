"""Input normalisation layers, and a fully connected layer for any map size."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class InputLayer(nn.Module):
    """A normalisation layer whose statistics are measured from the images, not trained."""

    def measure(self, images: Tensor) -> None:
        """Set the statistics from `images`, (n, bands, size, size)."""
        raise NotImplementedError


class SubtractMean(InputLayer):
    """Subtracts the mean image, or each band's mean from images of another size."""

    def __init__(self, bands: int, size: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(bands, size, size))

    def measure(self, images: Tensor) -> None:
        self.mean.copy_(self._match_size(images.mean(dim=0), self.mean))

    def forward(self, images: Tensor) -> Tensor:
        return images - self._match_size(self.mean, images)

    @staticmethod
    def _match_size(mean: Tensor, other: Tensor) -> Tensor:
        return mean if other.shape[-2:] == mean.shape[-2:] else mean.mean(dim=(1, 2), keepdim=True)


class Standardise(InputLayer):
    """Gives each band a mean of 0 and a variance of 1 over the data set."""

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(bands, 1, 1))
        self.deviation = nn.Buffer(torch.ones(bands, 1, 1))

    def measure(self, images: Tensor) -> None:
        deviation, mean = torch.std_mean(images, dim=(0, 2, 3), keepdim=True)
        self.mean.copy_(mean[0])
        self.deviation.copy_(torch.where(deviation > 1e-6, deviation, 1)[0])

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.deviation


class Whiten(InputLayer):
    """ZCA whitening of non-overlapping patches, with one output map for each value of a patch.

    Nothing is lost, the maps shrink, and faint texture counts from the first step. ZCA keeps each
    map close to one pixel of the patch, so that rotating the image only permutes the maps.
    """

    _NOISE_FLOOR = 0.01  # weaker components than this are not amplified in full

    def __init__(self, bands: int, patch: int) -> None:
        super().__init__()
        self.patch = patch
        self.filters = nn.Buffer(torch.zeros(bands * patch**2, bands, patch, patch))

    def measure(self, images: Tensor) -> None:
        patches = functional.unfold(images.cpu(), self.patch, stride=self.patch).mT.flatten(0, 1)
        variances, components = torch.linalg.eigh((patches.T @ patches).double() / len(patches))
        filters = components / (variances.clamp(min=0) + self._NOISE_FLOOR).sqrt() @ components.T
        self.filters.copy_(filters.reshape(self.filters.shape))

    def forward(self, images: Tensor) -> Tensor:
        # Faint texture is a small difference of large values, which 16-bit floats would lose.
        with torch.autocast(images.device.type, enabled=False):
            padding = (0, -images.shape[3] % self.patch, 0, -images.shape[2] % self.patch)
            if any(padding):
                images = functional.pad(images, padding, mode="replicate")
            return functional.conv2d(images, self.filters, stride=self.patch)


class NormaliseLocalContrast(nn.Module):
    """Local contrast normalisation: subtracts the local mean, and divides by the deviation.

    The divisor is never under the image's mean deviation, so that flat parts stay flat.
    """

    _WINDOW = 7

    def forward(self, images: Tensor) -> Tensor:
        centred = images - self._average_locally(images)
        deviation = self._average_locally(centred.square()).clamp(min=1e-8).sqrt()
        return centred / deviation.maximum(deviation.mean(dim=(2, 3), keepdim=True))

    def _average_locally(self, images: Tensor) -> Tensor:
        window = self._WINDOW
        return functional.avg_pool2d(images, window, 1, window // 2, count_include_pad=False)


class Dense(nn.Conv2d):
    """A fully connected layer, which slides over larger maps, and pads smaller ones."""

    def forward(self, input: Tensor) -> Tensor:
        if (missing := self.kernel_size[0] - input.shape[2]) > 0:
            input = functional.pad(input, [missing // 2, missing - missing // 2] * 2)
        if input.shape[2:] != self.kernel_size:
            return super().forward(input)
        weight = self.weight.permute(0, 2, 3, 1).flatten(1)
        values = functional.linear(input.permute(0, 2, 3, 1).flatten(1), weight, self.bias)
        return values[:, :, None, None]
