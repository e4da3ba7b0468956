"""Find no-data values and hot pixels in 16-bit and floating-point images, and fill them in.

One image cannot tell a hot pixel from a tiny bright spot, nor 65535 for "no data" from saturation.
So the training set decides on an outlier limit, and only suspects beyond that limit are filled.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from fewlabel.data.images import Label, Pixels
from fewlabel.errors import FewlabelError

Mask = NDArray[np.bool_]

_NEGATIVE_CODES = (-999, -9999, -32767, -32768, -99999, -999999, -(2**31))
_POSITIVE_CODES = (9999, 32767, 65535, 99999, 2**31, 2**32)  # float32 rounds 2**31 - 1 up
_HUGE = 1e19  # 1e20, netCDF's 9.97e36 and ±3.4e38 are codes too

# How far beyond the range of a band's other pixels a suspect lies, in widths of that range.
_CODE_GAP, _SPIKE_GAP = 0.5, 1.0
_MAX_SPILL = 0.3  # of a hot pixel's excess, in all its neighbours; optics would spread more
# Suspects are signal if this many images of a class have them: (at least, share). The unlabeled
# images mix the classes, so a smaller share is enough there.
_COMMON_IN_CLASS, _COMMON_IN_UNLABELED = (2, 0.6), (4, 0.3)
# So they are if two images have this many bright pixels each, in places of their own.
_MANY_SPOTS = 3
_SENSOR_DEFECT_SHARE = 0.75  # of all images, with a suspect in the same place
_HEADROOM, _SIGNAL_HEADROOM = 1.5, 3.0  # for brighter images than those of the sample
_MAX_PLACES = 1000


def is_no_data_code(values: Pixels) -> Mask:
    """Mark the values that programs commonly write for missing data."""
    return np.isin(values, _NEGATIVE_CODES + _POSITIVE_CODES) | (np.abs(values) >= _HUGE)


def fill_outliers(image: Pixels, limit: float) -> Pixels:
    """Fill in the masked pixels, no-data codes and hot pixels of (height, width, bands).

    Positive codes and hot pixels stay if their magnitude is within `limit`.
    """
    values = np.ma.getdata(image)
    if values.dtype == np.uint8:
        return values
    low, high = float(values.min()), float(values.max())
    ordinary = max(-low, high) <= min(limit, _HUGE / 2) and low > max(_NEGATIVE_CODES)
    if ordinary and not np.ma.is_masked(image):
        return values
    missing, suspect = _find_outliers(image)
    missing |= suspect & (np.abs(values) > np.float64(limit))
    if missing.all():
        raise FewlabelError("every pixel is marked as no data")
    filled = values.copy()
    for band in np.flatnonzero(missing.any(axis=(0, 1))):
        _fill_band(filled[..., band], missing[..., band])
    return filled


@dataclass(frozen=True)
class Extremes:
    """An image's largest ordinary magnitude, and the places and magnitudes of its suspects."""

    peak: float
    places: NDArray[np.intp]
    magnitudes: NDArray[np.float64]


def measure_extremes(image: Pixels) -> Extremes:
    """Summarise one image for `choose_outlier_limit`."""
    missing, suspect = _find_outliers(image)
    magnitudes, places = np.abs(np.ma.getdata(image)), np.flatnonzero(suspect.any(axis=2))
    places = places[:: 1 + len(places) // _MAX_PLACES]
    peak = float(magnitudes.max(where=~(missing | suspect), initial=0))
    brightest = magnitudes.max(axis=2, where=suspect, initial=0)
    return Extremes(peak, places, brightest.flat[places].astype(float))


def choose_outlier_limit(samples: Mapping[Label | None, Sequence[Extremes]]) -> float:
    """Choose the magnitude up to which pixels are real, from a sample of each class.

    It covers all ordinary pixels, and also the suspects if they are typical of some class.
    """
    images = [image for sample in samples.values() for image in sample]
    ordinary = limit = _HEADROOM * (max(image.peak for image in images) or 1)
    places, counts = np.unique(np.concatenate([x.places for x in images]), return_counts=True)
    defects = places[counts >= _SENSOR_DEFECT_SHARE * len(images)]
    for label, sample in samples.items():
        found = [
            x.magnitudes[~np.isin(x.places, defects) & (x.magnitudes > ordinary)] for x in sample
        ]
        peaks = [values.max() for values in found if len(values)]
        spotted = sum((~is_no_data_code(values)).sum() >= _MANY_SPOTS for values in found)
        count, share = _COMMON_IN_UNLABELED if label is None else _COMMON_IN_CLASS
        if spotted >= 2 or len(peaks) >= max(count, share * len(sample)):
            limit = max(limit, _SIGNAL_HEADROOM * float(np.quantile(peaks, 0.75, method="lower")))
    # The limit is part of the cache's key. Rounded up, it seldom changes when images are added.
    return 2 ** (math.ceil(4 * math.log2(limit)) / 4)


def _find_outliers(image: Pixels) -> tuple[Mask, Mask]:
    """Mark the pixels that are surely missing, and the suspects, which may be real."""
    missing, suspect = np.ma.getmaskarray(image).copy(), np.zeros(image.shape, bool)
    for index in range(image.shape[2]):
        band = np.ma.getdata(image)[..., index].astype(np.float32)
        missing[..., index] |= np.abs(band) >= _HUGE
        codes = is_no_data_code(band) & ~missing[..., index]
        others = ~(codes | missing[..., index])
        if others.any():
            spikes = _find_spikes(np.where(others, band, band.mean(where=others)))
            rest = band[others & ~spikes]
            codes &= _is_beyond(band, float(rest.min()), float(rest.max()), _CODE_GAP)
            suspect[..., index] = spikes & others
        missing[..., index] |= codes & (band < 0)
        suspect[..., index] |= codes & (band > 0)
    return missing, suspect


def _find_spikes(band: Pixels) -> Mask:
    """Mark the few pixels that lie far outside the band's range while their neighbours do not."""
    # Leaving out the few most extreme rows is much faster than a quantile of all pixels.
    skipped = min(len(band) // 4, max(8, len(band) // 20))
    low, high = np.sort(band.min(axis=1))[skipped], np.sort(band.max(axis=1))[-1 - skipped]
    spikes = _is_beyond(band, low, high, _SPIKE_GAP)
    if spikes.any():
        excess = np.abs(band - band.clip(low, high))
        spikes &= _sum_windows(excess) < (1 + _MAX_SPILL) * excess
    return spikes


def _is_beyond(band: Pixels, low: float, high: float, gap: float) -> Mask:
    return (band < low - gap * (high - low)) | (band > high + gap * (high - low))


def _sum_windows(band: Pixels) -> Pixels:
    """Sum the 3 × 3 window around each pixel."""
    (height, width), padded, total = band.shape, np.pad(band, 1), np.zeros_like(band)
    for y, x in product(range(3), repeat=2):
        total += padded[y : y + height, x : x + width]
    return total


def _fill_band(band: Pixels, missing: Mask) -> None:
    """Give each missing pixel the mean of its valid neighbours, or else the band's median."""
    median = 0 if missing.all() else np.median(band[~missing])
    sums = _sum_windows(np.where(missing, 0, band).astype(np.float32))[missing]
    counts = _sum_windows((~missing).astype(np.uint8))[missing]
    band[missing] = np.where(counts, sums / np.maximum(counts, 1), median)
