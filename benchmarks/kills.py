"""Stop `fewlabel fit` at random moments, resume it, and compare with a run that never stopped."""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from importlib import resources
from pathlib import Path

import numpy as np

SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


def write_data(folder):
    sample = np.load(resources.files("fewlabel.demo") / "fashion_mnist.npz")
    images, labels = sample["train_images"], sample["train_labels"]
    np.savez(folder / "labeled.npz", images=images[:100], labels=labels[:100])
    np.save(folder / "unlabeled.npy", images[100:1000])
    return [folder / "labeled.npz", "--unlabeled", folder / "unlabeled.npy"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--steps", type=int, default=250, help="sets the length of the job")
    parser.add_argument("--seed", type=int, default=0, help="of the moments and the signals")
    arguments = parser.parse_args()
    rng, same = random.Random(arguments.seed), 0
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or a background job's runs ignore it

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        fit = [sys.executable, "-m", "fewlabel", "fit", *write_data(scratch), "--quiet"]
        fit += ["--steps", str(arguments.steps), "--out"]
        started = time.monotonic()
        subprocess.run([*fit, scratch / "whole"], check=True)
        seconds = time.monotonic() - started
        expected = (scratch / "whole" / "weights.safetensors").read_bytes()

        for kill in range(arguments.kills):
            out, moment, how = scratch / str(kill), rng.uniform(0, seconds), rng.choice(SIGNALS)
            with subprocess.Popen([*fit, out], stderr=subprocess.DEVNULL) as process:
                time.sleep(moment)
                process.send_signal(how)
            kept = len(list(scratch.glob(f"{kill}.*/*.state")))
            resumed = subprocess.run([*fit, out, "--resume"], capture_output=True, text=True)
            right = (
                not resumed.returncode and (out / "weights.safetensors").read_bytes() == expected
            )
            verdict = "the same weights" if right else f"FAILED {resumed.stderr}"
            print(f"{how.name} at {moment:.1f} s, {kept} stages kept: {verdict}", flush=True)
            same += right
    print(f"{same} of {arguments.kills} stops of a {seconds:.0f} s job resumed to the same weights")
    sys.exit(same < arguments.kills)


if __name__ == "__main__":
    main()
