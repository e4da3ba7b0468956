import base64
import io
import json
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image
from samples import noise, stripes, write_classes

import fewlabel
from fewlabel.data.images import Entry
from fewlabel.report.thumbnails import render_thumbnails

SCRIPT = "<img src=x onerror=alert(1)>"


def test_the_report_of_fit_in_a_browser(run, page, tmp_path):
    train = write_classes(tmp_path / "train", each=12)
    (train / "down" / "12.png").rename(train / "across" / "wrong.png")
    shutil.copy(train / "across" / "0.png", train / "across" / "copy.png")
    (train / "across" / "cut.png").write_bytes(b"no image")
    (train / "plain").rename(train / SCRIPT)
    code, _, err = run("fit", train, "--out", tmp_path / "model", "--init", "none", "--steps", 30)
    assert code == 0

    page.goto((tmp_path / "model.report.html").as_uri())
    estimate = fewlabel.load(tmp_path / "model").estimate_
    assert page.inner_text("#score b") == f"{estimate.accuracy:.1%}"
    assert f"balanced accuracy {estimate.accuracy:.1%}" in err
    for words in (f"{estimate.accuracy:.1%}", "seed 0", fewlabel.__version__, "Xie et al."):
        assert words in page.inner_text("section:last-of-type#methods")
    assert SCRIPT in page.inner_text("#recall")
    assert page.get_attribute("#suspects figure", "title").endswith("wrong.png")
    assert "copy.png" in page.inner_text("#duplicates")
    assert "cut.png" in page.inner_text("#left-out")
    assert page.locator("#map circle").count() == 37
    assert page.locator("#curves polyline").count() == 4
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    rows = map(json.loads, (tmp_path / "model.metrics.jsonl").read_text().splitlines())
    assert sum({row["stage"]: row["step"] for row in rows}.values()) == 30


def test_the_report_of_evaluate_counts_a_new_class_as_wrong(run, page, model, tmp_path):
    test = write_classes(tmp_path / "test", each=5, seed=1)
    (test / "plain").rename(test / "new")
    assert run("evaluate", model, test, "--report", tmp_path / "test.html")[0] == 0
    page.goto((tmp_path / "test.html").as_uri())
    assert page.inner_text("#score b") == "66.7%"
    assert "new as plain: 5" in page.locator("#confusion title").all_text_contents()
    assert page.locator("#suspects figure").count() == 5


@pytest.mark.parametrize("name", ["model.report.html", "model.metrics.jsonl"])
def test_a_users_file_is_never_replaced_by_a_report(run, data, tmp_path, name):
    (tmp_path / name).write_text("my notes")
    fit = ["fit", data / "train", "--out", tmp_path / "model", "--steps", 1, "--init", "none"]
    assert "already exists" in run(*fit)[0]
    assert (tmp_path / name).read_text() == "my notes"
    assert run(*fit, "--overwrite")[0] == 0
    assert [file.read_text() for file in tmp_path.glob("*backup*")] == ["my notes"]


def test_a_hundred_classes_of_deep_images_stay_under_5_mb(tmp_path):
    images = noise(500, 16, 16, 5, dtype=np.uint16)
    model = fewlabel.Classifier(init="none", steps=4, verbose=False).fit(
        images, np.arange(500) % 100
    )
    model.report(tmp_path / "report.html")
    assert 50_000 < (tmp_path / "report.html").stat().st_size < 5e6


def test_neither_a_saved_nor_a_pickled_model_holds_a_path(classifier, data, model, tmp_path):
    assert str(data).encode() not in pickle.dumps(classifier)
    with pytest.raises(fewlabel.FewlabelError, match="none of its training images"):
        fewlabel.load(model).report(tmp_path / "report.html")


def test_too_few_labels_give_a_report_without_a_score(tmp_path):
    fewlabel.Classifier(init="none", steps=2, verbose=False).fit(*stripes(1)).report(
        tmp_path / "report.html"
    )
    assert "too few labels to tell" in (tmp_path / "report.html").read_text()
    assert "<figure title" not in (tmp_path / "report.html").read_text()


def test_deep_thumbnails_share_one_contrast_and_keep_their_shape():
    images = [np.full((40, 80, 6), level, np.uint16) for level in (100, 200, 300)]
    urls = render_thumbnails([Entry(image, "") for image in images], 20, None)
    shown = [Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))) for url in urls]
    assert [image.size for image in shown] == [(20, 10)] * 3
    assert [image.getpixel((0, 0))[0] for image in shown] == [0, 128, 255]


def test_every_mistake_is_listed_and_many_classes_get_their_commonest_confusions(page, tmp_path):
    labels = np.arange(180) % 30
    model = fewlabel.Classifier(init="none", steps=2, verbose=False)
    model.fit(noise(180, 8, 8, 3), labels)
    scores = model.evaluate(noise(180, 8, 8, 3, seed=1), labels, report=tmp_path / "test.html")
    mistakes = round(180 * (1 - scores.accuracy))
    page.goto((tmp_path / "test.html").as_uri())
    assert page.inner_text("#suspects h2") == f"Mistakes: {mistakes}"
    assert page.locator("#suspects figure, #suspects tr:has(td)").count() == mistakes > 75
    worst = (np.array(scores.confusion) * (1 - np.eye(30, dtype=int))).max()
    assert page.inner_text("#confusions tr >> nth=0").endswith(f"{worst} of 6")
    assert f"On 180 test images, its accuracy was {scores.accuracy:.1%}" in page.inner_text(
        "#methods"
    )
