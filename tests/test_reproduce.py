import json
from typing import get_args

import numpy as np
import official_files
import pytest
from PIL import Image
from samples import noise, stripes, write_classes

from fewlabel import FewlabelError
from fewlabel.config import Experiment
from fewlabel.papers import datasets as benchmarks
from fewlabel.papers import reproduce
from fewlabel.papers.exemplar import protocols
from fewlabel.progress import QUIET

SHAPES = {
    "mnist": (28, 1),
    "cifar10": (32, 3),
    "cifar100": (32, 3),
    "stl10": (96, 3),
    "svhn": (32, 3),
}
TINY = {"network": "C4(S4P0)@6-MP2(S2)-FC8-D0.5", "steps": 2, "verbose": False}
SURROGATE = TINY | {"classes": 50}
PAPER = TINY | {"settings": "paper", "classes": 50}


@pytest.fixture(autouse=True)
def _small_protocols(monkeypatch):
    monkeypatch.setattr("fewlabel.papers.official_files._SVHN_VALIDATION", {"train": 2, "extra": 1})
    monkeypatch.setattr(protocols, "_REPEATS", 2)


def data_set(folder, name, each=4):
    size, bands = SHAPES[name]
    images, labels = stripes(each, size=size)[0][..., :bands], np.arange(3).repeat(each)
    (folder / name).mkdir()
    getattr(official_files, f"write_{name}")(folder / name, images, labels)
    return folder / name, images, labels


@pytest.mark.parametrize("name", SHAPES)
def test_official_files_are_read_as_written(tmp_path, name):
    _, images, labels = data_set(tmp_path, name)
    data = benchmarks.read_benchmark(tmp_path, None, QUIET)
    assert np.array_equal(data.test.pixels, images)
    assert np.array_equal(data.test.labels, labels)
    if name == "svhn":
        assert np.bincount(data.papers_validation.labels).tolist() == [3, 3, 3]
        assert np.bincount(data.train.labels).tolist() == [5, 5, 5]
    else:
        assert np.array_equal(data.train.pixels, images)


@pytest.mark.parametrize("name", SHAPES)
def test_validation_needs_no_test_file_and_holds_its_images_out(tmp_path, name):
    folder, images, _ = data_set(tmp_path, name, each=10)
    for path in [*folder.glob("test*"), *folder.glob("t10k*")]:
        path.unlink()
    data = benchmarks.read_benchmark(folder, None, QUIET, validating=True)
    train, held_out = ({x.tobytes() for x in split.pixels} for split in (data.train, data.test))
    assert train | held_out <= {image.tobytes() for image in images}
    assert set(data.test.labels) == {0, 1, 2}
    if name != "svhn":  # whose extra file repeats the training images here
        assert (len(train), len(held_out), len(train | held_out)) == (18, 12, 30)


def test_validation_gives_the_same_result_whatever_the_test_folder_holds(tmp_path):
    write_classes(tmp_path / "data" / "train", each=5)
    results = []
    for each in (0, 3):
        if each:
            write_classes(tmp_path / "data" / "test", each=each)
        out = tmp_path / f"out{each}"
        result = reproduce("exemplar-stl10", tmp_path / "data", out, validation=True, **TINY)
        results.append((result.rows, [w.read_bytes() for w in out.glob("model/*.safetensors")]))
    assert results[0] == results[1]
    assert result.summary["scored_on"] == "validation images"
    assert "paper" not in result.rows[0]
    assert "9 training images" in result.method
    assert "stand in for the official folds" in result.method


def test_caltechs_validation_images_are_never_tested_on(tmp_path):
    folder = write_classes(tmp_path / "data", each=36)

    def list_drawn(validating, parts):
        data = benchmarks.read_benchmark(folder, 16, QUIET, validating=validating, reserve=True)
        draws = [protocols.CALTECH101.draws(data, np.random.default_rng(s)) for s in range(20)]
        rows = np.concatenate([draw[part] for each in draws for draw in each for part in parts])
        return {image.tobytes() for image in data.train.pixels[rows]}

    tuned_on, tested_on = list_drawn(True, [0, 1]), list_drawn(False, [1])
    assert (len(tuned_on), len(tested_on), len(tuned_on | tested_on)) == (45, 63, 108)
    min(folder.glob("*/*")).unlink()
    assert len(list_drawn(True, [0, 1]) - tuned_on) <= 1


def test_a_cut_off_file_is_named(tmp_path):
    folder, *_ = data_set(tmp_path, "stl10")
    (folder / "test_X.bin").write_bytes(noise(3, 96, 96).tobytes())
    with pytest.raises(FewlabelError, match="incomplete or damaged"):
        benchmarks.read_benchmark(folder, None, QUIET)


EXPERIMENTS = {
    "exemplar-stl10": ("stl10", TINY, 1),
    "exemplar-cifar10": ("cifar10", PAPER, 2),
    "exemplar-classes": ("stl10", TINY | {"classes": 250}, 3),
    "exemplar-samples": ("stl10", SURROGATE | {"samples": 2}, 3),
    "exemplar-merging": ("stl10", SURROGATE, 2),
    "disturb-mnist": ("mnist", {"steps": 1, "verbose": False}, 8),
    "disturb-svhn": ("svhn", {"steps": 1, "verbose": False}, 8),
    "disturb-cifar10": ("cifar10", TINY | {"plain": True}, 4),
    "disturb-cifar100": ("cifar100", TINY, 10),
    "disturb-imagenet": ("cifar10", TINY, 2),
    "disturb-alpha": ("mnist", TINY, 10),
    "disturb-curves": ("mnist", TINY | {"steps": 4}, 12),
    "disturb-soft-labels": ("mnist", TINY, 3),
    "disturb-ensemble": ("mnist", TINY, 7),
    "disturb-little-data": ("mnist", TINY | {"seeds": 2}, 6),
    "disturb-projection": ("mnist", TINY, 16),
}


@pytest.mark.parametrize("experiment", sorted(set(get_args(Experiment)) - {"exemplar-caltech101"}))
def test_each_experiment_writes_its_table_and_figure(tmp_path, experiment):
    name, options, rows = EXPERIMENTS[experiment]
    out = tmp_path / "out"
    reproduce(experiment, data_set(tmp_path, name)[0], out, **options)
    results = json.loads((out / "results.json").read_text(), parse_constant=pytest.fail)
    assert len(results["rows"]) == rows
    assert (out / "results.md").read_text().count("|\n") == rows + 2
    assert Image.open(out / "figure.png").format == "PNG"
    assert {path.name for path in out.iterdir()} <= {
        "results.json",
        "results.md",
        "figure.png",
        "model",
    }
    if experiment in ("exemplar-stl10", "exemplar-cifar10"):
        assert 0.8 < results["accuracy"] <= 1
        assert "stand in" not in results["method"]
    if experiment == "disturb-mnist":
        assert [row["alpha"] for row in results["rows"][:4]] == [0, 0, 0.2, 0.1]
    if experiment == "disturb-projection":
        gains = [row["true_share_after"] - row["true_share_before"] for row in results["rows"]]
        assert np.mean(gains) > 0.1


def test_each_point_of_a_sweep_merges_its_own_classes(tmp_path):
    data, options = data_set(tmp_path, "stl10")[0], TINY | {"merge": True, "samples": 100}
    sweep = reproduce("exemplar-classes", data, tmp_path / "sweep", classes=100, **options)
    alone = reproduce("exemplar-stl10", data, tmp_path / "alone", classes=100, **options)
    assert sweep.rows[1]["trained_classes"] == alone.summary["trained_classes"]


def test_a_sweep_with_no_point_is_refused(tmp_path):
    data = data_set(tmp_path, "stl10")[0]
    with pytest.raises(FewlabelError, match="starts at 50 classes"):
        reproduce("exemplar-classes", data, tmp_path / "out", classes=49, **TINY)


def test_caltech_takes_features_from_other_images(tmp_path, model):
    data = write_classes(tmp_path / "data", each=33)
    with pytest.raises(FewlabelError, match="none may be trained on"):
        reproduce("exemplar-caltech101", data, tmp_path / "refused", **TINY)
    result = reproduce("exemplar-caltech101", data, tmp_path / "out", init=model, verbose=False)
    assert [(row["accuracy"], row["paper"]) for row in result.rows] == [(1, 0.766), (1, 0.741)]
    assert "15 of a class's 30 training images are the same" in result.method


def test_caltechs_protocol_takes_30_and_at_most_50_others():
    labels = np.repeat([0, 1], [35, 100])
    data = benchmarks.Benchmark(
        train=benchmarks.Split(labels, labels), test=None, preprocessing=None
    )
    for train, test in protocols.CALTECH101.draws(data, np.random.default_rng(0)):
        assert np.bincount(labels[train]).tolist() == [30, 30]
        assert np.bincount(labels[test]).tolist() == [5, 50]
        assert not set(train) & set(test)


@pytest.mark.parametrize(
    ("experiment", "name", "options"),
    [
        ("exemplar-stl10", "stl10", TINY | {"network": "C4(S4P0)@6-BN-FC8", "steps": 6}),
        ("exemplar-stl10", "stl10", PAPER | {"classes": 150, "merge": True, "steps": 6}),
        ("exemplar-stl10", "stl10", TINY | {"classes": 300, "merge": True, "steps": 6}),
        ("disturb-curves", "mnist", TINY | {"steps": 3}),
    ],
)
def test_a_stopped_run_resumes_to_the_same_result(
    tmp_path, interrupt_at, experiment, name, options
):
    data = data_set(tmp_path, name)[0]
    whole = reproduce(experiment, data, tmp_path / "whole", **options)

    steps = interrupt_at(5)
    out = tmp_path / "stopped"
    with pytest.raises(KeyboardInterrupt):
        reproduce(experiment, data, out, **options)
    with pytest.raises(FewlabelError, match="An unfinished run"):
        reproduce(experiment, data, out, **options)
    with pytest.raises(FewlabelError, match="other seed"):
        reproduce(experiment, data, out, resume=True, seed=1, **options)
    assert reproduce(experiment, data, out, resume=True, **options).rows == whole.rows
    assert len(steps) == 1 + options["steps"] * (4 if name == "mnist" else 1)
    for weights in (tmp_path / "whole").glob("model/*.safetensors"):
        assert weights.read_bytes() == (out / "model" / weights.name).read_bytes()


def test_the_commands(run, tmp_path, data):
    code, out, _ = run(
        "reproduce",
        "disturb-soft-labels",
        data,
        "--out",
        tmp_path / "r",
        "--steps",
        1,
        "--seeds",
        1,
    )
    assert (code, out) == (0, (tmp_path / "r" / "results.md").read_text() + "\n")
    assert "--overwrite" in run("reproduce", "disturb-alpha", data, "--out", tmp_path / "r")[0]
    assert "no use for merge" in run("reproduce", "disturb-alpha", data, "--out", "x", "--merge")[0]
    assert run("preview", data, "--out", tmp_path / "p.png")[0] == 0
    assert np.asarray(Image.open(tmp_path / "p.png")).std() > 30
