"""`fewlabel map` against `predict`: its answers on a mosaic, and its speed on a whole scene.

The scene has the size, bands and depth of a Sentinel-2 granule, and takes 3.1 GB of disk. Its bands
are mixed from the colours of SET's test tiles, since their content does not change the speed.
"""

import argparse
import tempfile
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import rasterio
import tifffile
from harness import describe_machine, race, run_command
from PIL import Image
from suite import draw_task, list_classes

import fewlabel

SIDE, BANDS, TILES = 10_980, 13, 10_000
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)}
MIXTURE = np.random.default_rng(0).uniform(2, 14, (3, BANDS)).astype(np.float32)


def write_mosaic(file, tiles, height, width):
    side, _, bands = tiles[0].shape
    shape = {"height": height, "width": width, "count": bands, "dtype": tiles[0].dtype}
    blocks, endless = {"tiled": True, "blockxsize": 512, "blockysize": 512}, cycle(tiles)
    with rasterio.open(file, "w", driver="GTiff", **shape, **blocks, **PLACE) as scene:
        for top in range(0, height, side):
            row = np.hstack([*islice(endless, -(-width // side))])[: height - top, :width]
            scene.write(row.transpose(2, 0, 1), window=((top, top + len(row)), (0, width)))


def compare_answers(model, tiles, folder):
    side, down = len(tiles[0]), len(tiles) // 30
    write_mosaic(folder / "mosaic.tif", tiles, down * side, 30 * side)
    model.map(folder / "mosaic.tif", folder / "mosaic-map.tif")
    with rasterio.open(folder / "mosaic-map.tif") as found:
        mapped = model.classes_[found.read(1)[::side, ::side].ravel()]
    print(f"{np.sum(mapped == model.predict(tiles[: len(mapped)]))} of {len(mapped)} cells agree")


def write_inputs(task, folder):
    def deepen(files):
        return [(np.asarray(Image.open(file)) @ MIXTURE).astype(np.uint16) for file in files]

    labeled, tiles = task.labeled[::5], deepen(task.test)
    model = fewlabel.Classifier(prefer="speed", turns=True, steps=10, verbose=False)
    model.fit(deepen(labeled), list_classes(labeled)).save(folder / "model")
    write_mosaic(folder / "scene.tif", tiles, SIDE, SIDE)
    (folder / "tiles").mkdir()
    for index, tile in enumerate(islice(cycle(tiles), TILES)):
        tifffile.imwrite(folder / "tiles" / f"{index}.tif", tile, planarconfig="contig")


def compare_speed(task, folder):
    # In a process of its own, since a command's peak memory starts from that of its parent.
    race({"inputs": partial(write_inputs, task, folder)}, 1)

    def run(command, images, out):
        arguments = command, folder / "model", folder / images, "--out", folder / out, "--quiet"
        return run_command("-m", "fewlabel", *arguments, FEWLABEL_CACHE_GB="0")

    start_up, _ = run("predict", "tiles/0.tif", "one.csv")
    predicting, _ = run("predict", "tiles", "all.csv")
    mapping, gigabytes = run("map", "scene.tif", "map.tif")
    windows = np.ceil(SIDE / Image.open(task.test[0]).width) ** 2
    print(f"map: {mapping:.0f} s, {gigabytes:.2f} GB, {windows / (mapping - start_up):.0f} tiles/s")
    print(
        f"predict: {TILES / (predicting - start_up):.0f} tiles/s, after {start_up:.1f} s to start"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, metavar="SET", help="EuroSAT")
    parser.add_argument("--model", type=Path, help="check the answers of this model of SET instead")
    arguments = parser.parse_args()
    task = draw_task(arguments.set, 0, None, scored=True)
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        if arguments.model:
            tiles = [np.asarray(Image.open(file)) for file in task.test]
            compare_answers(fewlabel.load(arguments.model), tiles, Path(folder))
        else:
            compare_speed(task, Path(folder))


if __name__ == "__main__":
    main()
