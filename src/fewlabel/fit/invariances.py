"""Find out from the labels which changes leave an image in its class.

A ridge classifier on the maps of one untrained layer is scored, leaving one group out, on the
labeled images as they are and as changed. A change that costs it much is one that the classes
depend on. A few labels often lean one way by chance, so a flip or turn may cost more where the
images as a whole show no direction.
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
from fewlabel.fit import plan
from fewlabel.fit.labels import Labels
from fewlabel.models.network import Network
from fewlabel.models.symmetry import MIRROR, TURNS, Symmetry

_JUDGE = "Std-White2-C3(S1P1)@64-MP2(S2)"
_JUDGE_SIZE = 32
_GRID = 4  # coarse enough for a few labels, fine enough to tell up from down

# The share of the judge's skill that a change may cost, and the t-statistic of one class's loss.
_FLIP_COST, _COLOUR_COST, _CROP_COST = 0.22, 0.12, 0.25
_CLASS_EVIDENCE, _CLASS_PROOF = 5.0, 8.0
# Images have a direction if more than this share of what a move changes is common to them all.
_IMAGES_FOR_DIRECTION, _DIRECTED = 500, 0.01
_LOST_SHARE, _LOST_IMAGES = 0.7, 4  # of one class's images, which a move may not make wrong
_LEAST_SKILL = 0.25
_COLOURS = (0.7, 0.5, 0.3, 0.15)


@dataclass(frozen=True, kw_only=True)
class Invariances:
    """The changes that the views use. The defaults are for when no labels can tell."""

    flips: Flips = "none"
    turns: bool = False
    colour: float = 0.5
    crop: float = 0.8  # the share of the side that a labeled view typically shows

    def overridden_by(self, options: Options) -> "Invariances":
        given = {name: getattr(options, name) for name in vars(self)}
        return replace(self, **{name: value for name, value in given.items() if value is not None})

    @property
    def symmetries(self) -> list[Symmetry]:
        """Those that a network may be blind to, with the most useful first."""
        return [TURNS] * bool(self.turns) + [MIRROR] * (self.flips in ("horizontal", "both"))

    def transformations(self) -> Transformations:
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


@dataclass(frozen=True)
class Skill:
    """For each image, 1 if its class ranks first and -1 if last; their mean over the classes."""

    each: np.ndarray
    mean: float
    error: float  # the mean's standard error

    @classmethod
    def of(cls, scores: Tensor, labels: Indices) -> Self:
        lead = scores.gather(1, torch.from_numpy(labels)[:, None]) - scores
        each = (lead.sign().sum(dim=1) / (scores.shape[1] - 1)).numpy()
        counts = np.bincount(labels)
        means = np.bincount(labels, each) / counts
        variances = np.bincount(labels, (each - means[labels]) ** 2) / counts**2
        return cls(each, float(means.mean()), float(variances.sum() ** 0.5 / len(counts)))

    @property
    def right(self) -> np.ndarray:
        return (self.each == 1).astype(int)

    @property
    def clear(self) -> bool:
        return self.mean > max(_LEAST_SKILL, 2 * self.error)


@torch.no_grad()
def judged(
    views: Views, labels: Labels, rng: np.random.Generator
) -> tuple[Invariances | None, Skill]:
    """The flips, turns, colour strength and crop that these labels allow, and the judge's skill.

    They are None if the classes are too subtle for the judge, which cannot then tell what harms.
    """

    def draw(colour: float, images: Indices = labels.images) -> Tensor:
        augmentations = Invariances(colour=colour).transformations()
        small = replace(views, augmentations=augmentations, size=_JUDGE_SIZE)
        return small.draw(Windows.whole(images), rng).cpu()

    plain = draw(colour=0)
    features = _untrained_features(plain)
    ridge = labels.ridge(features(plain))

    def skill_on(version: Tensor) -> Skill:
        return Skill.of(ridge.held_out_scores(features(version)), labels.indices)

    skill = skill_on(plain)
    if not skill.clear:
        return None, skill

    def harmless(changed: Skill, most_cost: float) -> bool:
        cost = skill.each - changed.each
        counts = labels.counts
        by_class = np.bincount(labels.indices, cost) / counts
        # Two classes among many, such as 6 and 9, may be all that depend on a change.
        noise = cost.std() / counts**0.5
        hurt = by_class > np.maximum(_CLASS_EVIDENCE * noise, 2 * most_cost)
        hurt |= by_class > np.maximum(_CLASS_PROOF * noise, most_cost)
        return by_class.mean() <= most_cost * skill.mean and not hurt.any()

    sample = draw(0, rng.permutation(len(views.pixels))[:_IMAGES_FOR_DIRECTION])
    unmoved = features(sample)

    def may(move: Callable[[Tensor], Tensor]) -> bool:
        directed = _share_in_common(features(move(sample)) - unmoved) > _DIRECTED
        moved = skill_on(move(plain))
        # Classes that are each other's mirror images show no direction either, but trade places.
        lost = np.bincount(labels.indices, skill.right - moved.right)
        if (lost >= np.maximum(_LOST_SHARE * labels.counts, _LOST_IMAGES)).any():
            return False
        return harmless(moved, _FLIP_COST if directed else 2 * _FLIP_COST)

    horizontal, vertical = (may(partial(torch.flip, dims=[axis])) for axis in (3, 2))
    flips: tuple[Flips, ...] = ("none", "horizontal", "vertical", "both")
    texture = harmless(skill_on(_one_quarter(plain)), _CROP_COST)
    invariances = Invariances(
        flips=flips[horizontal + 2 * vertical],
        turns=all(may(partial(torch.rot90, k=turns, dims=[2, 3])) for turns in (1, 2)),
        colour=next((c for c in _COLOURS if harmless(skill_on(draw(c)), _COLOUR_COST)), 0.0),
        crop=plan.TEXTURE_CROP if texture else plan.OBJECT_CROP,
    )
    return invariances, skill


def _one_quarter(images: Tensor) -> Tensor:
    """Each image's first quarter, repeated four times: a small crop at an unchanged scale."""
    half = images.shape[-1] // 2
    return images[..., :half, :half].tile(2, 2)


def _share_in_common(rows: Tensor) -> float:
    """Of the rows' energy, the share that is in their mean, without what chance would put there."""
    energy = rows.square().sum() + 1e-12
    return float(rows.sum(dim=0).square().sum() / energy - 1) / (len(rows) - 1)


def _untrained_features(images: Tensor) -> Callable[[Tensor], Tensor]:
    """A function that takes images like these to the judge's features."""
    network = Network(_JUDGE, bands=images.shape[1], size=_JUDGE_SIZE)
    network.measure_inputs(images)
    return lambda some: functional.adaptive_avg_pool2d(next(network.maps(some)), _GRID).flatten(1)
