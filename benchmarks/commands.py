"""The time and private memory of whole commands, start-up included, and of their API twins.

With --array N, on an array file of N images of 64 px, in place of a folder of 32 px images.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from harness import calls_a_second, images, machine, untrained_classifier, write_folder

import fewlabel

STEPS, SUGGESTED = 100, 100


def measured(*arguments):
    """The seconds that Python takes with these arguments, and its most memory in no file, in GB."""
    started, most = time.perf_counter(), 0
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
            memory = psutil.Process(process.pid).memory_info()
            most = max(most, memory.rss - getattr(memory, "shared", 0))
            process.wait(0.1)
    if process.returncode:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - started, most / 1e9


def one_image(model, image, scratch):
    predict = ["-m", "fewlabel", "predict", model, image, "--out", scratch / "one.csv"]
    runs = [
        [
            measured(*arguments)[0]
            for arguments in (["-c", "import torch"], [*predict, "-q", "--overwrite"])
        ]
        for _ in range(5)
    ]
    bare, command = np.median(runs, axis=0)
    print(f"one image: {command:.2f} s through the command; import torch takes {bare:.2f} s")
    loaded = fewlabel.load(model)
    rate = calls_a_second(lambda: loaded.predict(image), 1)
    print(f"one image: {1000 / rate:.1f} ms through a loaded model")


def write_array(file, count):
    array, some = (
        np.lib.format.open_memmap(file, "w+", np.uint8, (count, 64, 64, 3)),
        images(1000, 64),
    )
    for start in range(0, count, len(some)):
        part = array[start : start + len(some)]
        part[:] = some[: len(part)]
        part[:, 0, :2] = np.random.default_rng(start).integers(256, size=(len(part), 2, 3))
    return file


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="images in the folder")
    parser.add_argument("--array", type=int, metavar="N")
    parser.add_argument("--network", help="of the model to apply")
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ |= {"FEWLABEL_CACHE": name, "FEWLABEL_CACHE_GB": "0"}
        model = untrained_classifier(
            scratch / "model", 64 if arguments.array else 48, 10, arguments.network
        )
        loaded = fewlabel.load(model).set_params(verbose=False)
        if arguments.array:
            data = write_array(scratch / "images.npy", arguments.array)
        else:
            data = write_folder(scratch, arguments.count, (32, 32), 10, "png")
            one_image(model, next(data.glob("*/*")), scratch)
        steps, count = ["--steps", STEPS], ["--count", SUGGESTED]
        twins = {
            ("pretrain", data, *steps, "--out", scratch / "features"): (
                fewlabel.Embedder(steps=STEPS, verbose=False).fit
            ),
            ("embed", model, data, "--out", scratch / "e.npz"): loaded.transform,
            ("predict", model, data, "--out", scratch / "p.csv"): loaded.predict_rows,
            ("suggest", model, data, *count, "--out", scratch / "s.csv"): (
                lambda data: loaded.suggest(data, SUGGESTED)
            ),
        }
        if not arguments.array:
            twins["evaluate", model, data] = loaded.evaluate
            twins["fit", data, *steps, "--out", scratch / "fitted"] = fewlabel.Classifier(
                steps=STEPS, verbose=False
            ).fit
        for command, twin in twins.items():
            seconds, memory = measured("-m", "fewlabel", *command, "--quiet")
            print(f"{command[0]}: {seconds:.1f} s, {memory:.2f} GB", end="", flush=True)
            started = time.perf_counter()
            if not arguments.array:
                twin(data)
                print(f"; in Python {time.perf_counter() - started:.1f} s", end="")
            print()


if __name__ == "__main__":
    main()
