"""Build a network from its description in either paper's notation.

DisturbLabel writes `[C5(S1P2)@32-MP3(S2)]-FC64-D0.5-FC10`, and Exemplar-CNN `64c5-64c5-128f`.
docs/networks.md lists the layers.
"""

import math
import re
from collections.abc import Callable

from torch import nn

from fewlabel.errors import FewlabelError
from fewlabel.models.convolution import Convolution, StridedConvolution
from fewlabel.models.layers import (
    Dense,
    InputLayer,
    NormaliseLocalContrast,
    Standardise,
    SubtractMean,
    Whiten,
)
from fewlabel.models.symmetry import MIRROR, TURNS, OrientedConvolution, SortOrientations, Symmetry

MOST_WEIGHTS = 200_000_000
MOST_LAYERS = 500
MOST_MAPS = 16_384
MOST_VALUES_A_PIXEL = 1024  # in one layer's maps

_COUNT = r"([1-9]\d{0,5})"
_EXEMPLAR = re.compile(r"(?<![^-])(\d{1,6}c\d{1,6}-)+\d{1,6}f")


def build_layers(notation: str, bands: int, size: int) -> tuple[list[nn.Module], int]:
    """Build the layers for `bands` × `size` × `size` images. Also returns the output channels."""
    if notation.count("-") >= MOST_LAYERS or len(notation) > 100 * MOST_LAYERS:
        raise _make_size_error(f"{MOST_LAYERS} layers")
    words = split_notation(notation)
    if "Sort" in words[:-1]:
        raise FewlabelError("In a network, Sort can only be the last layer.")
    builder = _Builder(bands, size)
    for word in words:
        for pattern, add in _LAYERS.items():
            if match := re.fullmatch(pattern, word):
                add(builder, *(float(n) if "." in n else int(n) for n in match.groups("0")))
                break
        else:
            raise FewlabelError(
                f"{word!r} in the network {notation!r} is not a layer. Layers look like "
                "C5(S1P2)@32, MP3(S2), BN, FC64 and D0.5, or the whole like 64c5-64c5-128f."
            )
    if not any(isinstance(layer, nn.Conv2d) for layer in builder.layers):
        raise FewlabelError(f"The network {notation!r} has no C or FC layer, so nothing to train.")
    if not words[-1].startswith("FC"):  # a closing FC layer gives the scores
        builder.activate()
    return builder.layers, builder.channels


def split_notation(notation: str) -> list[str]:
    """Split a network's description into one word for each layer, in DisturbLabel's notation."""
    return _EXEMPLAR.sub(_translate_exemplar, re.sub(r"[\s\[\]]", "", notation)).split("-")


def _translate_exemplar(match: re.Match[str]) -> str:
    *convolutions, dense = match[0].split("-")
    words = ["Mean"]
    for place, convolution in enumerate(convolutions):
        channels, kernel = convolution.split("c")
        words += [f"C{kernel}(S1P{int(kernel) // 2})@{channels}", *["MP2(S2)"] * (place < 2)]
    return "-".join([*words, f"FC{dense[:-1]}", "D0.5"])


def _make_size_error(limit: str) -> FewlabelError:
    return FewlabelError(f"The network has over {limit}, which is the limit. Make it smaller.")


class _Builder:
    """Appends layers while it tracks the shape of the feature maps.

    The ReLU of a C or FC layer waits until after any pooling and batch normalisation. Pooling
    first gives the same result from a quarter of the values.
    """

    def __init__(self, bands: int, size: int) -> None:
        self.layers: list[nn.Module] = []
        self.channels, self.side = bands, size
        self._weights, self._pixels = 0, size**2
        self._unactivated: nn.Conv2d | None = None
        self._symmetry: Symmetry | None = None
        self._patch: int | None = 1  # the side of the patches whose pixels the maps are, if any

    def activate(self) -> None:
        if self._unactivated:
            self.layers.append(nn.ReLU(inplace=True))
        self._unactivated = None

    def append(self, layer: nn.Module) -> None:
        if isinstance(layer, InputLayer) and any(list(x.parameters()) for x in self.layers):
            raise FewlabelError("In a network, Mean, Std and White come before C, FC and BN.")
        self.activate()
        self.layers.append(layer)

    def add_convolution(self, kernel: int, stride: int, padding: int, outputs: int) -> None:
        self._resize((self.side + 2 * padding - kernel) // stride + 1, f"C{kernel}")
        self._check_limits(kernel, outputs, self.side)
        if stride == 1 and (symmetry := self._symmetry) and outputs % symmetry.orientations == 0:
            self._add_trained(
                OrientedConvolution(self.channels, outputs, kernel, padding, symmetry, self._patch)
            )
        elif stride == 1:
            self._add_trained(Convolution(self.channels, outputs, kernel, padding))
        else:
            self._add_trained(StridedConvolution(self.channels, outputs, kernel, stride, padding))

    def add_dense(self, outputs: int) -> None:
        self._check_limits(self.side, outputs, 1)
        self._add_trained(Dense(self.channels, outputs, self.side))
        self.side = 1

    def add_max_pool(self, kernel: int, stride: int) -> None:
        # Rounded up, but no window starts outside the map.
        windows = min(math.ceil((self.side - kernel) / stride) + 1, math.ceil(self.side / stride))
        self._resize(windows, f"MP{kernel}")
        self.layers.append(nn.MaxPool2d(kernel, stride, ceil_mode=True))

    def add_global_pool(self) -> None:
        self.side = 1
        self.layers.append(nn.AdaptiveMaxPool2d(1))

    def add_batch_norm(self) -> None:
        if self._unactivated:
            self._unactivated.bias = None  # the normalisation would cancel it
        self.layers.append(nn.BatchNorm2d(self.channels))

    def add_whitening(self, patch: int) -> None:
        self._check_limits(patch, self.channels * patch**2, self.side // patch)
        self.append(Whiten(self.channels, patch))
        self.channels, self.side = self.channels * patch**2, math.ceil(self.side / patch)
        self._patch = patch

    def set_symmetry(self, symmetry: Symmetry) -> None:
        if self._symmetry or not self._patch:
            raise FewlabelError("A network has one Mirror or Turns at most, before any C or FC.")
        self._symmetry = symmetry

    def add_orientation_sort(self) -> None:
        if self._patch or not self._symmetry:
            raise FewlabelError("In a network, Sort needs Mirror or Turns, and then a C layer.")
        self.side = 1
        self.append(SortOrientations(self._symmetry))

    def add_response_norm(self) -> None:
        # The paper makes the neighbourhood grow with the logarithm of the number of maps.
        self.append(nn.LocalResponseNorm(int(math.log2(self.channels)) | 1))

    def _add_trained(self, layer: nn.Conv2d) -> None:
        if self._symmetry and not isinstance(layer, OrientedConvolution):
            raise FewlabelError(
                f"After {self._symmetry.name}, a network has no FC layer, and each C layer has a "
                f"stride of 1 and a multiple of {self._symmetry.orientations} maps."
            )
        self.append(layer)
        self.channels, self._unactivated, self._patch = layer.out_channels, layer, None

    def _resize(self, side: int, layer: str) -> None:
        if side < 1:
            raise FewlabelError(
                f"The network's maps are down to {self.side} px before {layer}, which is too "
                "small. Use a larger size, or fewer layers."
            )
        self.side = side

    def _check_limits(self, kernel: int, outputs: int, side: int) -> None:
        """Check a layer against the limits, before any memory is taken for it."""
        if outputs > MOST_MAPS:
            raise _make_size_error(f"{MOST_MAPS:,} maps in a layer")
        self._weights += self.channels * kernel**2 * outputs
        if self._weights > MOST_WEIGHTS:
            raise _make_size_error(f"{MOST_WEIGHTS:,} weights")
        if outputs * side**2 > MOST_VALUES_A_PIXEL * self._pixels:
            raise _make_size_error(f"{MOST_VALUES_A_PIXEL:,} values in a layer for each pixel")

    def add_mean_subtraction(self) -> None:
        self._check_limits(self.side, 1, 1)
        self.append(SubtractMean(self.channels, self.side))


_LAYERS: dict[str, Callable[..., None]] = {
    rf"C{_COUNT}\(S{_COUNT}P(\d)?\)@{_COUNT}": _Builder.add_convolution,
    rf"FC{_COUNT}": _Builder.add_dense,
    rf"MP{_COUNT}\(S{_COUNT}\)": _Builder.add_max_pool,
    r"MPS\(S1\)": _Builder.add_global_pool,
    r"D(0\.\d+|0)": lambda builder, rate: builder.append(nn.Dropout(rate)),
    r"BN": _Builder.add_batch_norm,
    r"LRN": _Builder.add_response_norm,
    r"LCN": lambda builder: builder.append(NormaliseLocalContrast()),
    r"Mean": _Builder.add_mean_subtraction,
    r"Std": lambda builder: builder.append(Standardise(builder.channels)),
    r"White([1-8])": _Builder.add_whitening,
    MIRROR.name: lambda builder: builder.set_symmetry(MIRROR),
    TURNS.name: lambda builder: builder.set_symmetry(TURNS),
    r"Sort": _Builder.add_orientation_sort,
}
