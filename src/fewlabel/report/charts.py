"""The coordinates of a report's charts, in a square from 0 to 100."""

import colorsys

import numpy as np
import torch

from fewlabel.models.neighbours import whiten

_LEAST_FOR_MAP = 12


def choose_colours(count: int) -> list[str]:
    """Choose distinct colours: hues a golden angle apart, in turn darker and lighter."""
    shades = (
        colorsys.hls_to_rgb((0.58 + 0.382 * i) % 1, 0.36 + 0.2 * (i % 2), 0.7) for i in range(count)
    )
    return ["#" + bytes(round(255 * value) for value in shade).hex() for shade in shades]


def trace_curve(points: list[tuple[int, float]]) -> str:
    """Return the SVG points of a loss curve, over an axis that starts at 0."""
    steps, losses = np.transpose(points)
    x, y = 100 * steps / steps[-1], 100 - 100 * losses / (losses.max() + 1e-9)
    return " ".join(f"{across:.1f},{down:.1f}" for across, down in zip(x, y, strict=True))


def embed_in_plane(features: torch.Tensor) -> np.ndarray:
    """Place the rows in two dimensions by t-SNE. Too few rows give an empty array."""
    points = whiten(features).numpy()
    if len(points) < _LEAST_FOR_MAP or not np.ptp(points, axis=0).any():
        return np.empty((0, 2))
    from sklearn.manifold import TSNE

    tsne = TSNE(perplexity=min(20, len(points) / 4), max_iter=400, init="random", random_state=0)
    places = tsne.fit_transform(points)
    return 2 + 96 * (places - places.min(axis=0)) / (np.ptp(places, axis=0) + 1e-9)
