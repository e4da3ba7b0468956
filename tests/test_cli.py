import csv
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from samples import write_image
from sklearn import metrics

import fewlabel


def read_csv(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_pretrain_fit_and_evaluate(run, data, tmp_path):
    pretrained, model = tmp_path / "pretrained", tmp_path / "new" / "model"
    assert run("pretrain", data, "--out", pretrained, "--init", "none", "--steps", 10)[0] == 0
    assert "pretrained only" in run("evaluate", pretrained, data)[0]
    code, out, err = run("fit", data, "--init", pretrained, "--out", model, "--steps", 5)
    assert (code, out) == (0, "")
    assert "24 labeled images in 3 classes: across (8), down (8), plain (8)" in err
    assert run("evaluate", model, data)[1].startswith("Accuracy 100.0% on 15 images")


def test_the_command_trains_the_model_that_the_api_does(run, data, tmp_path):
    flags = [
        "--init",
        "none",
        "--steps",
        4,
        "--seed",
        3,
        "--flips",
        "none",
        "--no-turns",
        "--alpha",
        0.3,
        "--quiet",
    ]
    unlabeled = ["--unlabeled", data / "test"]
    assert run("fit", data / "train", *unlabeled, "--out", tmp_path, *flags) == (0, "", "")
    model = fewlabel.Classifier(init="none", steps=4, seed=3, flips="none", turns=False, alpha=0.3)
    model.fit(data / "train", unlabeled=data / "test")
    assert np.array_equal(fewlabel.load(tmp_path).predict_proba(data), model.predict_proba(data))


def test_predict_keeps_a_row_for_a_bad_file_and_fit_reads_its_table(run, model, data, tmp_path):
    shutil.copytree(data / "test", tmp_path / "=images")
    (tmp_path / "=images" / "bad.jpg").write_text("x")
    table = tmp_path / "out.csv"
    code, _, err = run("predict", model, tmp_path / "=images", "--out", table)
    assert code == 0
    assert "1 image could not be used" in err
    rows = read_csv(table)
    error = "not an image of a known format"
    assert rows.pop(5) == {
        "path": "'=images/bad.jpg",
        "label": "",
        "confidence": "",
        "error": error,
        "unfamiliar": "",
    }
    assert [row["label"] for row in rows] == [row["path"].split("/")[1] for row in rows]
    assert all(1 / 3 < float(row["confidence"]) <= 1 for row in rows)

    code, _, err = run("fit", table, "--out", tmp_path / "again", "--init", "none", "--steps", 1)
    assert code == 0
    assert f"bad.jpg: {error}" in err


def test_evaluate_matches_classes_by_name(run, model, classifier, data, tmp_path):
    shutil.copytree(data / "test" / "plain", tmp_path / "plain")
    shutil.copytree(data / "test" / "down", tmp_path / "new")
    shutil.copy(next((data / "test" / "across").iterdir()), tmp_path / "plain" / "wrong.png")
    truth, predicted = ["new"] * 5 + ["plain"] * 6, classifier.predict(tmp_path)
    _, out, err = run("evaluate", model, tmp_path, "--json")
    scores = json.loads(out)
    assert (scores["images"], scores["new_classes"]) == (11, ["new"])
    assert scores["accuracy"] == metrics.accuracy_score(truth, predicted)
    assert scores["balanced_accuracy"] == pytest.approx(5 / 6 / 2)
    plain = scores["per_class"]["plain"]
    assert (plain["images"], plain["recall"], plain["precision"]) == (6, 5 / 6, 1)
    expected = metrics.confusion_matrix(truth, predicted, labels=scores["classes"])
    assert scores["confusion"] == expected.tolist()
    assert "lacks the classes new" in err


def test_embed(run, model, classifier, data, tmp_path):
    assert run("embed", model, data / "test", "--out", tmp_path / "e.npz")[0] == 0
    arrays = np.load(tmp_path / "e.npz")
    assert len(arrays["paths"]) == 15
    assert np.array_equal(arrays["embeddings"], classifier.transform(arrays["paths"]))


def test_nothing_is_overwritten_unasked(run, model, data, tmp_path):
    table = tmp_path / "mine.csv"
    table.write_text("mine")
    assert "--overwrite" in run("predict", model, data, "--out", table)[0]
    assert "also the input" in run("predict", model, table, "--out", table, "--overwrite")[0]
    assert "not a folder" in run("fit", data, "--out", table, "--overwrite")[0]
    assert "not fewlabel's to replace" in run("fit", data, "--out", tmp_path, "--overwrite")[0]
    assert "--overwrite" in run("fit", data, "--out", model)[0]
    assert table.read_text() == "mine"
    assert run("predict", model, data, "--out", table, "--overwrite")[0] == 0
    assert len(read_csv(table)) == 39
    assert run("predict", model, data, "--out", table, "--overwrite")[0] == 0
    assert [file.read_text() for file in tmp_path.glob("mine.*.csv")] == ["mine"]


def test_mistakes_get_a_message_and_write_nothing(run, model, data, tmp_path):
    (tmp_path / "empty").mkdir()
    image = write_image(tmp_path / "one" / "cats" / "a.png")
    (tmp_path / "bad.png").touch()
    out, table = ["--init", "none", "--out", tmp_path / "m"], ["--out", tmp_path / "m.csv"]
    for message, arguments in {
        "No such file or folder": ["fit", tmp_path / "gone", *out],
        "No images in": ["fit", tmp_path / "empty", *out],
        "only one class, 'cats'": ["fit", tmp_path / "one", *out],
        "but no labels": ["fit", image.parent, *out],
        "only one image": ["pretrain", image, *out],
        "Cannot write in": ["fit", data, "--out", image / "m"],
        "minutes is -1": ["fit", data, *out, "--minutes", -1],
        "no device 'tpu'": ["fit", data, *out, "--device", "tpu"],
        "is not a model": ["predict", data, data, *table],
        "must end in .csv": ["predict", model, data, "--out", tmp_path / "m"],
        "bad.png: the file is empty": ["predict", model, tmp_path / "bad.png", *table],
    }.items():
        assert message in run(*arguments)[0]
    assert not list(tmp_path.glob("m*"))


def test_demo(run, monkeypatch):
    for name in ("hf_hub_download", "try_to_load_from_cache"):
        monkeypatch.setattr(f"huggingface_hub.{name}", lambda *_, **__: pytest.fail("It asked."))
    code, out, _ = run("demo", "--steps", 30)
    assert code == 0
    assert float(re.fullmatch(r"Test accuracy: (.*)% on 1,000 images\n", out)[1]) > 40


def test_as_a_process_a_mistake_is_one_line_and_help_needs_no_heavy_import(tmp_path):
    def process(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)

    mistake = process("-m", "fewlabel", "fit", "gone", "--out", str(tmp_path))
    assert (mistake.returncode, mistake.stdout) == (1, "")
    assert mistake.stderr == "Error: No such file or folder: gone. Check the path.\n"
    helped = process("-X", "importtime", "-m", "fewlabel", "--help")
    assert "predict" in helped.stdout
    assert not re.search(r"\| +(torch|numpy|sklearn|PIL)$", helped.stderr, re.MULTILINE)
