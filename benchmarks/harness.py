"""What the speed benchmarks share: images, models, a stopwatch, and a process for each turn."""

import io
import multiprocessing
import platform
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from PIL import Image

from fewlabel.data.preprocessing import Preprocessing
from fewlabel.fit.encoders.scratch_settings import ScratchSettings
from fewlabel.inference.head import Head
from fewlabel.inference.model import Model
from fewlabel.inference.model_folder import save_model
from fewlabel.models.ensemble import Branch, Ensemble
from fewlabel.models.network import Network


def images(count, size):
    """Smooth random RGB images. No contender's speed depends on what they show."""
    coarse = np.random.default_rng(0).integers(256, size=(count, 8, 8, 3), dtype=np.uint8)
    return np.stack([Image.fromarray(x).resize((size, size), Image.BICUBIC) for x in coarse])


def write_folder(parent, count, shape, classes, suffix):
    """Class folders of images with grain, which makes their files about as large as photos are."""
    folder = parent / f"{count}-{shape[0]}-{classes}-{suffix}"
    if folder.exists():
        return folder
    files, rng = [], np.random.default_rng(0)
    for smooth in images(min(count // 50, 200), 32):
        enlarged = np.asarray(Image.fromarray(smooth).resize(shape, Image.BICUBIC))
        grain = rng.integers(-6, 7, (*shape[::-1], 1), np.int16)
        files.append(io.BytesIO())
        image = Image.fromarray((enlarged + grain).clip(0, 255).astype(np.uint8))
        image.save(files[-1], Image.registered_extensions()[f".{suffix}"], quality=90)
    for index in range(count):
        file = folder / f"class {index % classes}" / f"{index}.{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(files[index % len(files)].getvalue())
    time.sleep(2)  # a file that has only just changed is not cached
    return folder


def save_untrained_classifier(folder, size, classes):
    """Save a model with the from-scratch network, whose speed does not depend on its weights."""
    network = Network(ScratchSettings(size=size).choose_network(None, []), bands=3, size=size)
    network.measure_inputs(torch.rand(8, 3, size, size))
    model = Model(
        preprocessing=Preprocessing(size=size, bands=3),
        network=Ensemble([Branch("scratch", network, source=size, size=size)]),
        head=Head(network.width, classes),
        classes=[f"class {index}" for index in range(classes)],
    )
    save_model(model, folder)
    return folder


def measure_call_rate(step, seconds):
    for _ in range(3):
        step()
    calls, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        step()
        calls += 1
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return calls / (time.perf_counter() - started)


def race(contenders, rounds):
    """Each contender's median result. They take turns, so that a busy spell hits them all."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results[name].append(process.submit(contender).result())
    return {name: np.median(values, axis=0) for name, values in results.items()}


def describe_machine():
    threads, features = torch.get_num_threads(), torch.backends.cpu.get_cpu_capability()
    return f"{platform.machine()} with {features}, {threads} threads, PyTorch {torch.__version__}"
