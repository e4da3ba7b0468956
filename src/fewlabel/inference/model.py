"""A trained model, and applying it to images."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, islice, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fewlabel.augment import take_rows
from fewlabel.data.decode import measure_shape
from fewlabel.data.images import Entry, Label, measure_bytes
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.data.reader import ImageSet
from fewlabel.engine.checkpoint import Checkpointer
from fewlabel.errors import FewlabelError
from fewlabel.inference.estimate import Estimate
from fewlabel.inference.fingerprints import Fingerprints
from fewlabel.inference.head import Head
from fewlabel.inference.novelty import NoveltyDetector, measure_contrast, warn_if_many
from fewlabel.inference.parts import Outputs, apply_in_parts, join_parts
from fewlabel.inference.prevalence import apply_shares
from fewlabel.inference.runtime import compute_features
from fewlabel.inference.thresholds import Thresholds, choose_classes, index_thresholds
from fewlabel.models.ensemble import Ensemble
from fewlabel.progress import Reporter, ShowProgress

_FAR_LARGER, _MOST_MEASURED = 4, 10_000


@dataclass(frozen=True, slots=True)
class Prediction:
    """An image's class, or else the `error` that kept it from having one.

    `confidence` is the probability of `label`, and `probabilities` are those of all the classes.
    An `unfamiliar` image is unlike all of them. `columns` has its other cells in the input table.
    """

    path: str
    label: Label | None = None
    confidence: float | None = None
    error: str | None = None
    probabilities: np.ndarray | None = field(default=None, compare=False, repr=False)
    unfamiliar: bool | None = None
    columns: Mapping[str, str] | None = field(default=None, compare=False, repr=False)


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
    """A trained model, as its folder holds it. A pretrained model has no head and no classes.

    The head takes the classes as equally common, and `shares` are those of the unlabeled images, if
    they were clearly unequal. `confusion` counts held-out labels by their class and their predicted
    one. `image_shape` is the training images' typical height and width. Older models lack these,
    and `novelty` and `fingerprints`.
    """

    preprocessing: Preprocessing
    network: Ensemble
    head: Head | None = None
    classes: list[Label] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    seen: Seen = field(default_factory=Seen)
    shares: np.ndarray | None = None
    confusion: np.ndarray | None = None
    image_shape: tuple[int, int] | None = None
    novelty: NoveltyDetector | None = None
    fingerprints: Fingerprints | None = None

    @property
    def estimate(self) -> Estimate | None:
        return Estimate(**found) if (found := self.settings.get("estimate")) else None

    def get_shares(self) -> np.ndarray:
        """Return the share of each class that the probabilities assume."""
        equal = np.ones(len(self.classes)) / max(len(self.classes), 1)
        return equal if self.shares is None else self.shares

    def collect_modules(self) -> nn.ModuleDict:
        """Gather the modules whose weights are saved."""
        modules = {"network": self.network, "head": self.head, "novelty": self.novelty}
        return nn.ModuleDict({name: module for name, module in modules.items() if module})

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
        shares = None if self.shares is None else self.shares[rows]
        confusion = None if self.confusion is None else self.confusion[np.ix_(rows, rows)]
        return replace(self, head=head, classes=classes, shares=shares, confusion=confusion)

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
        compute = partial(self.compute_features, device)
        return apply_in_parts(compute, self.preprocessing, entries, reporter, checkpointer)

    def classify(
        self, entries: Sequence[Entry], device: torch.device, reporter: Reporter
    ) -> Outputs:
        """Read the images, and compute their probabilities for equally common classes."""
        outputs = join_parts(self._classify_in_parts(entries, device, reporter), len(entries))
        return replace(outputs, values=outputs.values[:, :-1])

    @torch.no_grad()
    def classify_features(self, embeddings: np.ndarray) -> np.ndarray:
        """Compute the probabilities for equally common classes from features."""
        head = self.require_head().cpu().eval()
        return head(torch.from_numpy(embeddings)).softmax(dim=1).numpy()

    def decide(
        self, balanced: np.ndarray, thresholds: Mapping[int, float] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Choose each row's class, and correct its `balanced` probabilities for `shares`."""
        probabilities = balanced if self.shares is None else apply_shares(balanced, self.shares)
        return choose_classes(probabilities, thresholds or {}, balanced), probabilities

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
        self.require_head()
        parts = self._classify_in_parts(entries, device, reporter, checkpointer)
        limits, left = index_thresholds(thresholds, self.classes), iter(entries)
        for part in parts:
            found: Iterator[Any] = iter(())
            if part.entries:
                places, probabilities = self.decide(part.values[:, :-1], limits)
                confidences = probabilities[np.arange(len(places)), places].tolist()
                flags = (part.values[:, -1] > 0).tolist() if self.novelty else repeat(None)
                found = zip(places.tolist(), confidences, probabilities, flags, strict=False)
            for entry in islice(left, len(part.entries) + len(part.failures)):
                if entry in part.failures:
                    yield Prediction(entry.name, error=part.failures[entry], columns=entry.columns)
                else:
                    place, confidence, row, flag = next(found)
                    label = self.classes[place]
                    yield Prediction(entry.name, label, confidence, None, row, flag, entry.columns)

    def compute_features(
        self, device: torch.device, images: ImageSet, show: ShowProgress
    ) -> Tensor:
        """Compute the features of images that have been read."""
        pixels, branches = torch.from_numpy(images.pixels).to(device), self.network.branches
        blocks = [compute_features(branch, pixels, self.preprocessing, show) for branch in branches]
        return torch.cat(blocks, dim=1)

    @torch.no_grad()
    def classify_pixels(
        self, device: torch.device, images: np.ndarray, show: ShowProgress
    ) -> Tensor:
        """Compute the probabilities for equally common classes, and then 1 if unfamiliar or 0.

        The slow branches are skipped for the images that take the early exit.
        """
        head, novelty = self.require_head().cpu().eval(), self.novelty
        pixels, branches = torch.from_numpy(images).to(device), self.network.branches
        features = torch.zeros(len(pixels), self.network.width)
        blocks = features.split(self.network.widths, dim=1)
        quick = [not branch.is_slow for branch in branches]
        for branch, block in compress(zip(branches, blocks, strict=True), quick):
            block.copy_(compute_features(branch, pixels, self.preprocessing, show))

        early = torch.zeros(len(pixels), dtype=torch.bool)
        if rule := head.early_exit:
            early = rule.is_sure(head.score_quickly(features, rule))
        if rule and novelty:
            early &= novelty.combine(novelty.measure(features), quick) < novelty.quick_limit
        for branch, block in zip(branches, blocks, strict=True):
            if branch.is_slow:
                chosen = take_rows(pixels, np.flatnonzero(~early))
                block[~early] = compute_features(branch, chosen, self.preprocessing, show)

        unfamiliar = torch.zeros(len(pixels), dtype=torch.bool)
        if novelty:
            unfamiliar = ~early & (novelty(features) > novelty.threshold)
            unfamiliar |= measure_contrast(images) < novelty.least_contrast
        return torch.cat([head(features).softmax(dim=1), unfamiliar[:, None]], dim=1)

    def _classify_in_parts(
        self,
        entries: Sequence[Entry],
        device: torch.device,
        reporter: Reporter,
        checkpointer: Checkpointer | None = None,
    ) -> Iterator[Outputs]:
        def classify(images: ImageSet, show: ShowProgress) -> Tensor:
            return self.classify_pixels(device, images.pixels, show)

        self.require_head()
        self._warn_of_scenes(entries, reporter)
        unfamiliar = 0
        for part in apply_in_parts(classify, self.preprocessing, entries, reporter, checkpointer):
            unfamiliar += int(part.values[:, -1:].sum())
            yield part
        warn_if_many(unfamiliar, len(entries), reporter)

    def _warn_of_scenes(self, entries: Sequence[Entry], reporter: Reporter) -> None:
        """Warn if the largest file is far larger than the training images were."""
        if not self.image_shape:
            return
        entry = max(entries[:: 1 + len(entries) // _MOST_MEASURED], key=measure_bytes)
        shape = measure_shape(entry.source, self.preprocessing.stack)
        if shape and min(shape) >= _FAR_LARGER * max(self.image_shape):
            reporter.warn(
                f"{entry.name} has {shape[1]:,} × {shape[0]:,} px, but the model learned from "
                f"about {self.image_shape[1]} × {self.image_shape[0]}. It is shrunk, and gets one "
                "class. To classify each part of it, use fewlabel map."
            )
