import csv
import shutil
from copy import copy

import numpy as np
import pytest
import torch
from samples import CLASSES, stripes
from scipy.stats import chisquare

import fewlabel
from fewlabel.labeling import coverage
from fewlabel.models.neighbours import whiten

X, Y = stripes(10, seed=3)


def read_csv(path):
    return list(csv.reader(path.read_text().splitlines()))[1:]


def fill_in(table, label_of):
    rows = (f"{path},{label_of(path)}" for path, _ in read_csv(table))
    table.write_text("\n".join(["path,label", *rows]))


def test_the_choice_against_a_plain_greedy_search():
    rng = np.random.default_rng(0)
    features, known, weights = rng.normal(size=(40, 5)), rng.normal(size=(3, 5)), rng.random(40)
    points, covers = map(
        list, np.split(whiten(torch.tensor(np.r_[features, known]).float()).numpy(), [40])
    )
    for chosen in coverage.select_covering(np.array(points), weights, np.array(covers), 6):
        costs = [
            sum(
                w * min(np.sum((x - c) ** 2) for c in [*covers, new])
                for w, x in zip(weights, points, strict=True)
            )
            for new in points
        ]
        assert chosen == np.argmin(costs)
        covers.append(points[chosen])


def test_a_few_doubtful_images_among_many_are_found():
    rng = np.random.default_rng(0)
    features, doubts = rng.normal(size=(5000, 20)), np.arange(5000) < 5
    pool, weights = coverage.draw_candidates(doubts, 100, rng)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    chosen = coverage.select_covering(features[pool], weights, features[:0], 6)
    assert set(pool[chosen]) > {0, 1, 2, 3, 4}


@pytest.mark.parametrize("kind", ["folder", "zip", "npy"])
def test_two_rounds_from_no_labels(run, data, tmp_path, kind):
    np.save(tmp_path / "all.npy", stripes(8)[0])
    images = {
        "folder": data / "train",
        "zip": shutil.make_archive(tmp_path / "all", "zip", data / "train"),
        "npy": tmp_path / "all.npy",
    }[kind]

    def label_of(path):
        return CLASSES[int(path[8:-1]) // 8] if kind == "npy" else path.split("/")[-2]

    features, model, first, second = (tmp_path / x for x in ("f", "m", "1.csv", "2.csv"))
    assert run("pretrain", images, "--out", features, "--init", "none", "--steps", 10)[0] == 0
    suggest = ["suggest", features, images, "--count", 6, "--out", first]
    assert run(*suggest)[0] == 0
    assert [label for _, label in read_csv(first)] == [""] * 6
    assert "already exists" in run(*suggest)[0]
    assert run(*suggest, "--overwrite")[0] == 0
    fill_in(first, label_of)
    assert "holds labels" in run(*suggest, "--overwrite")[0]
    assert {label for _, label in read_csv(first)} == set(CLASSES)

    assert run("fit", first, "--init", features, "--out", model, "--steps", 5)[0] == 0
    assert run("suggest", model, images, "--count", 99, "--out", second, "--labeled", first)[0] == 0
    assert len({path for table in (first, second) for path, _ in read_csv(table)}) == 24
    fill_in(second, label_of)
    _, _, err = run("fit", first, second, "--init", features, "--out", tmp_path / "n", "--steps", 5)
    assert "across (8), down (8), plain (8)" in err


def test_neither_a_copy_nor_a_labeled_image_is_suggested(classifier, tmp_path):
    images = np.concatenate([stripes(8)[0], X[:3], X[:3], X[3:5]])
    np.savez(tmp_path / "a.npz", images=X[3:5], labels=["across", ""])
    chosen = classifier.suggest(images, 9, labeled=tmp_path / "a.npz")
    assert sorted(image.index for image in chosen) == [24, 25, 26, 31]
    with pytest.raises(fewlabel.FewlabelError, match="has a label already"):
        classifier.suggest(images[:24], 1)


def test_a_random_sample_is_uniform_and_has_no_image_that_was_learned(classifier):
    images = np.concatenate([stripes(8)[0], X])
    draws = [
        [
            each.index
            for each in copy(classifier).set_params(seed=seed).suggest(images, 10, random=True)
        ]
        for seed in range(60)
    ]
    counts = np.bincount(np.ravel(draws), minlength=54)
    assert counts[:24].sum() == 0
    assert chisquare(counts[24:]).pvalue > 0.01
    assert all(len(set(draw)) == 10 for draw in draws)
