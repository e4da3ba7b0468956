"""Perceptual hashes of a model's labeled images, by which their near-copies are recognised."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy import fft
from torch import Tensor

from fewlabel.augment.windows import Indices
from fewlabel.models import near_copies

_FREQUENCIES = 16  # in each direction, so a hash has 256 bits
_IMAGES_AT_A_TIME = 1024


@dataclass(frozen=True)
class Fingerprints:
    """Two hashes of 256 bits for each image, which are too coarse to restore it from.

    `keys` narrow the search, and `patterns` have the signs of the detail's lowest frequencies. A
    near-copy correlates with a pattern by more than its `limit`. `power` and `centre` are the mean
    spectra of all the images.
    """

    power: np.ndarray
    centre: np.ndarray
    keys: np.ndarray
    patterns: np.ndarray
    limits: np.ndarray

    @classmethod
    def fit(cls, grey: Tensor, classes: Indices, earlier: Self | None = None) -> Self:
        """Hash images from `shrink_to_grey`, and add them to the `earlier` ones."""
        power = earlier.power if earlier else near_copies.measure_power(grey)
        detail = near_copies.extract_detail(grey, power)
        spectra = near_copies.compute_spectra(detail)
        centre = earlier.centre if earlier else spectra.mean(dim=0).numpy()
        waves = fft.dctn(near_copies.cut_centres(detail).numpy(), axes=(1, 2), norm="ortho")
        patterns = _pack_signs(waves[:, :_FREQUENCIES, :_FREQUENCIES])

        own = np.arange(len(grey))[:, None]
        candidates = near_copies.find_candidates(spectra - spectra.mean(dim=0))
        classmates = near_copies.draw_classmates(classes, np.random.default_rng(0))
        others = np.c_[own, candidates, classmates]
        scores = near_copies.correlate(detail, _draw_templates(patterns), others)
        best, found, usual = np.split(scores, [1, 1 + candidates.shape[1]], axis=1)
        limits = near_copies.compute_limits(near_copies.measure_baseline(found, usual), best[:, 0])

        new = cls(power, centre, _pack_signs(spectra.numpy() - centre), patterns, limits)
        return earlier._extend(new) if earlier else new

    def find_copies(self, grey: Tensor) -> np.ndarray:
        """Tell for each image from `shrink_to_grey` whether it is a near-copy of a hashed one."""
        keys, templates = torch.from_numpy(_unpack_signs(self.keys)), _draw_templates(self.patterns)
        found = []
        for part in grey.split(_IMAGES_AT_A_TIME):
            detail = near_copies.extract_detail(part, self.power)
            spectra = near_copies.compute_spectra(detail) - torch.from_numpy(self.centre)
            candidates = near_copies.find_candidates(spectra, keys)
            scores = near_copies.correlate(detail, templates, candidates)
            found.append((scores > self.limits[candidates]).any(axis=1))
        return np.concatenate(found)

    def _extend(self, new: Self) -> Self:
        names = "keys", "patterns", "limits"
        joined = {name: np.concatenate([vars(self)[name], vars(new)[name]]) for name in names}
        rows = np.unique(joined["patterns"], axis=0, return_index=True)[1]
        return replace(self, **{name: values[rows] for name, values in joined.items()})


def _pack_signs(values: np.ndarray) -> np.ndarray:
    return np.packbits(values.reshape(len(values), -1) > 0, axis=1)


def _unpack_signs(bits: np.ndarray) -> np.ndarray:
    return 2 * np.unpackbits(bits, axis=1).astype(np.float32) - 1


def _draw_templates(patterns: np.ndarray) -> Tensor:
    """Turn hashes into images of the size of `cut_centres`, to correlate with."""
    waves = _unpack_signs(patterns).reshape(-1, _FREQUENCIES, _FREQUENCIES)
    return torch.from_numpy(
        fft.idctn(waves, s=(near_copies.CENTRE,) * 2, axes=(1, 2), norm="ortho")
    )
