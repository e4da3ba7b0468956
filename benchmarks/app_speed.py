"""How quickly `fewlabel label` answers: in Chromium on 2,000 new images, and with 100,000."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import describe_machine, format_spread, write_paths
from labelling import open_session
from playwright.sync_api import sync_playwright
from suite import draw_task

from fewlabel.models.projection import WIDTH

# From a key until another image is in front, and decoded.
TIME_A_KEY = """async (key) => {
  const get = () => document.querySelector("figure.current img");
  const before = get(), started = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  while (get() === before) await new Promise((resolve) => setTimeout(resolve, 1));
  await get().decode();
  return performance.now() - started;
}"""


def time_browser(files, folder):
    images = write_paths(folder / "all.csv", files)
    command = [sys.executable, "-m", "fewlabel", "label", images, "--out", folder / "labels.csv"]
    environment = os.environ | {"FEWLABEL_CACHE": str(folder / "cache")}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.monotonic()
        app = subprocess.Popen([*command, "--no-browser"], stdout=subprocess.PIPE, env=environment)
        try:
            page.goto(app.stdout.readline().decode())
            page.wait_for_selector("figure", timeout=120_000)
            page.evaluate(
                "Promise.all([...document.images].filter(x => x.src).map(x => x.decode()))"
            )
            print(f"First screen: {time.monotonic() - started:.1f} s")
            for name in "ab":
                page.keyboard.type(f"/{name}\n")
                page.wait_for_timeout(1000)
            page.click("[data-view=single]")
            times = []
            for key in "ab" * 15:
                page.wait_for_timeout(700)  # a quick user's look at the image
                times.append(page.evaluate(TIME_A_KEY, key))
            print(f"From a key to the next image, while embedding: {format_spread(times)} ms")
        finally:
            app.terminate()
            app.wait()


def time_refit(folder, images=100_000, classes=100, labels=2000):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(images, WIDTH)).astype(np.float32) / WIDTH**0.5
    session, times = open_session(points, rng.permutation(images), folder), []

    def label(name, rows):
        tiles = [{"image": row, "label": ""} for row in rows]
        session.act({"kind": "label", "name": name, "new": True, "images": tiles})

    for index in range(classes):
        label(f"class {index}", range(index, labels, classes))
    for row in range(labels, labels + 10):
        started = time.monotonic()
        label("class 0", [row])
        saved = time.monotonic()
        session.select({"view": "single"})
        times.append([1000 * (saved - started), 1000 * (time.monotonic() - saved)])
    saving, refitting = map(format_spread, np.transpose(times))
    print(f"With {images:,} images: saving {saving} ms; refitting and choosing {refitting} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=lambda text: Path(text).absolute(), metavar="SET")
    files = draw_task(parser.parse_args().set, 0, None, scored=False).pool
    print(describe_machine())
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        time_browser(files, Path(first))
        time_refit(Path(second))


if __name__ == "__main__":
    main()
