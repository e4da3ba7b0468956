"""From a folder of images to pixels, predictions and embeddings: fewlabel and the usual script.

Each contender runs in a fresh process, and is timed from after its imports.
"""

import argparse
import os
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from harness import describe_machine, race, save_untrained_classifier, write_folder

import fewlabel
from fewlabel.data.preprocessing import Decoding
from fewlabel.data.reader import read_images
from fewlabel.data.sources import find_labeled
from fewlabel.engine.hardware import keep_freed_memory
from fewlabel.progress import QUIET

# Images, their side, the side that they are read at, classes, and the file type.
CASES = {
    "base": (10_000, (32, 32), 32, 10, "png"),
    "100-images": (100, (32, 32), 32, 10, "png"),
    "100k-images": (100_000, (32, 32), 32, 10, "png"),
    "2-classes": (10_000, (32, 32), 32, 2, "png"),
    "100-classes": (10_000, (32, 32), 32, 100, "png"),
    "224-px": (10_000, (224, 224), 64, 10, "jpg"),
    "12-megapixels": (200, (4000, 3000), 64, 10, "jpg"),
}


def time_call(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def loader(folder, size, workers):
    from torchvision import datasets, transforms

    prepare = transforms.Compose([transforms.Resize((size, size)), transforms.ToTensor()])
    return lambda: torch.utils.data.DataLoader(
        datasets.ImageFolder(folder, prepare),
        batch_size=64,
        num_workers=workers,
        multiprocessing_context="fork" if workers and hasattr(os, "fork") else None,
    )


def usual_reading(folder, size, workers):
    batches = loader(folder, size, workers)
    return time_call(lambda: [len(images) for images, _ in batches()])


def usual_prediction(folder, model, workers):
    """The same layers and weights, laid out as PyTorch does by default."""
    module = fewlabel.load(model).to_module().to(memory_format=torch.contiguous_format)
    batches, layers = (
        loader(folder, module.preprocessing.size, workers),
        module.network.branches[0].network.layers,
    )
    with torch.inference_mode():
        return time_call(
            lambda: [module.head(layers(x).mean((2, 3))).softmax(1) for x, _ in batches()]
        )


def reading(folder, size, *, cached):
    keep_freed_memory()
    if not cached:
        shutil.rmtree(os.environ["FEWLABEL_CACHE"], ignore_errors=True)
    entries = partial(find_labeled, folder, None, "train", QUIET)
    return time_call(lambda: read_images(entries(), Decoding(size=size), QUIET))


def applying(method, folder, model):
    """Through the API, with nothing cached."""
    shutil.rmtree(os.environ["FEWLABEL_CACHE"], ignore_errors=True)
    classifier = fewlabel.load(model, device="cpu").set_params(verbose=False)
    return time_call(lambda: getattr(classifier, method)(folder))


def compare(case, scratch, arguments):
    count, shape, size, classes, suffix = CASES[case]
    folder = write_folder(arguments.images or scratch, count, shape, classes, suffix)
    model = save_untrained_classifier(scratch / case, size, classes)
    contenders = {
        "cold": partial(reading, folder, size, cached=False),
        "cached": partial(reading, folder, size, cached=True),
        "predict": partial(applying, "predict", folder, model),
        "embed": partial(applying, "transform", folder, model),
    }
    for workers in arguments.workers:
        contenders["read", workers] = partial(usual_reading, folder, size, workers)
        contenders["apply", workers] = partial(usual_prediction, folder, model, workers)
    seconds = race(contenders, arguments.rounds)
    read, apply = (min(seconds[kind, w] for w in arguments.workers) for kind in ("read", "apply"))
    peers = {"cold": read, "cached": read, "predict": apply, "embed": apply}
    cells = (f"{n} {count / seconds[n]:,.0f}/s ({peers[n] / seconds[n]:.1f}x)" for n in peers)
    print(f"{case}: {', '.join(cells)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[*CASES])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workers", type=int, nargs="+", default=sorted({0, 1, os.cpu_count()}))
    parser.add_argument("--images", type=Path, help="a folder to keep the generated images in")
    arguments = parser.parse_args()
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FEWLABEL_CACHE"] = str(Path(scratch, "cache"))
        for case in arguments.cases:
            compare(case, Path(scratch), arguments)


if __name__ == "__main__":
    main()
