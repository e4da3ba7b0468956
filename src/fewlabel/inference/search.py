"""Find the images that are most like some examples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fewlabel.data.cache import Cache
from fewlabel.data.decoded import Block
from fewlabel.data.folder_tables import normalise_path
from fewlabel.data.images import Entry
from fewlabel.data.reader import describe_failures
from fewlabel.errors import FewlabelError
from fewlabel.inference.model import Model
from fewlabel.inference.parts import hash_entries
from fewlabel.inference.runtime import identify_branch
from fewlabel.models.projection import SAMPLE, WIDTH, Projection
from fewlabel.progress import QUIET, Reporter

_AT_A_TIME = 4096


@dataclass(frozen=True)
class Match:
    """An image, and its cosine `similarity` to the examples. `index` is its place among all."""

    path: str
    similarity: float
    index: int


def find_similar(
    model: Model,
    entries: Sequence[Entry],
    examples: Sequence[Entry],
    count: int,
    device: torch.device,
    reporter: Reporter,
) -> list[Match]:
    """Rank the images by their mean similarity to the examples, which are themselves left out."""
    given = model.embed(examples, device, QUIET)
    if given.failures:
        raise FewlabelError(f"Of the examples, {describe_failures(given.failures)}")
    project, points = _open_index(model, entries, device, reporter)
    scores = (points @ project(torch.tensor(given.values)).mean(dim=0)).nan_to_num(-torch.inf)
    own = {normalise_path(entry.name) for entry in examples if isinstance(entry.source, str)}
    best = scores.topk(min(count + len(own), int(scores.isfinite().sum())))
    matches = (
        Match(entries[row].name, min(score, 1.0), row)
        for score, row in zip(best.values.tolist(), best.indices.tolist(), strict=True)
    )
    return [match for match in matches if normalise_path(match.path) not in own][:count]


def _open_index(
    model: Model, entries: Sequence[Entry], device: torch.device, reporter: Reporter
) -> tuple[Projection, Tensor]:
    """Return a projection and each image's vector, or NaN. Both are cached until a change."""
    key = np.array([hash_entries(entries, strict=True) or 0])
    network = [identify_branch(each, model.preprocessing) for each in model.network.branches]
    kinds = ("points", *Projection.PARTS)
    caches = {kind: Cache(".index", f"{kind} {network}", key) for kind in kinds}
    found = {kind: block.pixels[0] for kind, cache in caches.items() for block in cache.fetch()}
    if len(found) < len(kinds):
        found = _build_index(model, entries, device, reporter)
        for kind, cache in caches.items():
            cache.store([Block(np.arange(1), found[kind][None])])
    elif unusable := np.flatnonzero(np.isnan(found["points"][:, 0])).tolist():
        reporter.warn(describe_failures({entries[row]: "as before" for row in unusable}))
    points, *parts = (torch.from_numpy(found[kind]).float() for kind in kinds)
    return Projection(*parts), points


def _build_index(
    model: Model, entries: Sequence[Entry], device: torch.device, reporter: Reporter
) -> dict[str, np.ndarray]:
    outputs = model.embed(entries, device, reporter)
    if outputs.failures:
        reporter.warn(describe_failures(outputs.failures))
    features = torch.from_numpy(outputs.values)
    project = Projection.fit(
        features[np.random.default_rng(0).permutation(len(features))[:SAMPLE].tolist()]
    )
    points = np.full((len(entries), WIDTH), np.nan, np.float16)
    usable = [entry not in outputs.failures for entry in entries]
    points[usable] = torch.cat([project(part).half() for part in features.split(_AT_A_TIME)])
    return {"points": points} | {name: part.numpy() for name, part in vars(project).items()}
