"""Pretraining beside lightly's SimCLR, each scored by one linear probe on its frozen features.

lightly runs twice: with fewlabel's network, size, invariances and precision; and as its own example
has it, with a ResNet-18 at 32 px. fewlabel gets half the time, in which it also reads the images.
"""

import argparse
import itertools
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import race
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import fewlabel
from fewlabel.augment import Transformations, Views
from fewlabel.data.sources import find_labeled
from fewlabel.engine.hardware import Hardware, keep_freed_memory
from fewlabel.fit import plan
from fewlabel.fit.intake import read_for_training
from fewlabel.fit.invariances import Invariances, judged
from fewlabel.fit.labels import Labels
from fewlabel.inference.model import compute_outputs
from fewlabel.models.network import Network
from fewlabel.progress import QUIET

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # or importing it asks a server

BATCH, DRAWS, LABELS, SCORED = 256, 5, 25, 3000


class Pairs(torch.utils.data.Dataset):
    """lightly gets its images decoded, and in memory."""

    def __init__(self, pixels, transform):
        self.pixels, self.transform = pixels, transform

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.pixels[index]))


def simclr_step(backbone, width, transform, pixels, hardware, workers):
    """A function that takes the share of the time spent, and one step of lightly's example."""
    from lightly.loss import NTXentLoss
    from lightly.models.modules import SimCLRProjectionHead

    model = nn.Sequential(backbone, SimCLRProjectionHead(width, 512, 128)).to(hardware.device)
    criterion = NTXentLoss()
    optimiser = torch.optim.SGD(model.parameters(), 0.06, momentum=0.9, weight_decay=5e-4)
    loader = torch.utils.data.DataLoader(
        Pairs(pixels, transform),
        BATCH,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        multiprocessing_context="fork" if workers and hasattr(os, "fork") else None,
    )
    batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def step(done=0.0):
        optimiser.param_groups[0]["lr"] = 0.03 * (1 + np.cos(np.pi * done))
        with hardware.autocast():
            loss = criterion(*(model(view.to(hardware.device)) for view in next(batches)))
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def as_in_its_example(arguments):
    import torchvision
    from lightly.transforms import SimCLRTransform
    from lightly.transforms.utils import IMAGENET_NORMALIZE

    resnet = torchvision.models.resnet18()
    resnet.fc = nn.Identity()
    transform = SimCLRTransform(input_size=32, gaussian_blur=0.0)
    scored = nn.Sequential(torchvision.transforms.Normalize(**IMAGENET_NORMALIZE), resnet)
    hardware = Hardware(Hardware.choose().device)
    return lightly(resnet, 512, scored, transform, read(arguments, 32), hardware, arguments)


def with_our_parts(arguments):
    from lightly.transforms import SimCLRTransform

    keep_freed_memory()
    images = read(arguments)
    views, found = views_of(images), invariances(images)
    crops = plan.Pace.usual(views.size, found.crop, found.colour).pretraining
    notation = plan.default_network(views.size, None, *found.symmetries[:1])
    network = Network(notation, bands=3, size=crops.view)
    network.measure_inputs(views.sample())
    transform = SimCLRTransform(
        input_size=crops.view,
        cj_strength=found.colour,
        random_gray_scale=crops.of(views).augmentations.grey,
        gaussian_blur=0.0,
        hf_prob=0.5 * (found.flips in ("horizontal", "both")),
        vf_prob=0.5 * (found.flips in ("vertical", "both")),
        rr_prob=0.5 * found.turns,
        normalize=None,
    )
    for view in transform.transforms:
        view.transform.transforms[0].scale = tuple(share**2 for share in crops.shares)
    return lightly(network, network.width, network, transform, images, Hardware.choose(), arguments)


def lightly(backbone, width, scored, transform, images, hardware, arguments):
    step = simclr_step(backbone, width, transform, images.pixels, hardware, arguments.workers)
    started = time.monotonic()
    while (done := (time.monotonic() - started) / (60 * arguments.minutes)) < 1:
        step(done)
    return probed(scored, images)


def ours(arguments):
    keep_freed_memory()
    found = invariances(images := read(arguments))
    embedder = fewlabel.Embedder(minutes=arguments.minutes / 2, verbose=False, **vars(found))
    embedder.fit(arguments.data / "train")
    if arguments.out:
        embedder.save(arguments.out)
    return probed(embedder.model_.network, images)


def read(arguments, size=None):
    entries = find_labeled(arguments.data / "train", None, "train", QUIET)
    return read_for_training(entries, QUIET, size=size)[0]


def views_of(images):
    preprocessing = images.preprocessing
    return Views(
        torch.from_numpy(images.pixels), preprocessing, Transformations(), preprocessing.size
    )


def invariances(images):
    rng, labels = np.random.default_rng(0), Labels.of(images.entries)
    torch.manual_seed(0)
    few = labels.at_most(LABELS * len(labels.classes), rng)
    found = judged(views_of(images), few, rng)[0] or Invariances()
    return Invariances(**vars(found) | {"colour": max(found.colour, plan.LEAST_PRETRAINING_COLOUR)})


def probed(network, images):
    """The accuracy on training images whose labels the probe has not seen."""
    rng, labels = np.random.default_rng(0), Labels.of(images.entries)
    labels = labels[rng.permutation(len(labels.images))[: 2 * SCORED]]
    pixels = torch.from_numpy(images.pixels[labels.images])
    features = compute_outputs(network.cpu(), pixels, images.preprocessing).numpy()
    known, scores = labels.indices[SCORED:], []
    for _ in range(DRAWS):
        members = (SCORED + np.flatnonzero(known == index) for index in np.unique(known))
        rows = np.concatenate([rng.permutation(each)[:LABELS] for each in members])
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.02, max_iter=1000))
        probe.fit(features[rows], labels.indices[rows])
        scores.append(probe.score(features[:SCORED], labels.indices[:SCORED]))
    return np.mean(scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="with RGB images in train/")
    parser.add_argument("--minutes", type=float, default=5, help="lightly's")
    parser.add_argument("--workers", type=int, default=0, help="of lightly's DataLoader")
    parser.add_argument("--out", type=Path, help="a folder to save fewlabel's model in")
    arguments = parser.parse_args()
    for contender in (ours, with_our_parts, as_in_its_example):
        (accuracy,) = race({contender: partial(contender, arguments)}, rounds=1).values()
        print(f"{contender.__name__.replace('_', ' ')}: {accuracy:.1%}", flush=True)


if __name__ == "__main__":
    main()
