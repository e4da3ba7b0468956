"""`count`, and the estimates of shares behind it."""

import csv
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import CLASSES, stripes, write_image
from scipy.optimize import minimize_scalar
from scipy.stats import binomtest

import fewlabel
from fewlabel import FewlabelError
from fewlabel.inference import prevalence


def simulate(rng, count, share, separation):
    """A binary classifier's calibrated probabilities, and the true classes."""
    truth = (rng.random(count) < share).astype(int)
    odds = np.exp(separation * rng.normal(separation * (truth - 0.5)))
    return np.c_[np.ones(count), odds] / (1 + odds[:, None]), truth


def test_the_shares_are_those_of_greatest_likelihood():
    probabilities, _ = simulate(np.random.default_rng(0), 3000, 0.1, 2)
    best = minimize_scalar(lambda s: -np.log(probabilities @ [1 - s, s]).sum(), bounds=(0, 1))
    assert prevalence.estimate_shares(probabilities)[1] == pytest.approx(best.x, abs=1e-3)


def test_a_rare_class_is_not_counted_by_its_false_alarms():
    rng, covered = np.random.default_rng(0), []
    for _ in range(40):
        held_out, labels = simulate(rng, 50, 0.5, 2.3)
        confusion = np.histogram2d(labels, held_out.argmax(axis=1), [[0, 1, 2]] * 2)[0]
        probabilities, _ = simulate(rng, 2000, 0.03, 2.3)
        found = prevalence.correct_for_errors(probabilities, confusion, rng)
        assert abs(found.share[1] - 0.03) < (probabilities.argmax(axis=1).mean() - 0.03) / 3
        covered.append(found.low[1] <= 0.03 <= found.high[1])
    assert np.mean(covered) >= 0.9


def test_a_class_that_is_never_called_still_has_room_above():
    confusion = np.array([[7, 3], [0, 10]])
    probabilities = np.tile([0.99, 0.01], (150, 1))
    found = prevalence.correct_for_errors(probabilities, confusion, np.random.default_rng(0))
    assert found.low[1] == 0
    assert 0.005 < found.high[1] < 0.05


@pytest.mark.parametrize("share", [0.03, 0.3])
@pytest.mark.parametrize("model", ["good", "useless", "backwards"])
def test_checked_intervals_cover_however_bad_the_model_is(model, share, monkeypatch):
    monkeypatch.setattr(prevalence, "_DRAWS", 400)
    monkeypatch.setattr(prevalence, "_EM_ROUNDS", 10)
    rng, covered, widths = np.random.default_rng(0), [], []
    for _ in range(200):
        probabilities, truth = simulate(rng, 2000, share, 5)
        spoiled = {"useless": rng.permutation(probabilities), "backwards": 1 - probabilities}
        probabilities = spoiled.get(model, probabilities)
        found = prevalence.combine_with_checked(
            probabilities[200:], probabilities[:200], truth[:200], rng
        )
        alone = binomtest(int(truth[:200].sum()), 200).proportion_ci(method="wilson")
        covered.append(found.low[1] <= share <= found.high[1])
        widths.append((found.high[1] - found.low[1]) / (alone.high - alone.low))
    assert np.mean(covered) >= 0.91
    assert np.mean(widths) < (0.7 if model == "good" else 1.1)


@pytest.fixture
def wells(tmp_path):
    """A table of images in two wells: one with 30 `across` and 10 `down`, one with 20 `plain`."""
    images, labels = stripes(30, seed=7)
    rows = [["path", "well", "truth"]]
    for index in [*range(40), *range(60, 80)]:
        well = "=$a$" if index < 40 else "b"
        write_image(tmp_path / "in" / well / f"{index}.png", images[index])
        rows.append([f"in/{well}/{index}.png", well, labels[index]])
    with (tmp_path / "wells.csv").open("w") as file:
        csv.writer(file).writerows(rows)
    return tmp_path / "wells.csv"


def read_rows(table):
    return [*csv.DictReader(table.read_text().splitlines())]


@pytest.mark.parametrize("by", ["well", "folder"])
def test_the_command_counts_each_group(run, model, classifier, wells, tmp_path, by):
    assert run("count", model, wells, "--by", by, "--out", tmp_path / "n.csv")[0] == 0
    rows = read_rows(tmp_path / "n.csv")
    assert [*rows[0]] == ["group", "label", "images", "share", "low", "high"]
    assert [(r["group"], r["label"]) for r in rows] == [
        (g, c) for g in ("'=$a$", "b") for c in CLASSES
    ]
    assert [int(row["images"]) for row in rows] == [30, 10, 0, 0, 0, 20]
    assert all(float(r["low"]) <= float(r["share"]) <= float(r["high"]) for r in rows)
    shares = [count.share for count in classifier.count(wells, by=by)]
    assert shares == pytest.approx([float(row["share"]) for row in rows], abs=1e-5)
    assert Image.open(tmp_path / "n.png").width > 500


def test_a_checked_sample_overrules_a_model_that_is_wrong(run, model, wells, tmp_path):
    sample = tmp_path / "sample.csv"
    assert run("suggest", model, wells, "--random", "--count", 45, "--out", sample)[0] == 0
    sample.write_text("path,label\n" + "".join(f"{r['path']},down\n" for r in read_rows(sample)))
    count = ["count", model, wells, "--by", "well", "--checked", sample]
    assert run(*count, "--out", tmp_path / "n.csv")[0] == 0
    rows = [row for row in read_rows(tmp_path / "n.csv") if row["label"] == "down"]
    assert [float(row["share"]) for row in rows] == [1, 1]
    assert all(0.7 < float(row["low"]) < 0.95 for row in rows)


def test_checked_images_that_were_trained_on_do_not_count(classifier, capsys):
    (old, old_labels), (new, labels) = stripes(8), stripes(10, seed=7)
    alone = classifier.count(new, checked=(new[::2], labels[::2]))
    mixed = np.r_[old, new[::2]], np.r_[old_labels, labels[::2]]
    lows = [count.low for count in classifier.count(new, checked=mixed)]
    assert lows == pytest.approx([count.low for count in alone], abs=1e-4)
    assert "Left out 24 checked images" in capsys.readouterr().err
    with pytest.raises(FewlabelError, match="trained on all the checked"):
        classifier.count(new, checked=(old, old_labels))
    assert [c.images for c in classifier.count(np.r_[old, new], checked=mixed)] == [18] * 3


def test_a_group_with_few_checked_images_is_named(classifier, capsys):
    images, labels = stripes(10, seed=7)
    counts = classifier.count(images, by=[0, 0, 0, 0, 1] * 6, checked=(images, labels))
    assert "Under 10 images are checked in '1'" in capsys.readouterr().err
    assert [count.images for count in counts] == [8] * 3 + [2] * 3


def test_bad_input_gets_its_cause(run, model, classifier, wells, data, tmp_path):
    def complain(*arguments):
        return run("count", *arguments, "--out", tmp_path / "n.csv")[0]

    assert "no column 'plate'. The table has well, truth" in complain(model, wells, "--by", "plate")
    (tmp_path / "checked.csv").write_text("path,label\nin/b/60.png,dotted\n")
    assert "model lacks: dotted" in complain(model, wells, "--checked", tmp_path / "checked.csv")
    wells.write_text(wells.read_text().replace("60.png,b", "60.png,"))
    assert "group is empty for 1 image" in complain(model, wells, "--by", "well")
    fewlabel.Embedder(init="none", steps=1, verbose=False).fit(data).save(tmp_path / "features")
    assert "no classes" in complain(tmp_path / "features", wells)
    assert not (tmp_path / "n.csv").exists()
    images, labels = stripes(60, seed=7)
    with pytest.raises(FewlabelError, match="no random sample"):
        classifier.count(images, checked=(images[:40], labels[:40]))


def test_a_group_of_unreadable_images_keeps_its_rows(classifier, wells, tmp_path, capsys):
    (tmp_path / "in" / "c").mkdir()
    (tmp_path / "in" / "c" / "1.png").write_bytes(b"cut")
    counts = classifier.count(tmp_path / "in", by="folder", out=tmp_path / "n.csv")
    assert [(c.group, c.images, c.share) for c in counts[-3:]] == [("c", 0, None)] * 3
    assert "'c' has no usable image" in capsys.readouterr().err


def test_an_older_model_needs_a_checked_sample_for_intervals(capsys):
    older, (images, labels) = (
        fewlabel.load(Path(__file__).with_name("format-1")),
        stripes(5, seed=1),
    )
    assert {(count.low, count.high) for count in older.count(images)} == {(None, None)}
    assert "no intervals" in capsys.readouterr().err
    assert all(c.low < 1 / 3 < c.high for c in older.count(images, checked=(images, labels)))


def test_the_shares_of_the_pool_do_not_enter_the_counts(classifier):
    skewed, images = copy(classifier), stripes(5, seed=7)[0]
    skewed.model_ = replace(classifier.model_, shares=np.array([0.98, 0.01, 0.01]))
    assert skewed.count(images) == classifier.count(images)


def test_a_second_sample_is_new_and_a_repeated_row_counts_once(classifier, wells, tmp_path):
    first = classifier.suggest(wells, 20, random=True, out=tmp_path / "first.csv")
    second = classifier.suggest(wells, 20, random=True, labeled=tmp_path / "first.csv")
    assert not set(first) & set(second)
    paths = [each.path for each in first]
    labels = classifier.predict(paths).tolist()
    once = classifier.count(wells, checked=(paths, labels))
    assert classifier.count(wells, checked=(2 * paths, 2 * labels)) == once
