"""Small generated images for the tests."""

import json

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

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


def scratched_plates(count, seed, size=96):
    """Grainy plates of any brightness. Every fourth has a short, faint line somewhere."""
    rng = np.random.default_rng(seed)
    images = rng.normal(0, 8, (count, size, size)) + rng.uniform(90, 160, (count, 1, 1))
    for image in images[::4]:
        (row, column), along = rng.integers(20, size - 36, 2), np.arange(16)
        image[row + along, column + rng.integers(-1, 2) * along] += rng.choice([-50, 50])
    return images.astype(np.uint8), np.arange(count) % 4 == 0


def make_mosaic(images, across):
    """Lay images of one size out in rows of this many."""
    return np.vstack([np.hstack(images[at : at + across]) for at in range(0, len(images), across)])


def write_backbone(folder, architecture, **arguments):
    """Write a timm model with random weights, as the hub holds one, and return it."""
    import safetensors.torch
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model(architecture, **arguments).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm | torch.nn.BatchNorm2d):
            module.weight.data.uniform_(0.5, 1.5)  # or a skipped or repeated one might not show
    folder.mkdir()
    settings = model.pretrained_cfg | {"mean": [0.1, 0.2, 0.3], "std": [0.5, 0.4, 0.3]}
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    return model


def gratings(each, seed):
    """Images whose red and green stripes are parallel (class 0) or crossed (class 1).

    The classes have equal mean colour and power in each band, so random features fail on them.
    """
    rng = np.random.default_rng(seed)
    labels, axes = np.arange(2 * each) % 2, np.indices((16, 16))
    images = rng.normal(0, 8, (len(labels), 16, 16, 3)) + rng.uniform(
        90, 166, (len(labels), 1, 1, 3)
    )
    for image, label in zip(images, labels, strict=True):
        red = rng.integers(2)
        for band, axis in enumerate([red, red ^ label]):
            phase = rng.uniform(0, 2 * np.pi)
            image[..., band] += rng.uniform(20, 60) * np.sin(axes[axis] * np.pi / 3 + phase)
    return images.clip(0, 255).astype(np.uint8), labels


def make_scenes(count, seed=0):
    """Images with detail at two scales, as photos have."""
    fine, coarse = np.random.default_rng(seed).normal(size=(2, count, 72, 72, 3))
    fine = gaussian_filter(fine, (0, 1.5, 1.5, 1))
    return (128 + 200 * fine + 500 * gaussian_filter(coarse, (0, 6, 6, 0))).clip(0, 255)


def cut(scene, top=4, left=4):
    return scene[top : top + 64, left : left + 64].astype(np.uint8)
