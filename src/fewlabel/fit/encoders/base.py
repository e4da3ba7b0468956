"""The interface of an encoder: a source of features, with its own way of learning them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from fewlabel.augment import Views, take_rows
from fewlabel.augment.windows import Indices
from fewlabel.config import Options
from fewlabel.data.reader import count_images_a_part
from fewlabel.engine.distributed import ProcessGroup
from fewlabel.engine.trainer import check_finite
from fewlabel.fit.budget_plan import Stage
from fewlabel.fit.context import RunContext
from fewlabel.fit.labels import Labels
from fewlabel.inference.model import Model
from fewlabel.inference.runtime import compute_features
from fewlabel.models.ensemble import Branch, FeatureExtractor
from fewlabel.models.ridge import PENALTY
from fewlabel.progress import Reporter, narrow_progress


@dataclass(frozen=True, kw_only=True)
class Request:
    """What is known before the images are read. `side` is their typical side, in pixels.

    `labeled` is true for `fit` and false for `pretrain`. `start` is the fewlabel model of --init.
    """

    options: Options
    side: int
    labeled: bool
    start: Model | None
    reporter: Reporter
    process_group: ProcessGroup

    @property
    def adapts_backbone(self) -> bool:
        """Whether this is `pretrain` with a named backbone, which is then all that is trained."""
        return bool(self.options.starting_model) and not self.labeled


@dataclass(frozen=True, kw_only=True)
class EncoderSettings:
    """The settings that every encoder has. Each adds its own in a subclass."""

    size: int  # the side, in pixels, at which its network sees the images
    most_pool: int = 12_000  # the most unlabeled images that it embeds for pseudo-labels
    penalty: float = PENALTY  # of its linear probes on the labels
    prior_weight: float = 1.0  # relative to the other encoders; it counts most with few labels


@dataclass(frozen=True, eq=False)
class Probe:
    """A linear classifier on the first `width` features of an encoder.

    `held_out` has each label's out-of-fold scores, or NaN. `score` takes the rows of other images,
    and a fold of the labels to do without, or None.
    """

    encoder: "Encoder"
    width: int
    held_out: Tensor
    score: Callable[[Indices, np.ndarray | None], Tensor]

    @classmethod
    def fit(
        cls,
        encoder: "Encoder",
        labels: Labels,
        features: Tensor,
        embed: Callable[[Indices], Tensor],
        penalty: float = PENALTY,
    ) -> Self:
        """Fit a probe on the labels' `features`. `embed` gives those of other rows, or more."""
        whole, width = labels.fit_ridge(features, penalty=penalty), features.shape[1]

        def score(rows: Indices, fold: np.ndarray | None) -> Tensor:
            ridge = whole
            if fold is not None:
                ridge = labels[~fold].fit_ridge(features[torch.from_numpy(~fold)], penalty=penalty)
            return ridge.score(embed(rows)[:, :width])

        return cls(encoder, width, whole.score_held_out(features), score)


class Encoder(ABC):
    """A source of features. `fit` calls `plan_stages`, `prepare`, `fit_probes` and `fine_tune`.

    A subclass needs `name`, `propose`, `restore` and `prepare`. By default its network is frozen
    after `prepare`, and gets one linear probe.
    """

    name: ClassVar[str]  # in messages and in the model folder
    small: ClassVar[bool] = True  # whether a model of --prefer speed may hold its network
    network: FeatureExtractor  # exists once `prepare` has run

    def __init__(self, settings: EncoderSettings, network: FeatureExtractor | None = None) -> None:
        self.settings, self.restored = settings, network is not None
        self._embeddings: dict[int, Tensor] = {}
        if network is not None:
            self.network = network

    @classmethod
    @abstractmethod
    def propose(cls, request: Request) -> Self | None:
        """Make an encoder for this request, or return None if it does not apply."""

    @classmethod
    @abstractmethod
    def restore(cls, branch: Branch, request: Request) -> Self:
        """Make an encoder around its branch of the starting model."""

    @classmethod
    def describe(cls, branch: Branch) -> str:
        """Say what a saved branch is, with the papers to cite, for the report's methods."""
        return f"the encoder {cls.name!r}, at {branch.size} px"

    def identify(self) -> str:
        """Return text that must be the same when a run is resumed, and in all its processes."""
        return self.name

    def plan_stages(self, run: RunContext, labels: Labels | None) -> dict[str, Stage]:
        """List the stages for which it will ask `run.plan` for a budget, by unique names."""
        return {}

    @abstractmethod
    def prepare(self, run: RunContext, labels: Labels | None) -> None:
        """Build the network and pretrain it. `labels` may guide choices, but are not learned."""

    def fit_probes(self, run: RunContext, labels: Labels) -> list[Probe]:
        """Fit linear probes on the labels, and score each label by a probe that lacks its group."""
        features, embed = self.embed(run, labels.images), partial(self.embed, run)
        return [
            Probe.fit(self, labels, features[:, :width], embed, self.settings.penalty)
            for width in self.list_probe_widths()
        ]

    def list_probe_widths(self) -> list[int]:
        """List how many of the leading features each probe gets."""
        return [self.network.width]

    def fine_tune(  # noqa: B027 (optional)
        self, run: RunContext, labels: Labels, sample_weight: np.ndarray
    ) -> None:
        """Train the network on the labels and pseudo-labels, and then call `forget_embeddings`."""

    def get_copy_without(self, rows: Indices) -> "Encoder":
        """Return what stands in for the fine-tuned encoder, without these images' labels."""
        return self

    def summarise(self) -> dict[str, Any]:
        """Return what it chose, as JSON for the model's `settings`."""
        return {}

    def draw_examples(self, run: RunContext, labels: Labels) -> tuple[str, np.ndarray] | None:
        """Describe its augmentations for the report, with views of (images, views, bands, h, w)."""
        return None

    def build_branch(self, source: int) -> Branch:
        """Wrap the network for images of `source` pixels."""
        return Branch(self.name, self.network, source=source, size=self.settings.size)

    def get_views(self, run: RunContext) -> Views:
        """Return the stored images that it works on."""
        return run.views

    def embed(self, run: RunContext, rows: Indices) -> Tensor:
        """Return the features of the images in these rows, computing each only once."""
        if missing := [row for row in rows.tolist() if row not in self._embeddings]:
            features = self.compute_features(run, np.array(missing))
            self._embeddings |= zip(missing, features, strict=True)
        found = [self._embeddings[row] for row in rows.tolist()]
        return torch.stack(found) if found else torch.empty(0, self.network.width)

    def forget_embeddings(self) -> None:
        """Drop the features that `embed` has kept, since the network has changed."""
        self._embeddings = {}

    def compute_features(self, run: RunContext, rows: Indices) -> Tensor:
        """Compute the features of whole images, in all processes."""
        views, trainer = self.get_views(run), run.trainer
        branch = self.build_branch(views.preprocessing.size)
        at_a_time = count_images_a_part(views.preprocessing)

        def compute(own: Indices) -> Tensor:
            features = []
            with trainer.reporter.bar(f"Features ({self.name})") as show:
                for start in range(0, len(own), at_a_time):
                    pixels = take_rows(views.pixels, own[start : start + at_a_time])
                    show_part = narrow_progress(show, range(start, start + len(pixels)), len(own))
                    with trainer.hardware.autocast():
                        part = compute_features(branch, pixels, views.preprocessing, show_part)
                    features.append(part)
                    show_part(1)
            return torch.cat(features)

        features = trainer.process_group.map_rows(compute, rows, self.network.width)
        check_finite("Training", [features])
        return features
