"""A trained model, and applying it to images."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fewlabel.augment import scale_in_batches
from fewlabel.data.images import Entry, Label
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.data.reader import Failures, ImageSet, describe_failures, read_in_parts
from fewlabel.engine.hardware import use_full_precision
from fewlabel.errors import FewlabelError
from fewlabel.inference.estimate import Estimate
from fewlabel.inference.thresholds import Thresholds, choose_classes, index_thresholds
from fewlabel.models.ensemble import Branch, Ensemble
from fewlabel.progress import Reporter


class Head(nn.Sequential):
    """A linear classifier on normalised features."""

    def __init__(self, width: int, classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width, affine=False)
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(width, classes)

    @torch.no_grad()
    def load_linear(self, weight: Tensor, bias: Tensor, features: Tensor) -> None:
        """Compute this linear function of the features, normalising by those of a sample."""
        variance, mean = torch.var_mean(features, dim=0, correction=0)
        self.linear.weight.copy_(weight * (variance + self.norm.eps).sqrt())
        self.linear.bias.copy_(bias + weight @ mean.to(weight.dtype))
        self.norm.running_var, self.norm.running_mean = (
            each.to(self.linear.weight.device) for each in (variance, mean)
        )


@dataclass(frozen=True)
class Outputs:
    """A network's outputs: a row of `values` for each of `entries`, and the unusable images."""

    values: np.ndarray
    entries: list[Entry]
    hashes: np.ndarray
    failures: Failures

    def require_all(self) -> np.ndarray:
        """Return `values`, or raise if an image is missing, which would shift the later rows."""
        if self.failures:
            raise FewlabelError(
                f"{describe_failures(self.failures)}\nLeave them out, or use "
                "Classifier.predict_rows, which keeps a row with the error."
            )
        return self.values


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
        return apply(self.network, self.preprocessing, entries, device, reporter)

    def predict_probabilities(
        self, entries: Sequence[Entry], device: torch.device, reporter: Reporter
    ) -> Outputs:
        """Read the images, and compute the probability of each class."""
        return apply(self._build_classifier(), self.preprocessing, entries, device, reporter)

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
    ) -> Iterator[Prediction]:
        """Yield a prediction for each of `entries`, in order, reading a part at a time."""
        classifier, left = self._build_classifier(), iter(entries)
        limits = index_thresholds(thresholds, self.classes)
        for part, values in _apply_in_parts(
            classifier, self.preprocessing, entries, device, reporter
        ):
            places = choose_classes(values, limits) if part.entries else np.arange(0)
            confidences = values[np.arange(len(places)), places].tolist()
            found = zip(places.tolist(), confidences, values, strict=True)
            for entry in islice(left, len(part.entries) + len(part.failures)):
                if entry in part.failures:
                    yield Prediction(entry.name, error=part.failures[entry])
                else:
                    place, confidence, row = next(found)
                    yield Prediction(entry.name, self.classes[place], confidence, None, row)

    def _build_classifier(self) -> nn.Module:
        return nn.Sequential(self.network, self.require_head(), nn.Softmax(dim=1))


def apply(
    module: nn.Module,
    preprocessing: Preprocessing,
    entries: Sequence[Entry],
    device: torch.device,
    reporter: Reporter,
) -> Outputs:
    """Read the images by `preprocessing`, and pass them through `module`."""
    values, hashes = np.empty(0), []
    read: list[Entry] = []
    failures: Failures = {}
    for part, its_values in _apply_in_parts(module, preprocessing, entries, device, reporter):
        if part.entries:
            # Filled in place, since joining the parts would need the memory twice.
            values = values if read else np.empty((len(entries), its_values.shape[1]), np.float32)
            values[len(read) : len(read) + len(its_values)] = its_values
        read += part.entries
        hashes.append(part.hashes)
        failures |= part.failures
    return Outputs(values[: len(read)], read, np.concatenate(hashes), failures)


def _apply_in_parts(
    module: nn.Module,
    preprocessing: Preprocessing,
    entries: Sequence[Entry],
    device: torch.device,
    reporter: Reporter,
) -> Iterator[tuple[ImageSet, np.ndarray]]:
    module.to(device)
    for part in read_in_parts(entries, preprocessing, reporter):
        pixels = torch.from_numpy(part.pixels).to(device)
        yield (
            part,
            compute_outputs(module, pixels, preprocessing).numpy()
            if part.entries
            else np.empty((0, 0)),
        )


@torch.no_grad()
def compute_outputs(module: nn.Module, pixels: Tensor, preprocessing: Preprocessing) -> Tensor:
    """Pass stored images through `module` in eval mode, and return the result on the CPU."""
    module.eval()
    side = max((part.size for part in module.modules() if isinstance(part, Branch)), default=0)
    with use_full_precision():
        batches = scale_in_batches(pixels, preprocessing, side)
        return torch.cat([module(batch) for batch in batches]).cpu()
