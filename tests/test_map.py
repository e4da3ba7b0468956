"""`map`, against `predict` on the same windows."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import CLASSES, make_mosaic, stripes, write_image

import fewlabel
from fewlabel import FewlabelError

rasterio = pytest.importorskip("rasterio")
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

TILES = stripes(8, seed=4)[0][np.random.default_rng(0).permutation(24)]
MOSAIC = make_mosaic(TILES, across=6)
UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)}


def write_scene(file, pixels, **profile):
    height, width, count = pixels.shape
    shape = {"height": height, "width": width, "count": count, "dtype": pixels.dtype}
    with rasterio.open(file, "w", driver="GTiff", **shape, **profile) as scene:
        scene.write(pixels.transpose(2, 0, 1))
    return file


def read_map(file):
    with rasterio.open(file) as found:
        return found.read()


def test_a_map_has_predicts_answers_and_lies_on_its_scene(run, model, classifier, tmp_path):
    scene = write_scene(tmp_path / "scene.tif", MOSAIC, **UTM)
    assert run("map", model, scene, "--out", tmp_path / "map.tif")[0] == 0
    rows = classifier.predict_rows(TILES)
    expected = [[CLASSES.index(r.label), round(100 * r.confidence), r.unfamiliar] for r in rows]
    expected = np.transpose(expected).reshape(3, 4, 6).repeat(16, 1).repeat(16, 2)
    with rasterio.open(tmp_path / "map.tif") as found:
        assert np.array_equal(found.read(), expected)
        assert (found.crs, found.transform) == (UTM["crs"], UTM["transform"])
        assert found.tags(1)["CLASS_1"] == "down"
        assert len({found.colormap(1)[value] for value in range(4)}) == 4
    assert "<Category>down</Category>" in (tmp_path / "map.tif.aux.xml").read_text()
    areas = [*csv.DictReader((tmp_path / "map.csv").read_text().splitlines())]
    assert [float(row["square_km"]) for row in areas] == [8 * 256 * 100 / 1e6] * 3
    assert Image.open(tmp_path / "map.png").width > 1000
    assert "already exists" in run("map", model, scene, "--out", tmp_path / "map.tif")[0]
    assert run("map", model, scene, "--out", tmp_path / "map.tif", "--overwrite")[0] == 0
    assert not [*tmp_path.glob("*backup*")]


@pytest.mark.parametrize(("tile", "stride"), [(16, 16), (16, 6), (24, 24), (16, 30), (80, 40)])
@pytest.mark.parametrize("name", ["scene.png", "scene.tif"])
def test_any_tile_and_stride_against_a_plain_loop(
    classifier, tmp_path, monkeypatch, name, tile, stride
):
    monkeypatch.setattr("fewlabel.mapping.grid._VALUES_A_BLOCK", 3000)
    pixels = MOSAIC[:59, :90]
    scene = tmp_path / name
    write_scene(scene, pixels, **UTM) if name.endswith("tif") else write_image(scene, pixels)
    areas = classifier.map(scene, tmp_path / "map.tif", tile=tile, stride=stride)

    def place_window(first, length):
        start = max(min(first - (tile - stride) // 2, length - tile), 0)
        return slice(start, start + tile)

    cells = [(y, x) for y in range(0, 59, stride) for x in range(0, 90, stride)]
    windows = [pixels[place_window(y, 59), place_window(x, 90)] for y, x in cells]
    expected = np.empty((59, 90), int)
    for (y, x), label in zip(cells, classifier.predict(windows), strict=True):
        expected[y : y + stride, x : x + stride] = CLASSES.index(label)
    assert np.array_equal(read_map(tmp_path / "map.tif")[0], expected)
    assert [area.pixels for area in areas] == np.bincount(expected.ravel(), minlength=3).tolist()


@pytest.mark.parametrize(
    ("dtype", "code", "tag"),
    [("uint16", 0, 0), ("uint16", 65535, 65535), ("float32", np.nan, None), ("int16", -9999, None)],
)
def test_no_data_stays_no_data_in_deep_scenes(tmp_path, dtype, code, tag):
    def deepen(images):
        return (1 + 20 * images.astype(int)[..., [0, 1, 2, 0, 1]]).astype(dtype)

    images, labels = stripes(8)
    model = fewlabel.Classifier(init="none", steps=10, verbose=False).fit(deepen(images), labels)
    pixels, void = deepen(MOSAIC), np.zeros(MOSAIC.shape[:2], bool)
    void[:16, :35] = True
    pixels[void] = code
    scene = write_scene(tmp_path / "scene.tif", pixels, nodata=tag, **UTM)
    areas = model.map(scene, tmp_path / "map.tif")
    found = read_map(tmp_path / "map.tif")
    assert ((found == 255) == void).all()
    assert sum(area.pixels for area in areas) == (~void).sum()
    assert np.array_equal(
        model.classes_[found[0, 8::16, 8::16].ravel()[2:]], model.predict(deepen(TILES))[2:]
    )


def test_transparency_is_no_data_and_degrees_give_true_areas(classifier, tmp_path):
    alpha = np.full((64, 96, 1), 255, np.uint8)
    alpha[:, :48] = 0
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-3, 0, 10, 0, -1e-3, 60)}
    scene = write_scene(tmp_path / "scene.tif", np.dstack([MOSAIC, alpha]), **place)
    areas = classifier.map(scene, tmp_path / "map.tif")
    assert ((read_map(tmp_path / "map.tif")[0] == 255) == (alpha[..., 0] == 0)).all()
    assert sum(a.square_km for a in areas) == pytest.approx(64 * 48 * 0.1114 * 0.0558, rel=0.01)


def test_bad_input_gets_its_cause_and_leaves_nothing(run, model, tmp_path):
    def complain(scene, model=model):
        return run("map", model, scene, "--out", tmp_path / "out" / "map.tif")[0]

    deep = write_scene(tmp_path / "deep.tif", MOSAIC.astype(np.uint16), **UTM)
    assert "it is 16-bit RGB, but the model takes 8-bit RGB" in complain(deep)
    wide = write_scene(tmp_path / "wide.tif", MOSAIC[..., [0] * 5], **UTM)
    assert "with 5 bands" in complain(wide)
    assert "no data" in complain(write_scene(tmp_path / "void.tif", 0 * MOSAIC, nodata=0))
    assert "--tile" in complain(wide, Path(__file__).with_name("format-3"))
    (tmp_path / "cut.tif").write_bytes(wide.read_bytes()[:9000])
    assert "damaged" in complain(tmp_path / "cut.tif")
    (tmp_path / "text.png").write_text("text")
    assert "not an image" in complain(tmp_path / "text.png")
    assert not [*tmp_path.glob("out/*")]
    scene = write_image(tmp_path / "scene.png", MOSAIC)
    with pytest.raises(FewlabelError, match="also the input"):
        fewlabel.load(model).map(scene, tmp_path / "scene.tif", overwrite=True)


def test_an_interrupted_map_leaves_the_old_one_whole(classifier, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    scene = write_image(tmp_path / "scene.png", MOSAIC)
    classifier.map(scene, tmp_path / "map.tif")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr("fewlabel.mapping.picture.Overview.add", interrupt)
    with pytest.raises(KeyboardInterrupt):
        classifier.map(scene, tmp_path / "map.tif", stride=8, overwrite=True)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_predict_names_map_for_a_scene_among_tiles(classifier, tmp_path, capsys):
    for index, tile in enumerate(TILES):
        write_image(tmp_path / f"{index}.png", tile)
    classifier.predict(tmp_path)
    assert "fewlabel map" not in capsys.readouterr().err
    write_image(tmp_path / "11a.png", MOSAIC)
    classifier.predict(tmp_path)
    assert "11a.png has 96 × 64 px" in capsys.readouterr().err


def test_plain_images_have_no_data_too(classifier, tmp_path):
    alpha = np.where(np.arange(96) < 40, 0, 255).astype(np.uint8) * np.ones((64, 1), np.uint8)
    classifier.map(
        write_image(tmp_path / "a.png", np.dstack([MOSAIC, alpha])), tmp_path / "map.tif"
    )
    assert ((read_map(tmp_path / "map.tif")[0] == 255) == (alpha == 0)).all()


def test_a_glint_is_unfamiliar_control_points_stay_and_old_pyramids_go(tmp_path):
    images, labels = stripes(8)
    model = fewlabel.Classifier(init="none", steps=2, verbose=False)
    model.fit(images.astype(np.uint16), labels)
    pixels = MOSAIC.astype(np.uint16)
    pixels[:16, :16] = 9000
    points = [rasterio.control.GroundControlPoint(y, x, x, -y) for y, x in [(0, 0), (9, 0), (0, 9)]]
    scene = write_scene(tmp_path / "scene.tif", pixels, gcps=points, crs=rasterio.CRS())
    (tmp_path / "map.tif.ovr").write_text("old")
    model.map(scene, tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as found:
        assert (found.read(3)[0, 0], len(found.gcps[0])) == (1, 3)
    assert [file.name for file in tmp_path.glob("*.ovr")] == ["map.tif.backup-1.ovr"]
    with pytest.raises(FewlabelError, match="another bit depth or scale"):
        model.map(write_scene(tmp_path / "bright.tif", 200 * pixels[16:]), tmp_path / "other.tif")
