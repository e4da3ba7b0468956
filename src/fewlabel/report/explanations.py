"""`explain`: heat maps over their images, and a page to look through them."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from fewlabel.data.decode import measure_shape
from fewlabel.data.images import Entry, Label, Pixels
from fewlabel.data.reader import ImageSet, PartReader, describe_failures
from fewlabel.inference.evaluation import Checked
from fewlabel.inference.heat_maps import SIDE, compute_heat_maps
from fewlabel.inference.model import Model
from fewlabel.inference.parts import apply_in_parts, join_parts
from fewlabel.outputs import Manifest, OutputFolder
from fewlabel.progress import Reporter, ShowProgress, show_nothing
from fewlabel.report.pages import render_page, write_page
from fewlabel.report.thumbnails import choose_contrast, encode_data_urls, shrink_images, to_rgb

_PAGE, _LIST = "index.html", "explanations.json"
_MOST_SIDE, _SAMPLE = 2048, 16
_HOT = np.array(
    [[0.0, 0.5, 1.0], [255, 255, 255], [0, 60, 240], [0, 0, 40]]
)  # level, red, green, blue
_MOST_OPACITY = 0.7
_MOST_A_CLASS, _MOST_MISTAKES, _THUMBNAIL = 3, 6, 128  # in a report


@dataclass(frozen=True)
class Explanation:
    """An image's predicted class, and where the evidence for it lies."""

    path: str
    label: Label
    confidence: float
    shape: tuple[int, ...] = field(repr=False)
    square: np.ndarray = field(repr=False, compare=False)

    @property
    def heat(self) -> np.ndarray:
        """The evidence at each pixel: (height, width). Where it is negative, it speaks against."""
        return _resize(self.square, self.shape)


def explain(
    model: Model, entries: Sequence[Entry], device: torch.device, reporter: Reporter
) -> dict[Entry, Explanation]:
    """Predict each usable image's class as `predict` does, and compute its heat map."""

    def compute(images: ImageSet, show: ShowProgress) -> torch.Tensor:
        balanced = model.classify_pixels(device, images.pixels, show_nothing)[:, :-1].numpy()
        heat = compute_heat_maps(model, images.pixels, model.decide(balanced)[0], device, show)
        return torch.from_numpy(np.c_[balanced, heat.reshape(len(heat), -1)])

    model.require_head()
    outputs = join_parts(
        apply_in_parts(compute, model.preprocessing, entries, reporter), len(entries)
    )
    if outputs.failures:
        reporter.warn(describe_failures(outputs.failures))
    balanced, heat = np.split(outputs.values, [len(model.classes)], axis=1)
    classes, probabilities = model.decide(balanced)
    return {
        entry: Explanation(
            entry.name,
            model.classes[index],
            float(row[index]),
            measure_shape(entry.source, model.preprocessing.stack) or (SIDE, SIDE),
            square.reshape(SIDE, SIDE),
        )
        for entry, index, row, square in zip(
            outputs.entries, classes, probabilities, heat, strict=True
        )
    }


def show_heat_maps(
    model: Model, checked: Checked, mistakes: Sequence[int], most: int
) -> list[dict[str, Any]]:
    """Draw heat maps for a report: a few right answers of each class, and the first `mistakes`."""
    right = np.flatnonzero(checked.predicted == checked.truth)
    members = [right[checked.truth[right] == index] for index in np.unique(checked.truth[right])]
    wrong = mistakes[: min(most // 3, _MOST_MISTAKES)]
    each = int(np.clip((most - len(wrong)) // max(len(members), 1), 1, _MOST_A_CLASS))
    rows = [*[row for rows in members for row in rows[:each]][: most - len(wrong)], *wrong]
    entries = [checked.entries[row] for row in rows]
    with PartReader(entries, model.preprocessing, []) as reader:
        images = reader.read(range(len(entries)))
    rows = [row for row in rows if checked.entries[row] not in images.failures]
    device = next(model.network.parameters()).device
    heat = compute_heat_maps(model, images.pixels, checked.predicted[rows], device)
    small = shrink_images(images.entries, _THUMBNAIL, model.preprocessing.stack)
    contrast = choose_contrast(small)
    pictures = [to_rgb(image, contrast) for image in small]
    urls = (encode_data_urls(each) for each in (pictures, [*map(_overlay_heat, pictures, heat)]))
    return [
        {"image": image, "heat_map": heat_map, "path": checked.entries[row].name}
        | {"label": checked.truth[row], "guess": checked.predicted[row]}
        for row, image, heat_map in zip(rows, *urls, strict=True)
    ]


def _overlay_heat(picture: Pixels, heat: np.ndarray) -> Pixels:
    """Tint an 8-bit RGB picture from red to yellow where the evidence is. Its peak is yellow."""
    levels = _resize(heat.clip(0) / max(heat.max(), 1e-12), picture.shape[:2]).clip(0, 1)
    colours = np.dstack([np.interp(levels, _HOT[0], band) for band in _HOT[1:]])
    opacity = _MOST_OPACITY * (1.5 * levels[..., None]).clip(0, 1)
    # On grey, or a red stain could be taken for heat.
    grey = picture.mean(axis=2, keepdims=True)
    return (grey + opacity * (colours - grey)).round().astype(np.uint8)


def prepare_folder(folder: Path, *, overwrite: bool) -> OutputFolder:
    """Check that explanations may be written in `folder`."""
    return OutputFolder(folder, _read_manifest, overwrite=overwrite)


def write_explanations(
    folder: OutputFolder, explanations: dict[Entry, Explanation], stack: str | None
) -> None:
    """Write each heat map and its plain image, their list, and the page."""
    with folder.write() as draft:
        (draft / "images").mkdir(parents=True)
        rows = [*_write_pictures(draft, explanations, stack)]
        (draft / _LIST).write_text(json.dumps(rows, indent=1) + "\n")
        write_page(draft / _PAGE, render_page("explanations.html", rows=rows))


def _write_pictures(
    folder: Path, explanations: dict[Entry, Explanation], stack: str | None
) -> Iterator[dict[str, object]]:
    entries = [*explanations]
    contrast = choose_contrast(shrink_images(entries[:: 1 + len(entries) // _SAMPLE], 256, stack))
    for number, (entry, found) in enumerate(explanations.items(), start=1):
        picture = to_rgb(shrink_images([entry], _MOST_SIDE, stack)[0], contrast)
        stem = re.sub(r"[^A-Za-z0-9_-]", "_", Path(entry.name).stem)[:60]
        name = f"{number:0{len(str(len(entries)))}}-{stem}"
        files = {"heat_map": f"{name}.png", "image": f"images/{name}.jpg"}
        Image.fromarray(_overlay_heat(picture, found.square)).save(
            folder / files["heat_map"], compress_level=1
        )
        Image.fromarray(picture).save(folder / files["image"], quality=92)
        yield {"path": found.path, "label": found.label, "confidence": found.confidence, **files}


def _read_manifest(folder: Path) -> Manifest:
    with suppress(OSError, ValueError, TypeError, KeyError):
        rows = json.loads((folder / _LIST).read_bytes())
        return dict.fromkeys([_PAGE, _LIST, *(r[k] for r in rows for k in ("heat_map", "image"))])
    return {}


def _resize(heat: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    return np.asarray(Image.fromarray(heat).resize((shape[1], shape[0]), Image.Resampling.BILINEAR))
