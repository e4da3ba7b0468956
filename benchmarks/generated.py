"""Write two made-up data sets like those that users bring, each as train/ and test/.

parts: 512 px of textured metal, of which 3% of the training images have a thin scratch.
cells: dim 16-bit images of three bands, whose classes differ in the second band's intensity.
"""

import argparse
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

PART_COUNTS = {"train": {"good": 970, "scratched": 30}, "test": {"good": 200, "scratched": 100}}
CELL_COUNTS = {"train": 1000, "test": 200}
CELL_LEVELS = {"low": 1.0, "medium": 1.5, "high": 2.25}


def texture(rng, side, blur):
    noise = gaussian_filter(rng.standard_normal((side, side), np.float32), blur)
    return noise / noise.std()


def part(rng, scratched, side=512):
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    light = rng.uniform(100, 160) + rng.normal(0, 12) * x + rng.normal(0, 12) * y
    metal = light + 7 * texture(rng, side, 0.8) + 7 * texture(rng, side, (1, 5))
    metal += 6 * texture(rng, side, 6)
    if scratched:
        mask, centre = Image.new("L", (side, side)), rng.uniform(0.3, 0.7, 2) * side
        angle, length = rng.uniform(0, np.pi), rng.uniform(60, 180)
        half = length / 2 * np.array([np.cos(angle), np.sin(angle)])
        ImageDraw.Draw(mask).line([*(centre - half), *(centre + half)], 1, int(rng.integers(1, 3)))
        metal += np.asarray(mask) * rng.uniform(35, 70) * rng.choice([-1, 1])
    inside = np.hypot(x - rng.normal(0, 0.03), y - rng.normal(0, 0.03)) < rng.uniform(0.85, 0.95)
    return np.where(inside, metal, rng.normal(30, 3, metal.shape)).clip(0, 255).astype(np.uint8)


def cell(rng, level, side=64):
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j] - rng.normal(0, 0.12, (2, 1, 1))
    radius = np.hypot(x, y) / rng.uniform(0.4, 0.7) + 0.1 * texture(rng, side, 8)
    body, nucleus = (1 / (1 + np.exp(12 * (radius - edge))) for edge in (1, 0.45))
    marker = level * rng.lognormal(0, 0.1) * body * (1 + 0.2 * texture(rng, side, 1.5))
    bands = [3 * rng.lognormal(0, 0.3) * nucleus, marker, 2 * rng.lognormal(0, 0.3) * body]
    return rng.poisson(100 + 40 * np.dstack(bands).clip(0)).astype(np.uint16)


def files(folder, count, suffix):
    folder.mkdir(parents=True)
    return (folder / f"{index}{suffix}" for index in range(count))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="DIR")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    for split in ("train", "test"):
        for name, count in PART_COUNTS[split].items():
            for file in files(arguments.out / "parts" / split / name, count, ".png"):
                Image.fromarray(part(rng, name == "scratched")).save(file, compress_level=1)
        for name, level in CELL_LEVELS.items():
            for file in files(arguments.out / "cells" / split / name, CELL_COUNTS[split], ".tif"):
                tifffile.imwrite(file, cell(rng, level), photometric="rgb")


if __name__ == "__main__":
    main()
