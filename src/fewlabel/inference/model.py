"""A trained model, and applying it to images."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fewlabel.augment import take_rows
from fewlabel.data.images import Entry, Label
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.data.reader import ImageSet
from fewlabel.engine.checkpoint import Checkpointer
from fewlabel.errors import FewlabelError
from fewlabel.inference.estimate import Estimate
from fewlabel.inference.head import Head
from fewlabel.inference.parts import Outputs, apply_in_parts, join_parts
from fewlabel.inference.runtime import compute_features
from fewlabel.inference.thresholds import Thresholds, choose_classes, index_thresholds
from fewlabel.models.ensemble import Ensemble
from fewlabel.progress import Reporter, ShowProgress


@dataclass(frozen=True, slots=True)
class Prediction:
    """An image's class, or else the `error` that kept it from having one.

    `confidence` is the probability of `label`, and `probabilities` are those of all the classes.
    """

    path: str
    label: Label | None = None
    confidence: float | None = None
    error: str | None = None
    probabilities: np.ndarray | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Seen:
    """The hashes of the images that a model was trained on, with labels and without."""

    labeled: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    unlabeled: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    def add(self, images: np.ndarray, labeled: np.ndarray) -> "Seen":
        """Return a copy with these hashes added."""
        labeled = np.union1d(self.labeled, labeled)
        return Seen(labeled, np.setdiff1d(np.union1d(self.unlabeled, images), labeled))


@dataclass(frozen=True, kw_only=True)
class Model:
    """A trained model, as its folder holds it. A pretrained model has no head and no classes."""

    preprocessing: Preprocessing
    network: Ensemble
    head: Head | None = None
    classes: list[Label] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    seen: Seen = field(default_factory=Seen)

    @property
    def estimate(self) -> Estimate | None:
        return Estimate(**found) if (found := self.settings.get("estimate")) else None

    def collect_modules(self) -> nn.ModuleDict:
        """Gather the modules whose weights are saved."""
        return nn.ModuleDict({"network": self.network} | ({"head": self.head} if self.head else {}))

    def replace_stack(self, stack: str | None) -> "Model":
        """Return a copy that flattens stacks in this way, if one is given."""
        preprocessing = self.preprocessing
        return replace(
            self, preprocessing=replace(preprocessing, stack=stack or preprocessing.stack)
        )

    def reorder_classes(self, classes: list[Label]) -> "Model":
        """Return a copy whose outputs are in this order."""
        head, rows = deepcopy(self.head), [self.classes.index(label) for label in classes]
        for weight in head.linear.parameters() if head else []:
            weight.data = weight.data[rows]
        return replace(self, head=head, classes=classes)

    def embed(self, entries: Sequence[Entry], device: torch.device, reporter: Reporter) -> Outputs:
        """Read the images, and compute their features."""
        return join_parts(self.embed_in_parts(entries, device, reporter), len(entries))

    def embed_in_parts(
        self,
        entries: Sequence[Entry],
        device: torch.device,
        reporter: Reporter,
        checkpointer: Checkpointer | None = None,
    ) -> Iterator[Outputs]:
        """Yield the images' features, reading a part at a time."""
        compute = partial(self._compute_features, device)
        return apply_in_parts(compute, self.preprocessing, entries, reporter, checkpointer)

    def predict_probabilities(
        self, entries: Sequence[Entry], device: torch.device, reporter: Reporter
    ) -> Outputs:
        """Read the images, and compute the probability of each class."""
        return join_parts(self._classify_in_parts(entries, device, reporter), len(entries))

    @torch.no_grad()
    def classify_features(self, embeddings: np.ndarray) -> np.ndarray:
        """Compute the probability of each class from features."""
        head = self.require_head().cpu().eval()
        return head(torch.from_numpy(embeddings)).softmax(dim=1).numpy()

    def require_head(self) -> Head:
        """Return the head, or raise if the model has no classes."""
        if self.head is None:
            raise FewlabelError(
                "This model is pretrained only, so it has no classes. "
                "Give it labels with: fewlabel fit DATA --init MODEL --out CLASSIFIER"
            )
        return self.head

    def predict(
        self,
        entries: Sequence[Entry],
        device: torch.device,
        reporter: Reporter,
        thresholds: Thresholds | None = None,
        checkpointer: Checkpointer | None = None,
    ) -> Iterator[Prediction]:
        """Yield a prediction for each of `entries`, in order, reading a part at a time."""
        parts = self._classify_in_parts(entries, device, reporter, checkpointer)
        limits, left = index_thresholds(thresholds, self.classes), iter(entries)
        for part in parts:
            places = choose_classes(part.values, limits) if part.entries else np.arange(0)
            confidences = part.values[np.arange(len(places)), places].tolist()
            found = zip(places.tolist(), confidences, part.values, strict=True)
            for entry in islice(left, len(part.entries) + len(part.failures)):
                if entry in part.failures:
                    yield Prediction(entry.name, error=part.failures[entry])
                else:
                    place, confidence, row = next(found)
                    yield Prediction(entry.name, self.classes[place], confidence, None, row)

    def _compute_features(
        self, device: torch.device, images: ImageSet, show: ShowProgress, head: Head | None = None
    ) -> Tensor:
        """Compute the features. Slow ones stay 0 for the images that `head` answers early."""
        pixels = torch.from_numpy(images.pixels).to(device)
        features = torch.zeros(len(pixels), self.network.width)
        widths = [branch.network.width for branch in self.network.branches]
        blocks = zip(self.network.branches, features.split(widths, dim=1), strict=True)
        for branch, block in sorted(blocks, key=lambda pair: pair[0].is_slow):
            if branch.is_slow and head and (rule := head.early_exit):
                with torch.no_grad():
                    unsure = ~rule.is_sure(head.score_quickly(features, rule))
                chosen = take_rows(pixels, np.flatnonzero(unsure))
                block[unsure] = compute_features(branch, chosen, self.preprocessing, show)
            else:
                block.copy_(compute_features(branch, pixels, self.preprocessing, show))
        return features

    def _classify_in_parts(
        self,
        entries: Sequence[Entry],
        device: torch.device,
        reporter: Reporter,
        checkpointer: Checkpointer | None = None,
    ) -> Iterator[Outputs]:
        def classify(images: ImageSet, show: ShowProgress) -> Tensor:
            features = self._compute_features(device, images, show, head)
            return torch.from_numpy(self.classify_features(features.numpy()))

        head = self.require_head().cpu().eval()
        return apply_in_parts(classify, self.preprocessing, entries, reporter, checkpointer)
