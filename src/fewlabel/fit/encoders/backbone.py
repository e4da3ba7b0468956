"""The encoder that is a frozen, pretrained backbone: DINOv2 by default, or any from timm."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fewlabel.augment import Transformations, Views, Windows
from fewlabel.augment.windows import Indices
from fewlabel.data.images import hash_bytes
from fewlabel.data.reader import ImageSet
from fewlabel.engine.schedules import compute_trapezoid_factor
from fewlabel.errors import FewlabelError
from fewlabel.fit.budget_plan import Stage
from fewlabel.fit.calibration import measure_stacking_loss
from fewlabel.fit.context import RunContext
from fewlabel.fit.encoders import pretrained
from fewlabel.fit.encoders.augmentation_search import AugmentationPolicy
from fewlabel.fit.encoders.base import Encoder, EncoderSettings, Request
from fewlabel.fit.labels import Labels
from fewlabel.inference.runtime import compute_outputs
from fewlabel.models.backbone import Backbone
from fewlabel.models.ensemble import Branch
from fewlabel.objectives.contrastive import ContrastiveObjective
from fewlabel.outputs import compute_checksum
from fewlabel.progress import Reporter

_FEATURES, _ADAPTING = "Backbone features", "Adapting the backbone"


@dataclass(frozen=True, kw_only=True)
class BackboneSettings(EncoderSettings):
    """The settings of `BackboneEncoder`."""

    folder: Path | None = None  # of the pretrained weights; a restored backbone has its own
    size: int = 224
    smaller_size: int | None = 112  # four times as fast, but less accurate on all but easy tasks
    easy_loss: float = 0.05  # of the held-out labels, in nats
    depths: tuple[float, ...] = (0.5, 0.75, 1.0)  # middle layers keep texture and shape
    reduced_precision: bool = False  # in prediction too; it is checked only for the default one
    penalty: float = 0.1
    prior_weight: float = 2.0  # it is the best single encoder on most data
    # It embeds about this many pixels in all, which bounds its time: 1,300 images at 224 px.
    pixel_budget: int = 1300 * 224**2
    pool_limits: tuple[int, int] = (300, 3000)
    pool_a_class: int = 40  # at least, for up to 50 classes, or each has too few pseudo-labels
    seconds_a_pixel: float = 1.6e-6
    # For `pretrain` with a named backbone:
    frozen_share: float = 0.58  # of the weight tensors; the early ones are slow and easy to ruin
    adapting_steps: int = 100
    adapting_batch: int = 32
    transformer_rate: float = 3e-5
    convolutional_rate: float = 3e-4


class BackboneEncoder(Encoder):
    """Gives features from several layers of a network that was pretrained on millions of photos."""

    name = "backbone"
    small = False
    settings: BackboneSettings
    network: Backbone

    @classmethod
    def propose(cls, request: Request) -> Self | None:
        options, usual = request.options, BackboneSettings()
        if options.starting_model:
            if request.adapts_backbone and options.method == "marks":
                raise FewlabelError("A backbone cannot learn from marks. Leave out --method.")
            depths = () if request.adapts_backbone else usual.depths
            size, folder = options.size or usual.size, _locate_named_backbone(request)
            return cls(replace(usual, folder=folder, size=size, smaller_size=None, depths=depths))
        if options.init == "none" or not (default := _fetch_default_backbone(request)):
            return None
        usual = replace(usual, folder=default, reduced_precision=True)
        if options.size and options.size > usual.size:
            return cls(replace(usual, size=options.size, smaller_size=None))
        return cls(usual)

    @classmethod
    def restore(cls, branch: Branch, request: Request) -> Self:
        return cls(BackboneSettings(size=branch.size, smaller_size=None), branch.network)

    @classmethod
    def describe(cls, branch: Branch) -> str:
        name = str(branch.network.architecture)
        source = "DINOv2, Oquab et al., 2024; " * ("dinov2" in name) + "timm, Wightman, 2019"
        return f"the pretrained network {name} ({source}), at {branch.size} px"

    def identify(self) -> str:
        folder = self.settings.folder
        return f"{self.name} {folder and compute_checksum(folder / pretrained.WEIGHTS)}"

    def plan_stages(self, run: RunContext, labels: Labels | None) -> dict[str, Stage]:
        settings = self.settings
        if labels:
            # Only the labels' features are planned here, with room for trying both sizes.
            pixels = (2 * len(labels) + settings.pool_limits[0]) * _count_pixels(run, settings.size)
            return {_FEATURES: Stage(0, pixels * settings.seconds_a_pixel)}
        alone = len(run.start.network.branches) == 1 if run.start else run.options.starting_model
        return {_ADAPTING: Stage(settings.adapting_steps, 1.0)} if alone else {}

    def prepare(self, run: RunContext, labels: Labels | None) -> None:
        if labels:
            self._choose_size(run, labels)
            if not run.options.minutes:  # or else the time left sets the pool's size
                settings = self.settings
                affordable = settings.pixel_budget // _count_pixels(run, settings.size)
                wanted = settings.pool_a_class * min(len(labels.classes), 50)
                pool = int(np.clip(max(affordable - len(labels), wanted), *settings.pool_limits))
                self.settings = replace(settings, most_pool=pool)
            return
        self._load(run, self.settings.size)
        if _ADAPTING in run.plan.stages:
            self._adapt(run)

    def list_probe_widths(self) -> list[int]:
        # The last layer alone is the better on everyday objects.
        return [*{self.network.width: None, self.network.last_layer_width: None}]

    def summarise(self) -> dict[str, Any]:
        return {"backbone": self.network.architecture}

    def compute_features(self, run: RunContext, rows: Indices) -> Tensor:
        """Compute the features once in a run, also if it is resumed, since they are costly."""
        compute = partial(super().compute_features, run, rows)
        name = f"{_FEATURES} {self.settings.size} {hash_bytes(rows.tobytes())}"
        return run.trainer.compute_once(name, compute)

    def _load(self, run: RunContext, size: int) -> None:
        settings, preprocessing = self.settings, run.images.preprocessing
        if not settings.folder:
            return
        self.network, size = pretrained.load_backbone(
            settings.folder, bands=preprocessing.bands, size=size, depths=settings.depths
        )
        self.network.reduced_precision, self.settings = (
            settings.reduced_precision,
            replace(settings, size=size),
        )
        self.forget_embeddings()
        _match_contrast(self.network, run.views)

    def _choose_size(self, run: RunContext, labels: Labels) -> None:
        """Take the smaller size, if the task is easy at it, or there is no time for the larger."""
        settings, trainer = self.settings, run.trainer
        deadline = run.plan.allot(_FEATURES).deadline
        self._load(run, settings.smaller_size or settings.size)
        if not (smaller := settings.smaller_size):
            return
        easy = trainer.process_group.broadcast(self._measure_loss(run, labels) < settings.easy_loss)

        def check_time() -> Tensor:
            if deadline is None:
                pixels = len(labels) * _count_pixels(run, settings.size)
                return torch.tensor(pixels <= settings.pixel_budget)
            seconds = len(labels) * self._time_one_image(run) * (settings.size / smaller) ** 2
            return torch.tensor(time.monotonic() + seconds < deadline)

        if not easy and trainer.compute_once("Time for the backbone", check_time):
            self._load(run, settings.size)
        trainer.reporter.say(f"The backbone sees the images at {self.settings.size} px.")

    def _time_one_image(self, run: RunContext) -> float:
        """Time the network on a few images, since the labels' features may have been cached."""
        pixels, preprocessing = run.views.pixels[:16], run.views.preprocessing
        branch = self.build_branch(preprocessing.size).to(pixels.device)
        started = time.monotonic()
        with run.trainer.hardware.autocast():
            compute_outputs(branch, pixels, preprocessing)
        return (time.monotonic() - started) / len(pixels)

    def _measure_loss(self, run: RunContext, labels: Labels) -> float:
        scores = torch.stack([probe.held_out for probe in self.fit_probes(run, labels)], dim=2)
        usable = labels.can_be_held_out
        if not usable.any():
            return math.inf
        return measure_stacking_loss(scores[usable], labels.indices[usable])

    def _adapt(self, run: RunContext) -> None:
        """Train the later layers on the contrastive form of Exemplar-CNN's objective."""
        settings, trainer, weights = self.settings, run.trainer, [*self.network.parameters()]
        for weight in weights[: int(settings.frozen_share * len(weights))]:
            weight.requires_grad = False
        policy = AugmentationPolicy().apply_options(run.options)
        augmentations = replace(policy.build_transformations(), crop=(0.5, 1.0))
        objective = ContrastiveObjective(
            self.network,
            self.network.width,
            replace(run.views, augmentations=augmentations, size=settings.size),
            Windows.whole(trainer.process_group.shard_rows(len(run.images.entries))),
            batch=trainer.process_group.split_batch(settings.adapting_batch),
            process_group=trainer.process_group,
        ).to(trainer.hardware.device)
        convolutional = any(isinstance(m, torch.nn.BatchNorm2d) for m in self.network.modules())
        rate = settings.convolutional_rate if convolutional else settings.transformer_rate
        groups: list[dict[str, Any]] = [
            {"params": weights, "lr": rate},
            {"params": [*objective.head.parameters()]},
        ]
        optimiser = torch.optim.AdamW(groups, 4e-3, weight_decay=0, fused=True)
        budget = run.plan.allot(_ADAPTING)
        trainer.train(_ADAPTING, objective, [optimiser], compute_trapezoid_factor, budget)


def build_default_branches(images: ImageSet, reporter: Reporter) -> list[Branch]:
    """Build the default backbone for images like these, at its smaller size and its usual one."""
    settings, preprocessing = BackboneSettings(), images.preprocessing
    try:
        folder = pretrained.fetch_backbone(pretrained.DEFAULT_BACKBONE, reporter)
    except pretrained.DownloadError as error:
        raise FewlabelError(
            f"{error} Run it once with a network connection, or make a --model with: "
            "fewlabel pretrain IMAGES --init none --out MODEL"
        ) from error
    views = Views(
        torch.from_numpy(images.pixels), preprocessing, Transformations(), preprocessing.size
    )

    def build(size: int) -> Branch:
        network, size = pretrained.load_backbone(
            folder, bands=preprocessing.bands, size=size, depths=settings.depths
        )
        network.reduced_precision = True
        _match_contrast(network, views)
        return Branch(BackboneEncoder.name, network, source=preprocessing.size, size=size)

    return [*map(build, filter(None, (settings.smaller_size, settings.size)))]


def _match_contrast(network: Backbone, views: Views) -> None:
    """Give each band a photo's contrast, since measurements may fill little of their range."""
    if views.preprocessing.dtype != "uint8" or views.preprocessing.bands not in (1, 3):
        sample = views.sample().cpu()[:, network.band_order]
        deviation, mean = torch.std_mean(sample, dim=(0, 2, 3))
        network.mean.copy_(mean[:, None, None])
        network.deviation.copy_(deviation.where(deviation > 1e-6, 1)[:, None, None])


def _count_pixels(run: RunContext, size: int) -> int:
    """Count the pixels that the backbone sees of one image, which it takes in threes of bands."""
    return size**2 * math.ceil(run.images.preprocessing.bands / 3)


def _locate_named_backbone(request: Request) -> Path:
    if name := request.options.hub_name:
        return pretrained.fetch_backbone(pretrained.HubModel(name), request.reporter)
    folder = Path(request.options.starting_model or "").expanduser()
    if not (folder / pretrained.WEIGHTS).is_file():
        raise FewlabelError(f"{folder} has no {pretrained.WEIGHTS}, the one kind that is loaded.")
    return folder


def _fetch_default_backbone(request: Request) -> Path | None:
    """Return the default backbone's folder, or warn and return None if any process lacks it."""
    folder, problem = None, "Another machine of this run cannot download the backbone."
    try:
        folder = pretrained.fetch_backbone(pretrained.DEFAULT_BACKBONE, request.reporter)
    except pretrained.DownloadError as error:
        problem = str(error)
    if request.process_group.all_agree(folder is not None):
        return folder
    request.reporter.warn(
        f"{problem} Training from scratch, which is less accurate on most images. "
        "Run it once with a network connection, or pass --init none."
    )
    return None
