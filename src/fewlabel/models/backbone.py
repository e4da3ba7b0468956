"""A pretrained network from timm, as a feature extractor."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fewlabel.errors import FewlabelError


class SkipInitialisation(TorchFunctionMode):
    """Leaves new weights undrawn, which saves a second for a network whose weights are loaded."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in ("uniform_", "kaiming_uniform_", "normal_", "erfinv_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


class Backbone(nn.Module):
    """Maps images, (n, bands, height, width) from 0 to 1, to features, (n, `width`).

    The features are timm's pooled output, and then the mean and the maximum over the patches of
    each of `layers`, from the last. Images with more bands than the network has inputs are
    passed through it in groups of bands, and those with fewer have their bands repeated. Its
    weights are undefined until they are loaded.

    Args:
        architecture: A name in timm's registry.
        arguments: The architecture's keyword arguments, with `in_chans`.
        bands: The images' number of bands.
        layers: Indices into timm's `feature_info`.
        reduced_precision: Whether prediction may use bfloat16, on a CPU where that is faster.
    """

    def __init__(
        self,
        architecture: str,
        arguments: dict[str, Any],
        *,
        bands: int,
        layers: Sequence[int],
        reduced_precision: bool = False,
    ) -> None:
        import timm

        super().__init__()
        if not timm.is_model(architecture):
            raise FewlabelError(f"timm has no architecture {architecture!r}. Upgrade timm.")
        self.architecture, self.arguments, self.layers = architecture, arguments, list(layers)
        self.reduced_precision = reduced_precision
        # Not create_model, whose own arguments would let a model's JSON name a file to unpickle.
        with SkipInitialisation():
            self.model = timm.models.model_entrypoint(architecture)(pretrained=False, **arguments)
        self._groups = math.ceil(bands / arguments["in_chans"])
        inputs = self._groups * arguments["in_chans"]
        self.band_order = nn.Buffer(torch.arange(inputs) % bands, persistent=False)
        self.mean = nn.Buffer(torch.zeros(inputs, 1, 1))
        self.deviation = nn.Buffer(torch.ones(inputs, 1, 1))
        pooled = getattr(self.model, "head_hidden_size", self.model.num_features)
        patches = [2 * self.model.feature_info[layer]["num_chs"] for layer in layers]
        self.width: int = self._groups * (pooled + sum(patches))
        self.last_layer_width: int = self._groups * (pooled + sum(patches[-1:]))

    def describe(self) -> dict[str, Any]:
        """Return the arguments that rebuild this network, apart from `bands`."""
        names = "architecture", "arguments", "layers", "reduced_precision"
        return {name: getattr(self, name) for name in names}

    def find_map_layer(self) -> nn.Module:
        """Find the layer whose output shows where the evidence is."""
        last = self.model.get_submodule(self.model.feature_info[-1]["module"])
        # A transformer's class token takes nothing from the patches after its last attention.
        return getattr(last, "norm1", last)

    def arrange_maps(self, output: Tensor) -> Tensor:
        """Arrange such a layer's output as (n, channels, height, width)."""
        if output.ndim == 3:  # tokens, of which the last are the patches
            side = math.isqrt(output.shape[1] - getattr(self.model, "num_prefix_tokens", 0))
            return output[:, -(side**2) :].mT.unflatten(2, (side, side))
        is_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
        return output.permute(0, 3, 1, 2) if is_last else output

    def forward(self, images: Tensor) -> Tensor:
        images = (images.index_select(1, self.band_order) - self.mean) / self.deviation
        groups = [self._extract(group) for group in images.chunk(self._groups, dim=1)]
        return torch.cat([part for parts in zip(*groups, strict=True) for part in parts], dim=1)

    def _extract(self, images: Tensor) -> list[Tensor]:
        if not self.layers:
            return [self.model(images)]
        last, layers = self.model.forward_intermediates(images, indices=self.layers, norm=True)
        parts = [self.model.forward_head(last).float()]
        for maps in reversed(layers):
            parts += [maps.float().mean(dim=(2, 3)), maps.float().amax(dim=(2, 3))]
        return parts
