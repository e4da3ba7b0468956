"""Small generated images for the tests."""

import numpy as np
from PIL import Image

CLASSES = ("across", "down", "plain")


def stripes(each, seed=0, size=16):
    """Noisy RGB images of stripes that run across, run down or are missing, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(CLASSES, each)
    images = rng.normal(128, 12, (len(labels), size, size, 3))
    for image, label in zip(images, labels, strict=True):
        wave = 70 * np.sin(np.arange(size) * 2 * np.pi / 8 + rng.normal(0, 0.4))
        image += {"across": wave[:, None, None], "down": wave[None, :, None], "plain": 0}[label]
    return images.clip(0, 255).astype(np.uint8), labels


def noise(*shape, seed=0, dtype=np.uint8, high=256):
    return np.random.default_rng(seed).integers(high, size=shape).astype(dtype)


def write_image(path, pixels=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise(16, 16, 3) if pixels is None else pixels).save(path, **options)
    return path


def write_classes(root, each, seed=0):
    for index, (image, label) in enumerate(zip(*stripes(each, seed), strict=True)):
        write_image(root / label / f"{index}.png", image)
    return root


def write_files(root, *names):
    """Write a different image under each name."""
    for seed, name in enumerate(names):
        write_image(root / name, noise(16, 16, 3, seed=seed))
    return root
