"""Every number that steers the from-scratch encoder, and what follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fewlabel.augment import Transformations, Views
from fewlabel.augment.transformations import UNCHANGED, Factors
from fewlabel.config import Options
from fewlabel.fit.budget_plan import Stage
from fewlabel.fit.encoders.augmentation_search import AugmentationPolicy
from fewlabel.fit.encoders.base import EncoderSettings
from fewlabel.models.symmetry import Symmetry
from fewlabel.objectives.surrogate import SEED_WINDOWS

MOST_SIZE = 128  # beyond it a step takes seconds, and the other encoders see the detail for less


@dataclass(frozen=True, kw_only=True)
class ScratchSettings(EncoderSettings):
    """The settings of `ScratchEncoder`."""

    # A narrow network learns more in a short run, and a wide one in a long run.
    widths: tuple[int, ...] = (48, 96, 160, 256)
    widths_up_to_a_minute: tuple[int, ...] = (32, 64, 128, 256)
    widths_from_ten_minutes: tuple[int, ...] = (64, 128, 256, 384)

    pretraining_view: float = 3 / 8  # of the side; small views teach more in a second
    least_view: int = 12  # in the network's first, whitened patches
    least_colour: float = 0.3  # or pretraining tells images apart by their mean colour alone
    texture_zoom: float = 1.13  # a texture's scale tells its class, so its views barely change it
    object_zoom: float = 1.27
    rotation: float = 10.0  # degrees
    most_surrogate_classes: int = 2000  # more are each seen too rarely in a few minutes

    pretraining_batch: int = 256
    fold_batch: int = 64
    fine_tuning_batch: int = 128
    images_for_statistics: int = 1000
    seconds_a_pixel: float = 7e-7  # of a training view

    @staticmethod
    def choose_size(side: int, options: Options) -> int:
        """Choose the side at which the network sees images that are typically `side` pixels."""
        if options.size:
            return options.size if options.network else min(options.size, MOST_SIZE)
        # Small images are enlarged, since the network quarters the side before its second layer.
        return int(np.clip(round(1.5 * side), 16, 64))

    def choose_network(self, minutes: float | None, symmetries: Sequence[Symmetry]) -> str:
        """Return the network's notation. It shares its filters under the first of `symmetries`."""
        widths = self.widths
        if minutes and not 1 < minutes < 10:
            widths = self.widths_up_to_a_minute if minutes <= 1 else self.widths_from_ten_minutes
        first, second, third, last = (f"C3(S1P1)@{width}" for width in widths)
        layers = f"{first}-MP2(S2)-BN-{second}-BN-{third}-MP2(S2)-BN-{last}-BN"
        layers = f"{symmetries[0].name}-{layers}-Sort" if symmetries else layers
        return f"Std-White{self._patch}-{layers}"

    def choose_view(self, share: float) -> int:
        """Return the side of a view that shows this share of an image's side."""
        return min(self.size, max(self.least_view * self._patch, 4 * round(share * self.size / 4)))

    def plan_pretraining(self, images: int) -> Stage:
        """Plan about 16 passes over the images."""
        steps = int(np.clip(images // 4, 200, 3500))
        return self._plan(steps, self.pretraining_batch, self.pretraining_view)

    def plan_fold(self, labels: int) -> Stage:
        """Plan a fold, which only has to show how well fine-tuning does."""
        return self._plan(int(np.clip(0.6 * labels, 200, 1500)), self.fold_batch, 0.6)

    def plan_fine_tuning(self, labels: int, unlabeled: int) -> Stage:
        """Plan about 200 passes over the labels, or 20 over the pool."""
        steps = max(1.5 * labels, min(unlabeled, self.most_pool) // 7)
        return self._plan(int(np.clip(steps, 450, 2500)), self.fine_tuning_batch, 0.6)

    def build_pretraining_views(self, images: Views, policy: AugmentationPolicy) -> Views:
        """Make the small views that are contrasted with each other."""
        view = self.choose_view(self.pretraining_view)
        share = view / self.size
        shares = (0.7 * share, max(0.9, share))
        if policy.is_texture:
            shares = self._keep_scale(view, self.texture_zoom)
        return self._crop(images, policy, view, shares, UNCHANGED)

    def build_surrogate_views(
        self, images: Views, policy: AugmentationPolicy
    ) -> tuple[Views, list[float]]:
        """Make views with Exemplar-CNN's shift, scale and contrast, and its seed patches' sides."""
        view, paper = self.choose_view(self.pretraining_view), Transformations.exemplar()
        augmentations = replace(
            policy.build_transformations(),
            shift=paper.shift,
            scale=paper.scale,
            rotation=self.rotation,
            power=(4**-policy.colour, 4**policy.colour),
        )
        sides = [window / SEED_WINDOWS[0] * view / self.size for window in SEED_WINDOWS]
        return replace(images, size=view, augmentations=augmentations), sides

    def build_labeled_views(self, images: Views, policy: AugmentationPolicy) -> Views:
        """Make the views that labels are learned from, near the scale that prediction sees."""
        view = self.choose_view(policy.crop)
        zoom, stretch = self.object_zoom, (0.8, 1.25)
        if policy.is_texture:
            zoom, stretch = self.texture_zoom, UNCHANGED
        return self._crop(images, policy, view, self._keep_scale(view, zoom), stretch)

    @property
    def _patch(self) -> int:
        """The side of the patches that the first layer whitens."""
        return 2 if self.size < 96 else 4

    def _keep_scale(self, view: int, zoom: float) -> Factors:
        return view / self.size / zoom, min(zoom * view / self.size, 1.1)

    def _crop(
        self, images: Views, policy: AugmentationPolicy, view: int, crop: Factors, stretch: Factors
    ) -> Views:
        augmentations = replace(
            policy.build_transformations(), crop=crop, stretch=stretch, rotation=self.rotation
        )
        return replace(images, size=view, augmentations=augmentations)

    def _plan(self, steps: int, batch: int, share: float) -> Stage:
        pixels = steps * batch * (2 * self.choose_view(share) / self._patch) ** 2
        return Stage(steps, pixels * self.seconds_a_pixel)
