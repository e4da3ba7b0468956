import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from samples import noise, write_image

from fewlabel.data import cache, reader, workers
from fewlabel.data.preprocessing import Decoding
from fewlabel.data.sources import find_images
from fewlabel.progress import QUIET

IMAGES = noise(6, 16, 16, 3)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads six files, and returns their pixels and how many had to be decoded."""
    monkeypatch.setenv("FEWLABEL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(reader, "_SECONDS_WORTH_CACHING", 0)
    monkeypatch.setattr(cache, "_SETTLING_SECONDS", -1)
    for index, image in enumerate(IMAGES):
        write_image(tmp_path / "in" / f"{index}.bmp", image)
    decode, decoded = workers.decode, []
    monkeypatch.setattr(
        workers, "decode", lambda *given, **options: decoded.append(1) or decode(*given, **options)
    )

    def read(size=16):
        decoded.clear()
        images = reader.read_images(find_images(tmp_path / "in", QUIET), Decoding(size=size), QUIET)
        return images.pixels, len(decoded)

    return read


def test_only_what_changed_is_decoded_again(read, tmp_path):
    assert [read()[1], read()[1], read(size=8)[1]] == [6, 0, 6]
    assert np.array_equal(read()[0], IMAGES)

    file = tmp_path / "in" / "2.bmp"
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        write_image(file, IMAGES[0])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    pixels, decoded = read()
    assert decoded == 1
    assert np.array_equal(pixels, IMAGES[[0, 1, 0, 3, 4, 5]])


def test_a_file_that_has_only_just_changed_is_not_cached(read, monkeypatch):
    monkeypatch.setattr(cache, "_SETTLING_SECONDS", 600)
    assert [read()[1], read()[1]] == [6, 6]


def test_it_keeps_to_its_bound_and_to_its_own_private_files(read, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWLABEL_CACHE_GB", "0.00001")
    mine = write_image(tmp_path / "cache" / "mine.png")
    for size in (*range(10, 20), 40):
        read(size)
        files = list((tmp_path / "cache").glob("*.decoded"))
        assert 0 < sum(file.stat().st_size for file in files) <= 10_000
        assert not any(file.stat().st_mode & 0o077 for file in files)
    assert [read(19)[1], read(10)[1]] == [0, 6]
    assert mine.exists()


def test_it_can_be_turned_off(read, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWLABEL_CACHE_GB", "0")
    assert [read()[1], read()[1]] == [6, 6]
    assert not (tmp_path / "cache").exists()


def test_a_damaged_or_unwritable_cache_is_passed_over(read, tmp_path, monkeypatch):
    read()
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert np.array_equal(read()[0], IMAGES)
    monkeypatch.setenv("FEWLABEL_CACHE", str(file / "below a file"))
    assert np.array_equal(read()[0], IMAGES)


def test_damage_to_any_byte_never_changes_the_pixels(read, tmp_path):
    expected, _ = read(size=8)
    (file,) = (tmp_path / "cache").iterdir()
    whole = file.read_bytes()
    first_pixel = whole.index(expected[0].tobytes())
    damaged = [whole.replace(b'"U8"', b'"I8"'), whole.replace(b"[6,8,8,3]", b"[6,8,3,8]")]
    damaged += [b"", bytes(len(whole))]
    keys = 8 + int.from_bytes(whole[:8], "little")
    swapped = whole[keys + 8 : keys + 16] + whole[keys : keys + 8]
    damaged.append(whole[:keys] + swapped + whole[keys + 16 :])
    for at in [*range(0, first_pixel, 3), *range(first_pixel, len(whole), 101)]:
        damaged.append(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    for content in damaged:
        for stale in (tmp_path / "cache").iterdir():
            stale.unlink()
        file.write_bytes(content)
        pixels, _ = read(size=8)
        assert pixels.dtype == np.uint8
        assert np.array_equal(pixels, expected)
    assert read(size=8)[1] == 0


def test_as_on_windows_an_open_batch_is_never_removed(read, tmp_path, monkeypatch):
    opened, safe_open, unlink = set(), cache.safetensors.safe_open, Path.unlink

    @contextmanager
    def open_and_lock(file, framework):
        opened.add(file)
        try:
            with safe_open(file, framework) as batch:
                yield batch
        finally:
            opened.remove(file)

    def unlink_unless_locked(file):
        if file in opened:
            raise PermissionError(file)
        unlink(file)

    monkeypatch.setattr(cache.safetensors, "safe_open", open_and_lock)
    monkeypatch.setattr(Path, "unlink", unlink_unless_locked)
    read()
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:-4] + b"oops")
    assert read()[1] == 6
    assert not file.exists()

    opened.update((tmp_path / "cache").iterdir())  # by another process
    monkeypatch.setenv("FEWLABEL_CACHE_GB", "0.000006")
    assert [read(15)[1], read(15)[1]] == [6, 0]


def test_any_part_of_a_batch_is_found_in_any_order(read, tmp_path, monkeypatch):
    read()
    monkeypatch.setattr(workers, "decode", pytest.fail)
    order = [4, 1, 1, 3, 5]
    entries = find_images([tmp_path / "in" / f"{index}.bmp" for index in order], QUIET)
    images = reader.read_images(entries, Decoding(size=16), QUIET)
    assert np.array_equal(images.pixels, IMAGES[order])
