"""What the benchmarks share: images, stopwatches, and a process for each turn."""

import multiprocessing
import os
import platform
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from PIL import Image

from fewlabel.data.tables import write_table


def images(count, size):
    """Smooth random RGB images. No contender's speed depends on what they show."""
    coarse = np.random.default_rng(0).integers(256, size=(count, 8, 8, 3), dtype=np.uint8)
    return np.stack([Image.fromarray(x).resize((size, size), Image.BICUBIC) for x in coarse])


def write_paths(table, files):
    write_table(table, ("path",), ([str(file)] for file in files))
    return table


def run_command(*arguments, **environment):
    """Run Python with these arguments, and return its seconds and its peak memory in GB."""
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], env=os.environ | environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {process.args}")
    return time.monotonic() - started, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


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
    """Give each contender's result in each round. They take turns, to share any busy spell."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results[name].append(process.submit(contender).result())
    return {name: np.array(values) for name, values in results.items()}


def format_spread(values):
    """Format the median, and the range of the rounds."""
    low, median, high = (f"{x:,.{int(x < 100)}f}" for x in np.quantile(values, [0, 0.5, 1]))
    return f"{median} ({low} to {high})" if len(values) > 1 else median


def describe_machine():
    threads, features = torch.get_num_threads(), torch.backends.cpu.get_cpu_capability()
    return f"{platform.machine()} with {features}, {threads} threads, PyTorch {torch.__version__}"
