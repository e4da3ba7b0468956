"""Embed the app's images in the background, so that labelling can start at once."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fewlabel.augment.windows import Indices
from fewlabel.data.images import Entry
from fewlabel.data.reader import (
    Failures,
    PartReader,
    count_images_a_part,
    make_unreadable_error,
)
from fewlabel.inference.model import Model
from fewlabel.labeling.background import BackgroundTask
from fewlabel.models.projection import SAMPLE, WIDTH, Projection

_FIRST_PART, _MOST_PART = 48, 1024


@dataclass(frozen=True)
class Embedded:
    """A unit vector for each image, in `points`. Only those in `rows` have been computed."""

    points: np.ndarray
    rows: Indices


class Embedder(BackgroundTask):
    """Embeds the images in this `order` with each of `models` in turn, from quick to accurate.

    The first model's results go into `embedded` as they come, and a later one's when it is done.
    """

    def __init__(
        self,
        models: Sequence[Model],
        entries: Sequence[Entry],
        order: Indices,
        device: torch.device,
    ) -> None:
        super().__init__()
        self._models, self._entries, self._order, self._device = models, entries, order, device
        self.embedded = Embedded(np.zeros((len(entries), WIDTH), np.float32), order[:0])
        self.failures: Failures = {}
        self.turn = threading.Lock()  # whoever holds it pauses the embedding

    def work(self) -> None:
        first, *later = self._models
        self.stage = "Looking at the images"
        for embedded in self._embed(first):
            self.embedded = embedded
        if not len(self.embedded.rows):
            raise make_unreadable_error(self.failures)
        for model in later:
            self.stage = "Taking a closer look"
            *_, self.embedded = self._embed(model)

    def _embed(self, model: Model) -> Iterator[Embedded]:
        entries = [self._entries[row] for row in self._order]
        points, rows = np.zeros_like(self.embedded.points), self._order[:0]
        sample, done = torch.empty(0, model.network.width), 0
        most = min(_MOST_PART, count_images_a_part(model.preprocessing))

        def show(share: float) -> None:
            with self.turn:
                self.show((part.start + share * len(part)) / len(entries))

        with PartReader(entries, model.preprocessing, []) as reader:
            while done < len(entries):
                part = range(done, min(done + min(max(done // 2, _FIRST_PART), most), len(entries)))
                show(0)
                images, done = reader.read(part), part.stop
                self.failures = self.failures | images.failures
                if not images.entries:
                    continue
                new = self._order[[at for at in part if entries[at] not in images.failures]]
                features = model.compute_features(self._device, images, show)
                rows = np.concatenate([rows, new])
                if len(sample) < SAMPLE:  # after that, the projection stays as it is
                    sample = torch.cat([sample, features])
                    project, points = Projection.fit(sample), np.zeros_like(points)
                    features, new = sample, rows
                points[new] = project(features)
                yield Embedded(points, rows)
