"""Several networks side by side, each of which sees the images at its own size."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.models.backbone import Backbone
from fewlabel.models.defect_detector import DefectDetector
from fewlabel.models.network import Network

FeatureExtractor = Network | Backbone | DefectDetector
_TYPES = {"notation": Network, "backbone": Backbone, "defect detector": DefectDetector}


class Resize(nn.Module):
    """Resizes square images, with anti-aliasing where it shrinks them.

    It multiplies by a fixed matrix, which every device and ONNX runtime computes alike.
    """

    def __init__(self, source: int, target: int, mode: str = "bilinear") -> None:
        super().__init__()
        identity = torch.eye(source)[None, None]
        matrix = functional.interpolate(
            identity, (target, source), mode=mode, antialias=target < source
        )
        self.matrix = nn.Buffer(matrix[0, 0], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if self.matrix.shape[0] == self.matrix.shape[1]:
            return images
        with torch.autocast(images.device.type, enabled=False):  # 16 bits would lose faint texture
            return self.matrix @ (images @ self.matrix.T)


class Branch(nn.Sequential):
    """The `network` of the named `encoder`, behind a resize from `source` to `size` pixels."""

    def __init__(self, encoder: str, network: FeatureExtractor, *, source: int, size: int) -> None:
        super().__init__()
        self.encoder, self.size = encoder, size
        # Backbones were pretrained on sharp photos, and bicubic enlargement is the sharper.
        sharp = isinstance(network, Backbone) and size > source
        self.resize = Resize(source, size, "bicubic" if sharp else "bilinear")
        self.network = network

    @property
    def is_slow(self) -> bool:
        """Whether its network is a backbone, which takes many times as long as the others."""
        return isinstance(self.network, Backbone)

    @classmethod
    def build(cls, description: Mapping[str, Any], *, source: int, bands: int) -> Self:
        """Build the branch that `describe` described, with untrained weights."""
        network = _TYPES[description["type"]](**description["network"], bands=bands)
        return cls(description["encoder"], network, source=source, size=description["size"])

    def describe(self) -> dict[str, Any]:
        """Return the branch's layout as JSON."""
        (name,) = (name for name, kind in _TYPES.items() if isinstance(self.network, kind))
        layout = {"encoder": self.encoder, "size": self.size, "type": name}
        return layout | {"network": self.network.describe()}


class Ensemble(nn.Module):
    """Maps images, (n, bands, size, size), to all its branches' features, (n, `width`)."""

    def __init__(self, branches: Iterable[Branch]) -> None:
        super().__init__()
        self.branches = cast(Sequence[Branch], nn.ModuleList(branches))
        self.widths: list[int] = [branch.network.width for branch in self.branches]
        self.width = sum(self.widths)

    def get_branch(self, encoder: str) -> Branch | None:
        """Return the branch of the encoder with this name, if there is one."""
        return next((branch for branch in self.branches if branch.encoder == encoder), None)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([branch(images) for branch in self.branches], dim=1)
