"""Named settings for Exemplar-CNN: the paper's, the journal's, and our own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from torch import nn

from fewlabel.augment import Transformations
from fewlabel.models.network import Network
from fewlabel.papers.exemplar.pyramid import Pyramid, TwoScalePyramid
from fewlabel.papers.exemplar.settings import ExemplarSettings


@dataclass(frozen=True, kw_only=True)
class Preset:
    """Training and pooling settings. Without `steps`, it trains until its task is learned."""

    description: str
    settings: ExemplarSettings
    steps: int | None = None
    pooling: Literal["pyramid", "journal", "two-scale"]

    def build_extractor(
        self, network: Network, journal_grids: Sequence[int], *, mirror: bool
    ) -> nn.Module:
        """Wrap `network` in this preset's pooling."""
        if self.pooling == "two-scale":
            return TwoScalePyramid(network, mirror=mirror)
        return Pyramid(network, journal_grids) if self.pooling == "journal" else Pyramid(network)


def _build_journal_preset(network: str) -> Preset:
    settings = ExemplarSettings(
        network=f"Std-{network}", transformations=Transformations.exemplar_journal()
    )
    return Preset(description="the journal's settings", settings=settings, pooling="journal")


_BEST = ExemplarSettings(
    method="contrast",
    network=(
        "Std-White2-C3(S1P1)@48-MP2(S2)-BN-C3(S1P1)@96-BN-C3(S1P1)@160-MP2(S2)-BN-C3(S1P1)@320-BN"
    ),
    classes=100_000,
    samples=None,
    view=24,
    windows=(48, 64, 80),
    batch=256,
    transformations=Transformations(
        crop=(0.35, 0.75),
        stretch=(0.8, 1.25),
        rotation=10.0,
        flip_horizontal=True,
        pca=(0.5, 2.0),
        brightness=(0.67, 1.5),
        hue=0.1,
        power=(0.5, 2.0),
        grey=0.2,
    ),
)

_SURROGATE = ExemplarSettings(
    method="cosine",
    network="Std-C5(S1P2)@64-MP2(S2)-BN-C5(S1P2)@64-MP2(S2)-BN-FC128-BN",
    samples=None,
    view=24,
)

PRESETS = {
    "best": Preset(
        description="fewlabel's settings", settings=_BEST, steps=30_000, pooling="two-scale"
    ),
    "surrogate": Preset(
        description="the paper's objective under a cosine classifier",
        settings=_SURROGATE,
        pooling="two-scale",
    ),
    "paper": Preset(
        description="the paper's settings", settings=ExemplarSettings(), pooling="pyramid"
    ),
    "journal": _build_journal_preset("64c5-64c5-128f"),
    "journal-medium": _build_journal_preset("64c5-128c5-256c5-512f"),
    "journal-large": _build_journal_preset("92c5-256c5-512c5-1024f"),
}
