"""Draw seed patches and their views (Exemplar-CNN's figures 1 and 2) for any images."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fewlabel.augment import Transformations, Views
from fewlabel.config import SeededOptions
from fewlabel.data.sources import Images, find_images
from fewlabel.fit.reading import read_for_training
from fewlabel.outputs import OutputFile, is_in_ledger
from fewlabel.papers.exemplar.settings import ExemplarSettings
from fewlabel.papers.figures import ImageGrid, save_figure
from fewlabel.progress import QUIET

_SIZE = 96
_COLUMNS, _PATCHES = 8, 48


def preview(
    images: Images,
    out: str | os.PathLike[str],
    settings: ExemplarSettings | None = None,
    **given: Any,
) -> None:
    """Write a PNG of seed patches from `images`, and of transformed views of the first.

    `given` are the options of `fewlabel preview`, such as `seed=1` or `overwrite=True`.
    """
    options = SeededOptions(**given)
    settings, rng = settings or ExemplarSettings(), np.random.default_rng(options.seed)
    entries = find_images(images, QUIET, None, options)
    # An earlier preview may lie among the images, and is no input of the user's.
    inputs = [images] if is_in_ledger(Path(out)) else [images, [entry.name for entry in entries]]
    output = OutputFile(out, overwrite=options.overwrite, reads=inputs)
    chosen = [entries[row] for row in rng.permutation(len(entries))[:_PATCHES]]
    read = read_for_training(chosen, QUIET, size=_SIZE, stack=options.stack)
    pixels = torch.from_numpy(read.pixels)
    seeds = settings.sample_seeds(pixels, _PATCHES, rng)
    views = Views(pixels, read.preprocessing, settings.transformations, settings.view)
    patches = replace(views, augmentations=Transformations()).draw(seeds, rng)
    changed = torch.cat([patches[:1], views.draw(seeds[np.zeros(_PATCHES - 1, int)], rng)])
    panels = [
        ImageGrid(caption=caption, images=shown.numpy(), columns=_COLUMNS)
        for caption, shown in (("Seed patches", patches), ("The first, and views of it", changed))
    ]
    with output.write() as draft:
        save_figure("Exemplar-CNN's surrogate classes", panels, [], draft)
