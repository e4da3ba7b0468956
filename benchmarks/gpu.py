"""Check a device's path against the CPU's, and time it beside the usual script and lightly.

All three train the paper's network. `--device cpu` tries the script itself.
"""

import argparse
import os
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
import training
from harness import calls_a_second, default_pretraining, images, race, step_of
from simclr import BATCH, simclr_step

from fewlabel.augment import Windows
from fewlabel.engine.hardware import Hardware
from fewlabel.models.network import Network

TOLERANCE = 2e-3  # of the largest value


def results(objective, views):
    drawn = views.draw(Windows.whole(np.arange(64)), np.random.default_rng(0))
    (loss := objective(np.random.default_rng(0))).backward()
    gradient = objective.head[-1].weight.grad
    return {
        "views": drawn,
        "loss": loss,
        "gradient": gradient,
        "features": objective.network(drawn),
    }


@contextmanager
def no_waiting(device):
    """Make it an error for the host to wait for a GPU."""
    if device.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    yield
    if device.type == "cuda":
        torch.cuda.set_sync_debug_mode("default")


def check(hardware):
    torch.backends.cudnn.allow_tf32 = False
    reference, (objective, views) = default_pretraining(), default_pretraining(hardware.device)
    objective.load_state_dict(reference[0].state_dict())
    found = results(objective, views)
    for name, expected in results(*reference).items():
        error = ((found[name].cpu() - expected).abs().max() / expected.abs().max()).item()
        print(f"{name}: within {error:.1g} of the CPU's")
        assert error < TOLERANCE
    (step := step_of(objective, hardware))()
    with no_waiting(hardware.device):
        step()


def lightly(workers, seconds, device):
    from lightly.transforms import SimCLRTransform

    network, hardware = Network("64c5-64c5-128f", bands=3, size=32), Hardware.choose(device)
    transform = SimCLRTransform(input_size=32, gaussian_blur=0.0)
    step = simclr_step(network, network.width, transform, images(8000, 32), hardware, workers)
    return 2 * BATCH * calls_a_second(step, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=6)
    arguments = parser.parse_args()
    check(Hardware.choose(arguments.device))
    given = {"seconds": arguments.seconds, "device": arguments.device}
    contenders = {
        "usual script": partial(training.usual_script, os.cpu_count(), **given),
        "lightly": partial(lightly, os.cpu_count(), **given),
        "fewlabel": partial(training.fewlabel, **given),
    }
    for name, rate in race(contenders, rounds=1).items():
        print(f"{name}: {np.ravel(rate)[0]:,.0f} views/s")


if __name__ == "__main__":
    main()
