import base64
import io

import numpy as np
from PIL import Image
from samples import stripes, write_image

from fewlabel.data.images import Entry
from fewlabel.data.tables import read_table
from fewlabel.report.thumbnails import render_thumbnails


def test_deep_thumbnails_share_one_contrast_and_keep_their_shape():
    images = [np.full((40, 80, 6), level, np.uint16) for level in (100, 200, 300)]
    urls = render_thumbnails([Entry(image, "") for image in images], 20, None)
    shown = [Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))) for url in urls]
    assert [image.size for image in shown] == [(20, 10)] * 3
    assert [image.getpixel((0, 0))[0] for image in shown] == [0, 128, 255]


def test_labelling_in_a_browser(classifier, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, image in enumerate(stripes(2, seed=4)[0]):
        write_image(tmp_path / "in" / "<" / f'script>é,"{index}.png', image)
    classifier.suggest("in", 5, out="round.csv")
    page.goto((tmp_path / "round.html").as_uri())
    page.keyboard.press("2")
    page.click("#classes >> text=plain")
    for typed in ('=1+1,"<b>', "Across"):
        page.fill("#name", typed)
        page.keyboard.press("Enter")
    page.reload()
    assert page.inner_text("#progress") == "4 of 5 labeled"
    assert page.evaluate("document.getElementById('large').naturalWidth") == 16
    page.click("nav button >> nth=0")
    for key in ("ArrowRight", "Delete"):
        page.keyboard.press(key)
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / "Downloads" / download.value.suggested_filename)
    saved, blank = (
        read_table(f / "round.csv", labeled=True) for f in (tmp_path / "Downloads", tmp_path)
    )
    assert [entry.label for entry in saved] == ["down", None, '=1+1,"<b>', "across", None]
    assert [entry.source for entry in saved] == [entry.source for entry in blank]
