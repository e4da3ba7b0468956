"""What the speed benchmarks share: images, a stopwatch, and a fresh process for each contender."""

import multiprocessing
import platform
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from PIL import Image


def images(count, size):
    """Smooth random RGB images. No contender's speed depends on what they show."""
    coarse = np.random.default_rng(0).integers(256, size=(count, 8, 8, 3), dtype=np.uint8)
    return np.stack([Image.fromarray(x).resize((size, size), Image.BICUBIC) for x in coarse])


def calls_a_second(step, seconds):
    for _ in range(3):
        step()
    calls, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        step()
        calls += 1
    return calls / (time.perf_counter() - started)


def race(contenders, rounds):
    """Each contender's median result. They take turns, so that a busy spell hits them all."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results[name].append(process.submit(contender).result())
    return {name: np.median(values, axis=0) for name, values in results.items()}


def machine():
    threads, features = torch.get_num_threads(), torch.backends.cpu.get_cpu_capability()
    return f"{platform.machine()} with {features}, {threads} threads, PyTorch {torch.__version__}"
