"""Views a second on one core: fewlabel, kornia, albumentations and torchvision v2.

Each takes a batch of 8-bit RGB images to a batch of float tensors, with its own random shift,
scale, rotation, flip and colour change for every image. fewlabel's colour change is Exemplar-CNN's
(PCA, hue, S/V power, gain and offset); the peers' nearest is their colour jitter.
"""

import argparse
import os
from functools import partial

import numpy as np
import torch
from harness import describe_machine, format_spread, images, measure_call_rate, race

from fewlabel.engine.hardware import keep_freed_memory

BATCH = 128
JITTER = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1}
AFFINE = {"degrees": 20, "translate": (0.25, 0.25), "scale": (0.7, 1.4)}


def fewlabel(batch):
    from dataclasses import replace

    from fewlabel.augment import Transformations, Views, Windows
    from fewlabel.data.preprocessing import Preprocessing

    size = batch.shape[1]
    augmentations = replace(Transformations.exemplar_journal(), flip_horizontal=True)
    views = Views(torch.from_numpy(batch), Preprocessing(size=size, bands=3), augmentations, size)
    return partial(views.draw, Windows.whole(np.arange(BATCH)), np.random.default_rng(0))


def kornia(batch):
    from kornia import augmentation

    transform = torch.nn.Sequential(
        augmentation.RandomAffine(**AFFINE, p=1),
        augmentation.RandomHorizontalFlip(),
        augmentation.ColorJitter(**JITTER, p=1),
    )
    planar = torch.from_numpy(batch).permute(0, 3, 1, 2).contiguous()
    return lambda: transform(planar / 255)


def albumentations(batch):
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as library
    import cv2

    cv2.setNumThreads(1)
    transform = library.Compose(
        [
            library.Affine((0.7, 1.4), (-0.25, 0.25), rotate=(-20, 20), keep_ratio=True, p=1),
            library.HorizontalFlip(),
            library.ColorJitter(**JITTER, p=1),
        ]
    )

    def step():
        views = np.stack([transform(image=image)["image"] for image in batch])
        return torch.from_numpy(views).permute(0, 3, 1, 2) / 255

    return step


def torchvision(batch):
    from torchvision.transforms import v2

    transform = v2.Compose(
        [
            v2.RandomAffine(**AFFINE, interpolation=v2.InterpolationMode.BILINEAR),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(**JITTER),
        ]
    )
    planar = torch.from_numpy(batch).permute(0, 3, 1, 2).contiguous()
    # Given a batch, it would change all its images alike.
    return lambda: torch.stack([transform(image) for image in planar]) / 255


def views_a_second(contender, sizes, seconds):
    torch.set_num_threads(1)
    keep_freed_memory()
    return [BATCH * measure_call_rate(contender(images(BATCH, size)), seconds) for size in sizes]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[32, 96])
    parser.add_argument("--seconds", type=float, default=1, help="for each contender and round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    contenders = {
        library.__name__: partial(views_a_second, library, arguments.sizes, arguments.seconds)
        for library in (fewlabel, kornia, albumentations, torchvision)
    }
    results = race(contenders, arguments.rounds)
    print(f"{describe_machine()}, of which one thread is used")
    for column, size in enumerate(arguments.sizes):
        rates = {name: np.median(values[:, column]) for name, values in results.items()}
        listed = ", ".join(f"{name} {format_spread(x[:, column])}" for name, x in results.items())
        ratio = rates.pop("fewlabel") / max(rates.values())
        print(f"{size} px, views/s: {listed}; ratio to the fastest peer: {ratio:.2f}")


if __name__ == "__main__":
    main()
