"""A convolution that goes through the Fourier domain where that is faster on a CPU.

On small maps with many channels, a convolution is one matrix product for each frequency, with a
third to a ninth of the multiplications. The transforms are matrix products too, so autograd gives
the backward pass. The result equals the direct one to about six digits, or in bfloat16, two.
"""

import math
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

# What a multiplication costs in each part, relative to one in a direct convolution.
_PRODUCT_COST = 1.4
_TRANSFORM_COST = 3.5
_MOST_SPECTRUM_WEIGHTS = 2**24
# On AMD's processors with AVX-512, whose matrix products do not use it, direct float32
# convolutions run at three times their rate.
_PROCESSOR = torch.cpu.get_capabilities()
_SLOW_PRODUCTS = bool(_PROCESSOR.get("avx512_f") and _PROCESSOR.get("sse4a"))  # only AMD has SSE4a


class Convolution(nn.Conv2d):
    """`nn.Conv2d` with a square kernel and stride 1, direct or by Fourier, whichever is faster."""

    def __init__(self, inputs: int, outputs: int, kernel: int, padding: int) -> None:
        super().__init__(inputs, outputs, kernel, padding=padding)
        self._padding = padding

    def build_filters(self) -> Tensor:
        """Return the weights to convolve with, which a subclass may derive from fewer."""
        return self.weight

    def forward(self, input: Tensor) -> Tensor:
        if not self._is_fourier_faster(input):
            return functional.conv2d(input, self.build_filters(), self.bias, padding=self._padding)
        output = convolve_by_fourier(input, self.build_filters(), self._padding)
        return output if self.bias is None else output + self.bias.to(output.dtype)[:, None, None]

    def _is_fourier_faster(self, maps: Tensor) -> bool:
        # The choice rests on shapes and not on timings, so that a seed gives one result.
        if not maps.is_cpu or torch.compiler.is_compiling():
            return False
        if not torch.is_autocast_enabled("cpu") and (maps.dtype != torch.float32 or _SLOW_PRODUCTS):
            return False
        batch, inputs, side, width = maps.shape
        kernel, pairs = self.kernel_size[0], inputs * self.out_channels
        output_side = side + 2 * self._padding - kernel + 1
        if side != width or not 0 < output_side <= side:
            return False
        points = len(_build_transforms(side, kernel, self._padding)[0])
        products = batch * points**2 * pairs
        transforms = batch * inputs * points * side * (points + side)
        transforms += batch * self.out_channels * points * output_side * (points + output_side)
        transforms += points**2 * kernel**2 * pairs
        direct = batch * output_side**2 * kernel**2 * pairs
        cost = _PRODUCT_COST * products + _TRANSFORM_COST * transforms
        return cost < direct and points**2 * pairs <= _MOST_SPECTRUM_WEIGHTS


class StridedConvolution(nn.Conv2d):
    """`nn.Conv2d`, in float32 for maps that are smaller than its kernel.

    For some of those, oneDNN's bfloat16 gradient of the weights is uninitialised memory.
    """

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu") and input.shape[2] < self.kernel_size[0]:
            with torch.autocast("cpu", enabled=False):
                return super().forward(input.float())
        return super().forward(input)


def convolve_by_fourier(maps: Tensor, weight: Tensor, padding: int) -> Tensor:
    """Compute `functional.conv2d(maps, weight, padding=padding)` for square maps and kernels."""
    batch, inputs, side, _ = maps.shape
    outputs, _, kernel, _ = weight.shape
    of_maps, of_kernel, inverse = _build_transforms(side, kernel, padding)
    points = len(of_maps)

    spectrum = _transform_both_axes(of_maps, maps.permute(2, 3, 0, 1).reshape(side, side, -1))
    filters = of_kernel @ weight.permute(2, 3, 1, 0).reshape(kernel**2, -1)
    product = torch.bmm(spectrum.view(-1, batch, inputs), filters.view(-1, inputs, outputs))
    result = _transform_both_axes(inverse, product.view(points, points, -1))
    result = result.unflatten(2, (batch, outputs)).permute(2, 3, 0, 1)
    return result.contiguous(memory_format=torch.channels_last)


def _transform_both_axes(matrix: Tensor, planes: Tensor) -> Tensor:
    rows, side = matrix.shape
    halfway = (matrix @ planes.reshape(side, -1)).view(rows, side, -1)
    return torch.bmm(matrix.expand(rows, -1, -1), halfway)


@cache
@torch.inference_mode(False)
def _build_transforms(side: int, kernel: int, padding: int) -> tuple[Tensor, Tensor, Tensor]:
    """Build real matrices A, B, C such that a correlation is C((A x) ⊙ (B w)). B is 2-D.

    They are the discrete Fourier transform and its inverse, with each complex product written as
    Gauss's three real ones. One margin of zeros pads both ends of the cyclic signal.
    """
    length = side + padding
    frequencies = torch.arange(length // 2 + 1, dtype=torch.float64)
    is_real = (frequencies == 0) | (2 * frequencies == length)

    def sample_waves(places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        phase = 2 * math.pi / length * frequencies[:, None] * places
        return phase[is_real].cos(), phase[~is_real].cos(), phase[~is_real].sin()

    real, cos, sin = sample_waves(torch.arange(side))
    of_maps = torch.cat([real, cos + sin, cos, sin])
    real, cos, sin = sample_waves(padding - torch.arange(kernel))
    of_kernel = torch.cat([real, cos, sin - cos, cos + sin])
    real, cos, sin = sample_waves(torch.arange(side + 2 * padding - kernel + 1))
    inverse = torch.cat([real, 2 * (cos + sin), 2 * sin, -2 * cos]).T / length
    return of_maps.float(), torch.kron(of_kernel, of_kernel).float(), inverse.float().contiguous()
