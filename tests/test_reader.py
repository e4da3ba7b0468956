import multiprocessing
from types import SimpleNamespace

import numpy as np
import pytest
from samples import noise, write_image

from fewlabel import FewlabelError
from fewlabel.data import decoded, reader, workers
from fewlabel.data.preprocessing import Decoding, Preprocessing
from fewlabel.data.sources import find_images
from fewlabel.progress import QUIET

SMALL = Decoding(size=8)


def read(images, preprocessing=SMALL):
    return reader.read_images(find_images(images, QUIET), preprocessing, QUIET)


@pytest.mark.parametrize(
    ("limit", "forks"),
    [
        ("_LEAST_SECONDS_FOR_THREADS", False),
        ("_SECONDS_FOR_PROCESSES", False),
        ("_SECONDS_FOR_PROCESSES", workers._FORKS),
    ],
)
def test_threads_and_processes_keep_the_order_around_a_bad_file(
    tmp_path, monkeypatch, limit, forks
):
    monkeypatch.setattr(workers, "_FORKS", forks)
    monkeypatch.setattr(workers, "_MOST_SECONDS_FOR_PROCESSES", 1000)
    for name in (limit, "_SECONDS_OF_TRIAL", "_SECONDS_A_CHUNK"):
        monkeypatch.setattr(workers, name, 0)
    images = noise(70, 8, 8, 3)
    for index, image in enumerate(images):
        write_image(tmp_path / f"{index}.png", image)
    (tmp_path / "20.png").write_bytes(b"")
    result = read(tmp_path)
    assert np.array_equal(result.pixels, np.delete(images, 20, axis=0))
    assert [entry.name for entry in result.failures] == [str(tmp_path / "20.png")]
    assert not multiprocessing.active_children()


def test_reading_in_parts_gives_the_same_pixels(monkeypatch):
    monkeypatch.setattr(reader, "_VALUES_AT_A_TIME", 2 * 8 * 8 * 3)
    whole, parts = read(noise(7, 12, 12, 3)), [range(3), range(3, 6), range(6, 7)]
    with reader.PartReader(whole.entries, whole.preprocessing, parts) as part_reader:
        for rows in (*parts, parts[0], parts[2]):  # the last is not the one that it read ahead
            assert np.array_equal(part_reader.read(rows).pixels, whole.pixels[rows])


def test_one_scale_serves_the_whole_deep_data_set():
    images = np.stack([np.full((8, 8), level, np.uint16) for level in (40, 4000)])
    result = read(images)
    assert str(result.preprocessing) == "8 px, 16-bit grey, from 0 to 4000"
    assert read(images * 2, result.preprocessing).pixels.max() == 8000


def test_grey_goes_with_colour_and_grey_saved_as_colour_is_grey():
    grey, colour = noise(8, 8, 1), noise(8, 8, 3)
    assert np.array_equal(read([grey, colour]).pixels, [grey.repeat(3, 2), colour])
    assert np.array_equal(read([grey, grey.repeat(3, 2)]).pixels, [grey, grey])


def test_mixed_depths_are_named():
    images = [noise(8, 8, 3), noise(8, 8, 3, dtype=np.uint16)]
    with pytest.raises(FewlabelError, match=r"images\[0\] is 8-bit RGB; images\[1\] is 16-bit RGB"):
        read(images)
    (reason,) = read(images, Preprocessing(size=8, bands=3)).failures.values()
    assert reason == "it is 16-bit RGB, but the model takes 8-bit RGB"


def test_16_bits_where_the_model_had_12_are_named():
    twelve = noise(2, 8, 8, dtype=np.uint16, high=4096)
    (reason,) = read([twelve[0], twelve[1] * 16], read(twelve).preprocessing).failures.values()
    assert "but the model's from 0 to 40" in reason


def test_a_large_set_stays_on_disk_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWLABEL_CACHE", str(tmp_path))
    monkeypatch.setattr(decoded, "_MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(decoded, "_VALUES_A_BLOCK", 500)
    monkeypatch.setattr(reader, "_IMAGES_AT_A_TIME", 7)
    images = noise(30, 8, 8, 3)
    for given in (images, [*images[:9], np.full((8, 8), np.nan), *images[9:]]):
        pixels = read(given).pixels
        assert isinstance(pixels.base, np.memmap)
        assert np.array_equal(pixels, images)
    assert not list(tmp_path.iterdir())

    monkeypatch.setattr(decoded.shutil, "disk_usage", lambda folder: SimpleNamespace(free=100))
    with pytest.raises(FewlabelError, match="has no room"):
        read(images)
