"""Training 64c5-64c5-128f on surrogate classes, on the CPU: fewlabel and a tuned script.

The script has bfloat16 where that is native, channels last, and each of several numbers of workers,
with and without torch.compile. The fastest of those is the peer.
"""

import argparse
import itertools
import os
import time
from functools import partial

import numpy as np
import torch
from harness import describe_machine, format_spread, images, measure_call_rate, race
from PIL import Image
from torch import nn
from torch.nn import functional

from fewlabel.augment import Transformations, Views, sample_seed_patches
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.engine.budget import Budget
from fewlabel.engine.hardware import Hardware, keep_freed_memory
from fewlabel.engine.schedules import compute_trapezoid_factor
from fewlabel.engine.trainer import Trainer
from fewlabel.nn import Network
from fewlabel.objectives.surrogate import SurrogateObjective
from fewlabel.papers.optimisation import build_sgd

CLASSES, BATCH = 8000, 128
# Of the direct algorithm. The first layer needs no gradient for its input.
FLOP_AN_IMAGE = 2 * (2 * 32**2 * 75 * 64 + 3 * (16**2 * 1600 * 64 + 4096 * 128 + 128 * CLASSES))


class Patches(torch.utils.data.Dataset):
    """The usual script gets its patches ready cut, and in memory."""

    def __init__(self):
        from torchvision import transforms

        self.patches = [Image.fromarray(patch) for patch in images(CLASSES, 32)]
        bilinear = transforms.InterpolationMode.BILINEAR
        self.transform = transforms.Compose(
            [
                transforms.RandomAffine(20, (0.25, 0.25), (0.7, 1.4), interpolation=bilinear),
                transforms.ColorJitter(0.4, 0.4, 0.4, 0.1),
                transforms.ToTensor(),
                transforms.Normalize(0.5, 0.25),
            ]
        )

    def __len__(self):
        return 150 * CLASSES

    def __getitem__(self, index):
        return self.transform(self.patches[index % CLASSES]), index % CLASSES


def usual_script(workers, compiled, seconds):
    keep_freed_memory()
    network = nn.Sequential(
        *(nn.Conv2d(3, 64, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(64, 64, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(4096, 128), nn.ReLU(), nn.Dropout(), nn.Linear(128, CLASSES)),
    ).to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=5e-4, fused=True)
    batches = iter(torch.utils.data.DataLoader(Patches(), BATCH, True, num_workers=workers))
    hardware, network = Hardware.choose("cpu"), torch.compile(network, disable=not compiled)

    def step():
        views, classes = next(batches)
        optimiser.zero_grad()
        with hardware.autocast():
            scores = network(views.contiguous(memory_format=torch.channels_last))
        functional.cross_entropy(scores.float(), classes).backward()
        optimiser.step()

    return BATCH * measure_call_rate(step, seconds)


def fewlabel(seconds, device="cpu"):
    """Images a second in training, and in making the views alone."""
    keep_freed_memory()
    pixels, rng = torch.from_numpy(images(2000, 96)), np.random.default_rng(0)
    preprocessing, augmentations = (
        Preprocessing(size=96, bands=3),
        Transformations.exemplar_journal(),
    )
    views = Views(pixels.to(device), preprocessing, augmentations, 32)
    seeds = sample_seed_patches(pixels, CLASSES, np.array([32, 40, 50, 62.5]) / 96, rng)
    network = Network("64c5-64c5-128f", bands=3, size=32)
    objective = SurrogateObjective(network, views, seeds, batch=BATCH).to(device)
    optimisers = build_sgd(objective, 0.01, weight_decay=5e-4)
    train = partial(Trainer(hardware=Hardware.choose(device)).train, "", objective, optimisers)

    train(compute_trapezoid_factor, Budget(steps=3))
    started = time.monotonic()
    steps = train(compute_trapezoid_factor, Budget(deadline=started + seconds))
    training = BATCH * steps / (time.monotonic() - started)
    drawing = measure_call_rate(
        lambda: views.draw(seeds[rng.integers(CLASSES, size=BATCH)], rng), 1
    )
    return training, BATCH * drawing


def best_convolution():
    """FLOP/s of the best of several large forward convolutions, in the training precision."""
    keep_freed_memory()
    dtype = torch.bfloat16 if Hardware.choose("cpu").bfloat16 else torch.float32
    rates = []
    for channels, kernel in itertools.product((64, 256), (3, 5)):
        maps, weight = (
            torch.randn(shape, dtype=dtype).contiguous(memory_format=torch.channels_last)
            for shape in ((64, channels, 16, 16), (channels, channels, kernel, kernel))
        )
        calls = measure_call_rate(
            partial(functional.conv2d, maps, weight, padding=kernel // 2), 0.4
        )
        rates.append(calls * 2 * maps.numel() * channels * kernel**2)
    return max(rates)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=6, help="for each contender and round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    scripts = {
        f"script, {workers} workers{', compiled' * compiled}": partial(
            usual_script, workers, compiled, arguments.seconds
        )
        for workers in sorted({0, os.cpu_count() // 2})
        for compiled in (False, True)
    }
    others = {"fewlabel": partial(fewlabel, arguments.seconds), "ceiling": best_convolution}
    results = race(scripts | others, arguments.rounds)
    (training, drawing), ceiling = (np.median(results[name], axis=0) for name in others)

    print(f"{describe_machine()}; fewlabel on {Hardware.choose('cpu')}")
    for name in scripts:
        print(f"{name}: {format_spread(results[name])} images/s")
    print(f"fewlabel: {format_spread(results['fewlabel'][:, 0])} images/s")
    print(f"ratio to the best script: {training / max(np.median(results[n]) for n in scripts):.2f}")
    print(f"augmentation's share of a step: {training / drawing:.1%}")
    share = training * FLOP_AN_IMAGE / ceiling
    print(f"share of the best convolution rate ({ceiling / 1e9:,.0f} GFLOP/s): {share:.0%}")


if __name__ == "__main__":
    main()
