"""A network from timm, as one layer."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.errors import FewlabelError

PREFIX = "timm:"
# Of the weight tensors. Adapting the early ones to a few images is slower, and can ruin them.
_FROZEN = 0.58


class Backbone(nn.Module):
    """Takes images of any size, resized to `size`, to maps of (n, `width`, 1, 1)."""

    def __init__(self, architecture: str, bands: int, size: int) -> None:
        super().__init__()
        timm = import_timm()
        if not timm.is_model(architecture):
            raise FewlabelError(f"timm has no architecture {architecture!r}. Upgrade timm.")
        self.arguments: dict[str, Any] = {"num_classes": 0, "in_chans": bands}
        if getattr(timm.get_pretrained_cfg(architecture), "fixed_input_size", False):
            self.arguments["img_size"] = size
        self.size, self.model = size, timm.create_model(architecture, **self.arguments)
        self.mean = nn.Buffer(torch.zeros(bands, 1, 1))
        self.deviation = nn.Buffer(torch.ones(bands, 1, 1))
        self.width = getattr(self.model, "head_hidden_size", self.model.num_features)
        weights = [*self.model.parameters()]
        # The first filters were made for three bands, and must learn to tell more apart.
        first = next((weight for weight in weights if weight.ndim == 4 and bands > 3), None)
        for weight in weights[: int(_FROZEN * len(weights))]:
            weight.requires_grad = weight is first

    def load(self, source: str) -> None:
        """Take the weights and the scaling of this source, as `timm.create_model` names it."""
        trained = import_timm().create_model(source, pretrained=True, **self.arguments)
        self.model.load_state_dict(trained.state_dict())
        for buffer, key in ((self.mean, "mean"), (self.deviation, "std")):
            values = torch.tensor(trained.pretrained_cfg[key])
            buffer.copy_(values[:, None, None] if len(values) == len(buffer) else values.mean())

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-1] != self.size:
            images = functional.interpolate(images, self.size, mode="bicubic")
        return self.model((images - self.mean) / self.deviation)[:, :, None, None]


def import_timm() -> ModuleType:
    try:
        import timm
    except ModuleNotFoundError as error:
        raise FewlabelError(
            "A backbone from timm needs fewlabel's extra `pretrained`: pip install '.[pretrained]'"
        ) from error
    return timm
