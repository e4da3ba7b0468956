"""`fewlabel predict` on one image, and on up to a million."""

import argparse
import itertools
import tempfile
from pathlib import Path

from harness import (
    describe_machine,
    format_spread,
    images,
    measure_call_rate,
    run_command,
    write_paths,
)
from PIL import Image

import fewlabel

# So cheap that reading and bookkeeping, which could grow with the images, take most of the time.
NETWORK = "Std-White8-C1(S1P0)@256-BN"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="for the one image")
    parser.add_argument("--counts", type=int, nargs="*", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory() as name:
        scratch, pixels = Path(name), images(1000, 32)
        files = [scratch / f"{index}.png" for index in range(len(pixels))]
        for file, image in zip(files, pixels, strict=True):
            Image.fromarray(image).save(file)

        def predict(model, source):
            out = ["--out", scratch / "out.csv", "--overwrite", "--quiet"]
            return run_command(
                "-m", "fewlabel", "predict", model, source, *out, FEWLABEL_CACHE=name
            )

        rounds = [
            (run_command("-c", "import torch")[0], predict(arguments.model, files[0])[0])
            for _ in range(3)
        ]
        importing, command = map(format_spread, zip(*rounds, strict=True))
        print(f"one image by the command: {command} s; import torch: {importing} s")
        loaded = fewlabel.load(arguments.model).set_params(verbose=False)
        rate = measure_call_rate(lambda: loaded.transform(files[0]), 2)
        print(
            f"one image through all of a loaded model's networks: {1000 / rate:.0f} ms", flush=True
        )

        cheap = fewlabel.Classifier(init="none", network=NETWORK, size=32, steps=1, verbose=False)
        cheap.fit(pixels[:20], [0, 1] * 10).save(scratch / "cheap")
        for count in arguments.counts:
            table = write_paths(scratch / "in.csv", itertools.islice(itertools.cycle(files), count))
            seconds, gigabytes = predict(scratch / "cheap", table)
            print(f"{count:,} images: {seconds:.1f} s and {gigabytes:.1f} GB", flush=True)


if __name__ == "__main__":
    main()
