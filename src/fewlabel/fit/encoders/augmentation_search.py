"""Augmentation search: find out from the labels which changes leave an image in its class.

A linear probe on one untrained layer is scored, leaving one group out, on the labeled images as
they are and as changed. A change that costs it much is one that the classes depend on, unless a
probe that cannot see the change does clearly better.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewlabel.augment import Transformations, Views, Windows
from fewlabel.augment.windows import Indices
from fewlabel.config import Flips, Options
from fewlabel.fit.labels import Labels
from fewlabel.models.network import Network
from fewlabel.models.symmetry import MIRROR, TURNS, Symmetry

_PROBE_NETWORK, _PROBE_SIZE = "Std-White2-C3(S1P1)@64-MP2(S2)", 32
_GRID = 4  # coarse enough for a few labels, fine enough to tell up from down
_SAMPLE = 500  # labels to score, and images to look for a direction in
_LEAST_SCORE = 0.25  # under it, the probe is too near chance to tell what harms

# The share of the probe's score that a change may cost.
_FLIP_COST, _COLOUR_COST, _CROP_COST = 0.22, 0.12, 0.25
# Two classes among many, such as 6 and 9, may be all that depend on a change. So it is also
# refused if one class's loss has this t-statistic, or if it makes most of a class wrong.
_CLASS_EVIDENCE = 5.0
_LOST_SHARE, _LOST_IMAGES = 0.7, 4
# A few labels often lean one way by chance. So a flip or turn may cost twice as much, unless more
# than this share of what it changes is common to all the images, which then have a direction.
_DIRECTED = 0.01
_INVARIANCE_EVIDENCE = 2.0  # the t-statistic of an invariant probe's gain

_COLOURS = (0.7, 0.5, 0.3, 0.15)
_TEXTURE_CROP, _OBJECT_CROP = 0.5, 0.65


@dataclass(frozen=True, kw_only=True)
class AugmentationPolicy:
    """The changes that training applies. The defaults are for when the labels cannot tell."""

    flips: Flips = "none"
    turns: bool = False
    colour: float = 0.5
    crop: float = 0.8  # the share of the side that a labeled view typically shows

    @property
    def is_texture(self) -> bool:
        """Whether any part of an image shows its class."""
        return self.crop <= _TEXTURE_CROP

    @property
    def symmetries(self) -> list[Symmetry]:
        """The symmetries under which a network may share its filters, the most useful first."""
        return [TURNS] * bool(self.turns) + [MIRROR] * (self.flips in ("horizontal", "both"))

    def apply_options(self, options: Options) -> Self:
        """Return a copy with the values that the user has set."""
        given = {name: getattr(options, name) for name in vars(self)}
        return replace(self, **{name: value for name, value in given.items() if value is not None})

    def build_transformations(self) -> Transformations:
        """Turn the flips, turns and colour strength into ranges of random changes."""
        strength = self.colour
        return Transformations(
            flip_horizontal=self.flips in ("horizontal", "both"),
            flip_vertical=self.flips in ("vertical", "both"),
            turns=bool(self.turns),
            pca=(2**-strength, 2**strength),
            brightness=(1.5**-strength, 1.5**strength),
            cast=(1.2**-strength, 1.2**strength),
            hue=0.1 * strength,
            grey=0.2 * strength**2,
        )

    def __str__(self) -> str:
        flips = {"none": "no", "both": "horizontal and vertical"}.get(self.flips, self.flips)
        turns = "quarter turns" if self.turns else "no quarter turns"
        return f"{flips} flips, {turns}, colour strength {self.colour:g}, crop {self.crop:g}"


@torch.no_grad()
def search_augmentations(
    views: Views, labels: Labels, rng: np.random.Generator
) -> AugmentationPolicy | None:
    """Find the strongest policy that the labels allow, or None if the probe is near chance."""
    labels = labels.sample(_SAMPLE, rng)

    def draw(colour: float, images: Indices = labels.images) -> Tensor:
        augmentations = AugmentationPolicy(colour=colour).build_transformations()
        small = replace(views, augmentations=augmentations, size=_PROBE_SIZE)
        return small.draw(Windows.whole(images), rng).cpu()

    def average_by_class(values: np.ndarray) -> np.ndarray:
        return np.bincount(labels.indices, values) / labels.counts

    plain = draw(colour=0)
    extract = _build_random_features(plain)
    features = extract(plain)
    ridge = labels.fit_ridge(features)

    def score(images: Tensor) -> Tensor:
        return ridge.score_held_out(extract(images))

    def rank(scores: Tensor) -> np.ndarray:
        """Rank each image's own class: 1 if it is first, and -1 if it is last."""
        lead = scores.gather(1, torch.from_numpy(labels.indices)[:, None]) - scores
        return (lead.sign().sum(dim=1) / (scores.shape[1] - 1)).numpy()

    def count_mistakes(scores: Tensor) -> np.ndarray:
        """Count the images of each class that are taken for each other class."""
        confusion = np.zeros((scores.shape[1],) * 2)
        np.add.at(confusion, (labels.indices, scores.argmax(dim=1).numpy()), 1)
        np.fill_diagonal(confusion, 0)
        return confusion

    ranks, mistakes = rank(score(plain)), count_mistakes(score(plain))
    means = average_by_class(ranks)
    variances = average_by_class((ranks - means[labels.indices]) ** 2) / labels.counts
    if means.mean() <= max(_LEAST_SCORE, 2 * variances.sum() ** 0.5 / len(means)):
        return None

    def is_harmless(changed: np.ndarray, most_cost: float) -> bool:
        costs, noise = (
            average_by_class(ranks - changed),
            (ranks - changed).std() / labels.counts**0.5,
        )
        hurt = costs > np.maximum(_CLASS_EVIDENCE * noise, 2 * most_cost)
        return costs.mean() <= most_cost * means.mean() and not hurt.any()

    sample = draw(0, rng.permutation(len(views.pixels))[:_SAMPLE])
    unmoved = extract(sample)

    def allows(*moves: Callable[[Tensor], Tensor]) -> bool:
        """Judge the moves that, with no move at all, make up a symmetry group."""
        moved = [score(move(plain)) for move in moves]
        mistaken = np.stack([count_mistakes(scores) - mistakes for scores in moved])
        most = np.maximum(_LOST_SHARE * labels.counts, _LOST_IMAGES)
        orbit = torch.stack([features, *(extract(move(plain)) for move in moves)])
        pooled = torch.cat([orbit.mean(dim=0), orbit.amax(dim=0)], dim=1)
        gains = rank(labels.fit_ridge(pooled).score_held_out(pooled)) - ranks
        if gains.mean() > _INVARIANCE_EVIDENCE * gains.std() / len(gains) ** 0.5:
            return bool((mistaken.max(axis=2) < most).all())  # no class turns into one other
        if (mistaken.sum(axis=2) >= most).any():
            return False
        directed = _measure_common_share(extract(moves[0](sample)) - unmoved) > _DIRECTED
        most_cost = _FLIP_COST if directed else 2 * _FLIP_COST
        return all(is_harmless(rank(scores), most_cost) for scores in moved)

    horizontal, vertical = (allows(partial(torch.flip, dims=[axis])) for axis in (3, 2))
    flips: tuple[Flips, ...] = ("none", "horizontal", "vertical", "both")
    # One quarter, repeated four times, is a small crop at an unchanged scale.
    quarters = plain[..., : _PROBE_SIZE // 2, : _PROBE_SIZE // 2].tile(2, 2)
    return AugmentationPolicy(
        flips=flips[horizontal + 2 * vertical],
        turns=allows(*(partial(torch.rot90, k=turns, dims=[2, 3]) for turns in (1, 2, 3))),
        colour=next((c for c in _COLOURS if is_harmless(rank(score(draw(c))), _COLOUR_COST)), 0.0),
        crop=_TEXTURE_CROP if is_harmless(rank(score(quarters)), _CROP_COST) else _OBJECT_CROP,
    )


def _measure_common_share(rows: Tensor) -> float:
    """Measure the share of the rows' energy that is in their mean, beyond chance."""
    energy = rows.square().sum() + 1e-12
    return float(rows.sum(dim=0).square().sum() / energy - 1) / (len(rows) - 1)


def _build_random_features(images: Tensor) -> Callable[[Tensor], Tensor]:
    network = Network(_PROBE_NETWORK, bands=images.shape[1], size=_PROBE_SIZE)
    network.measure_inputs(images)
    return lambda x: functional.adaptive_avg_pool2d(next(network.compute_maps(x)), _GRID).flatten(1)
