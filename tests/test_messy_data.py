"""Untidy files give the result of clean ones, through every command and the API."""

import csv
import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import noise, stripes, write_image

import fewlabel

X, Y = stripes(8)


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    """The images of `data`/train, saved in many ways, among litter, a bad file and a test split."""
    root = tmp_path_factory.mktemp("messy") / "export"
    turned = Image.Exif()
    turned[0x0112] = 6
    for index, (image, label) in enumerate(zip(X, Y, strict=True)):
        path = root / "wrapper" / "train" / label / str(index)
        suffix, pixels, options = [
            (".JPG", image, {"format": "PNG"}),
            (".png", np.rot90(image).copy(), {"exif": turned}),
            (".png", np.dstack([image, np.full((16, 16), 255, np.uint8)]), {}),
            (".webp", image, {"lossless": True}),
            (".tif", image, {}),
        ][index % 5]
        write_image(path.with_suffix(suffix), pixels, **options)
    write_image(root / "wrapper" / "test" / "down" / "0.png", X[8])
    write_image(root / "wrapper" / "test" / "down" / "1.png", stripes(1, seed=5)[0][1])
    for name in ("down/._8.jpg", "down/Thumbs.db", "down/scan.dcm", "down/99.jpg", ".DS_Store"):
        (root / "wrapper" / "train" / name).write_text("not an image")
    return root


@pytest.mark.parametrize("packed", [False, True])
def test_fit_gives_the_clean_model_and_says_what_it_left_out(run, messy, model, tmp_path, packed):
    source = shutil.make_archive(tmp_path / "a", "zip", messy) if packed else messy
    code, _, err = run("fit", source, "--out", tmp_path / "m", "--init", "none", "--steps", 30)
    assert code == 0
    weights = [(folder / "weights.safetensors").read_bytes() for folder in (model, tmp_path / "m")]
    assert weights[0] == weights[1]
    before_training = err[: err.index("Training a network")]
    for fact in (
        "down (8)",
        "0 unlabeled",
        "Left out 2 images",
        "scan.dcm",
        "99.jpg: not an image",
    ):
        assert fact in before_training


def test_the_other_commands_and_the_api_read_it_alike(run, messy, model, classifier, tmp_path):
    train = messy / "wrapper" / "train"
    assert run("predict", model, train, "--out", tmp_path / "p.csv")[0] == 0
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert [row["label"] for row in rows] == [*Y[:16], "", *Y[16:]]
    assert [row.label for row in classifier.predict_rows(train)] == [*Y[:16], None, *Y[16:]]
    assert run("embed", model, train, "--out", tmp_path / "e.npz")[0] == 0
    assert np.array_equal(np.load(tmp_path / "e.npz")["embeddings"], classifier.transform(X))
    assert run("pretrain", messy, "--out", tmp_path / "m", "--init", "none", "--steps", 2)[0] == 0
    clean = fewlabel.Embedder(init="none", steps=2, verbose=False).fit(X)
    assert np.array_equal(fewlabel.load(tmp_path / "m").transform(X), clean.transform(X))


def test_evaluate_reports_the_images_that_were_trained_on(run, messy, model, tmp_path):
    _, out, err = run("evaluate", model, messy, "--json")
    scores = json.loads(out)
    assert [scores[key] for key in ("images", "overlap", "accuracy_without_overlap")] == [2, 1, 1]
    assert "0.png" in err
    assert "trained on 1 of them" in run("evaluate", model, messy)[1]

    fewlabel.Embedder(init="none", steps=1, verbose=False).fit(X).save(tmp_path)
    second = fewlabel.Classifier(steps=1, init=tmp_path, verbose=False).fit(X[::4], Y[::4])
    scores = second.evaluate(X, Y)
    assert (scores.overlap, scores.unlabeled_overlap) == (6, 18)


def test_deep_stacks_of_many_bands_in_a_table_with_its_own_headers(run, tmp_path):
    stacks, lines = noise(16, 3, 5, 16, 16, dtype=np.uint16, high=200), ["Scan;Type;Mouse"]
    stacks[1::2, 1, 4] += 400
    for index, stack in enumerate(stacks):
        tifffile.imwrite(tmp_path / f"{index}.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
        lines.append(f"{index}.tif;{['=1+1', '<b>'][index % 2]};{index // 4}")
    table, model = tmp_path / "t.csv", tmp_path / "m"
    table.write_text("\n".join(lines))
    columns = ["--path-column", "Scan", "--label-column", "Type"]
    fit = ["fit", table, "--out", model, "--init", "none", "--steps", 20]
    assert "--label-column" in run(*fit)[0]
    assert "3 along depth (Z); project it with --stack max" in run(*fit, *columns)[0]
    code, _, err = run(*fit, *columns, "--stack", "max", "--group-column", "Mouse")
    assert code == 0
    assert "16-bit with 5 bands" in err
    assert "4 groups" in err

    def accuracy(*flags):
        return json.loads(run("evaluate", model, table, "--json", *columns, *flags)[1])["accuracy"]

    assert (accuracy(), accuracy("--stack", 0)) == (1, 0.5)
    assert fewlabel.load(model).predict(stacks.max(axis=1)).tolist() == ["=1+1", "<b>"] * 8
    assert run("predict", model, table, "--out", tmp_path / "p.csv", *columns[:2])[0] == 0
    assert "0.tif,'=1+1," in (tmp_path / "p.csv").read_text()
    assert fewlabel.load(model).score(tmp_path / "p.csv") == 1
    assert run("preview", tmp_path, "--out", tmp_path / "p.png", "--stack", "mean")[0] == 0
