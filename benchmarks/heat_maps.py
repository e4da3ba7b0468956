"""Whether `fewlabel explain` points at the evidence.

For each set, the hottest tenth of an image is hidden under the image's mean colour, and the fall in
its class's probability is compared with that for a random tenth. The random tenth is another
image's hottest, moved at random, so that it has the same kind of shape. Where --masks has NAME.png
for an image that is classified rightly, the heat map's peak should lie on that defect.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt
from suite import draw_task

import fewlabel

TOLERANCE = 15  # pixels, as is usual in the pointing game


def hide(file, heat):
    image = np.array(Image.open(file).convert("RGB"))
    heat = np.asarray(Image.fromarray(heat).resize(image.shape[1::-1], Image.BILINEAR))
    image[heat >= np.quantile(heat, 0.9)] = image.mean(axis=(0, 1))
    return image


def measure_deletion(model, files):
    found, rng = model.explain(files), np.random.default_rng(0)
    classes = [model.classes_.tolist().index(each.label) for each in found]
    hot = [each.heat for each in found]
    moved = [np.roll(heat, rng.integers(heat.shape), (0, 1)) for heat in hot[1:] + hot[:1]]

    def measure_fall(heats):
        probabilities = model.predict_proba([*map(hide, files, heats)])
        left = probabilities[np.arange(len(files)), classes]
        return np.mean([each.confidence for each in found] - left)

    return f"hottest {measure_fall(hot):.3f}, random {measure_fall(moved):.3f}"


def measure_pointing(model, files, masks):
    distances = []
    for file, found in zip(files, model.explain(files), strict=True):
        if found.label == file.parent.name:
            away = distance_transform_edt(
                np.asarray(Image.open(masks[file.stem]).convert("L")) < 128
            )
            distances.append(away.flat[found.heat.argmax()])
    on, near = (np.mean(np.array(distances) <= limit) for limit in (0, TOLERANCE))
    return f"of {len(distances)} defects, the peak is on {on:.0%} and near {near:.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", metavar="SET")
    parser.add_argument("--models", type=Path, required=True, help="has a model for each set")
    parser.add_argument("--masks", type=Path, help="a folder of masks")
    parser.add_argument("--images", type=int, default=40)
    parser.add_argument("--scored", action="store_true", help="never use this for tuning")
    arguments = parser.parse_args()
    masks = {file.stem: file for file in arguments.masks.iterdir()} if arguments.masks else {}
    for folder in arguments.sets:
        model = fewlabel.load(arguments.models / folder.name).set_params(verbose=False)
        files = draw_task(folder, 0, None, arguments.scored).test
        files = [files[row] for row in np.random.default_rng(0).permutation(len(files))]
        print(folder.name, measure_deletion(model, files[: arguments.images]), flush=True)
        if defective := [file for file in files if file.stem in masks][: 2 * arguments.images]:
            print(folder.name, measure_pointing(model, defective, masks), flush=True)


if __name__ == "__main__":
    main()
