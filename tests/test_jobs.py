"""`predict` and `embed` go on with --resume."""

import numpy as np
import pytest
from samples import stripes, write_image

from fewlabel.inference import model as models
from fewlabel.inference import parts

IMAGES = stripes(4, seed=3)[0]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Twelve files in three parts. One is empty."""
    monkeypatch.setattr(parts, "_MOST_IMAGES_A_PART", 4)
    for index, image in enumerate(IMAGES):
        write_image(tmp_path / "in" / f"{index}.png", image)
    (tmp_path / "in" / "2.png").write_bytes(b"")
    return tmp_path / "in"


@pytest.fixture
def computed(monkeypatch):
    """The number of images in each part that is computed. Ctrl-C stops the third."""
    compute, counts = models.compute_features, []

    def count(branch, pixels, *others):
        counts.append(len(pixels))
        if len(counts) == 3:
            raise KeyboardInterrupt
        return compute(branch, pixels, *others)

    monkeypatch.setattr(models, "compute_features", count)
    return counts


def read(file):
    if file.suffix == ".csv":
        return file.read_text()
    return {name: array.tolist() for name, array in np.load(file).items()}


@pytest.mark.parametrize(("command", "suffix"), [("predict", ".csv"), ("embed", ".npz")])
@pytest.mark.parametrize("changed", [False, True])
def test_only_unfinished_or_changed_parts_are_computed(
    run, model, folder, computed, command, suffix, changed
):
    out, whole = (folder.with_name(name + suffix) for name in ("out", "whole"))
    code, _, told = run(command, model, folder, "--out", out)
    assert code
    assert "--resume" in told
    assert not out.exists()
    if changed:
        write_image(folder / "0.png", IMAGES[-1][:12])
    assert run(command, model, folder, "--out", out, "--resume")[0] == 0
    assert computed[3:] == ([3, 4] if changed else [4])
    assert run(command, model, folder, "--out", whole)[0] == 0
    assert read(out) == read(whole)
    assert not [*folder.parent.glob("*unfinished")]


def test_other_images_cannot_be_resumed_and_start_again_without_the_option(
    run, model, folder, computed
):
    command = ["predict", model, folder, "--out", folder.with_name("out.csv")]
    assert run(*command)[0]
    (folder / "2.png").unlink()
    assert "began with other images" in run(*command, "--resume")[0]
    assert run(*command)[0] == 0
    assert computed[3:] == [4, 4, 3]


def test_a_changed_second_channel_is_computed_again(run, model, folder, computed):
    channels = folder.with_name("channels")
    for index, image in enumerate(IMAGES):
        for band in range(3):
            write_image(channels / f"{index}_w{band}.png", image[..., band])
    out = folder.with_name("out.csv")
    command = ["predict", model, channels, "--channel-pattern", "_w(.)", "--out", out]
    assert run(*command)[0]
    (channels / "0_w1.png").write_bytes(b"")
    assert run(*command, "--resume")[0] == 0
    assert computed[3:] == [3, 4]
