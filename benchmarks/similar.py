"""How many of the first 20 images that `fewlabel similar` finds are of the example's class.

Each test image is the example once, and the others are searched. fewlabel uses the backbone alone,
with no label. The script ranks by the cosine between that backbone's class tokens. --files times a
search among that many files instead, with a network that embeds them quickly.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from harness import images
from PIL import Image
from suite import draw_task, list_classes
from torch.nn import functional

import fewlabel
from fewlabel.config import DEFAULT_READING
from fewlabel.data.images import Entry
from fewlabel.labeling.app import build_models
from fewlabel.models.projection import Projection
from fewlabel.progress import QUIET


def measure_precision(points, classes):
    scores = (points @ points.T).fill_diagonal_(-2)
    same = (classes[scores.topk(20).indices.numpy()] == classes[:, None]).mean(axis=1)
    return 100 * np.mean([same[classes == name].mean() for name in np.unique(classes)])


def compare_precision(folder, scored):
    files = draw_task(folder, 0, None, scored).test
    entries, classes = (
        [Entry(str(file), str(file)) for file in files],
        np.array(list_classes(files)),
    )
    model = build_models(entries, DEFAULT_READING, QUIET)[-1]
    features = torch.tensor(model.embed(entries, torch.device("cpu"), QUIET).require_all())
    tokens = functional.normalize(features[:, : model.network.branches[0].network.model.embed_dim])
    return [measure_precision(x, classes) for x in (Projection.fit(features)(features), tokens)]


def time_search(count, folder):
    pictures = images(1000, 16)
    for index in range(count):
        (folder / "all" / f"{index // 1000}").mkdir(parents=True, exist_ok=True)
        file = folder / "all" / f"{index // 1000}" / f"{index}.bmp"
        Image.fromarray(pictures[index % 1000] + np.uint8(index // 1000 % 256)).save(file)
    model = fewlabel.Embedder(init="none", network="8c3-8f", size=16, steps=1, verbose=False)
    model.fit(pictures[:64])
    for turn in range(4):
        started = time.monotonic()
        model.similar(folder / "all", file, 20, out=folder / f"{turn}.csv")
        print(f"{'A later' if turn else 'The first'} search: {time.monotonic() - started:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="*", metavar="SET")
    parser.add_argument("--scored", action="store_true", help="never use this for tuning")
    parser.add_argument("--files", type=int)
    arguments = parser.parse_args()
    for folder in arguments.sets:
        ours, script = compare_precision(folder, arguments.scored)
        print(f"{folder.name}: fewlabel {ours:.1f}, the class token {script:.1f}", flush=True)
    if arguments.files:
        with tempfile.TemporaryDirectory() as folder:
            time_search(arguments.files, Path(folder))


if __name__ == "__main__":
    main()
