"""The labelling app in a real browser."""

import re
from functools import partial

import numpy as np
import pytest
import tifffile
from label_app import read_labels, start_app
from samples import CLASSES, noise, write_classes

import fewlabel
from fewlabel.config import Options

expect = pytest.importorskip("playwright.sync_api").expect
SCRIPT = '=1+1,"<img src=x onerror=alert(1)>'


@pytest.fixture
def table(tmp_path):
    write_classes(tmp_path / "all", each=40, seed=5)
    return tmp_path / "labels.csv"


@pytest.fixture
def app(page, table, model):
    """The page, on 120 images and a small laptop's screen, with a model that has their classes."""
    with start_app(table.with_name("all"), table, model=model) as client:
        page.set_viewport_size({"width": 1024, "height": 600})
        page.goto(client.address)
        expect(page.locator("figure")).to_have_count(24)
        settle(page)
        yield page


def settle(page):
    page.wait_for_selector("body[aria-busy=false]")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settle(page)


def click(page, selector):
    page.click(selector)
    settle(page)


def type_class(page, name, *keys):
    page.keyboard.press("/")
    page.keyboard.type(name)
    press(page, *keys or ["Enter"])


def get_current(page):
    return page.get_attribute("figure.current", "title").split("/all/")[1]


def label_truly(page, count):
    for _ in range(count):
        press(page, get_current(page)[0])  # across, down and plain have their first letters


def test_from_no_labels_to_a_model_by_keyboard_alone(app, table, monkeypatch):
    monkeypatch.setattr("fewlabel.labeling.app.Options", partial(Options, steps=8))
    assert app.evaluate("document.documentElement.scrollHeight <= innerHeight")
    label_truly(app, 24)
    assert {how for _, how in read_labels(table).values()} == {"one by one"}

    expect(app.locator("#confirm")).to_contain_text("Confirm 2")  # it has gone on to a class
    crossed, shown = get_current(app), app.locator("figure").count()
    press(app, " ", "Enter")
    labels = read_labels(table)
    assert crossed not in labels
    assert [how for _, how in labels.values()].count("in bulk") == shown - 1
    press(app, "Enter")
    assert all(path.startswith(label) for path, (label, _) in read_labels(table).items())
    expect(app.locator("#accuracy")).to_contain_text("label 10 more")

    press(app, "]", "]", "]")
    label_truly(app, 10)
    expect(app.locator("#accuracy")).to_contain_text("Accuracy 100% (72% to 100%), on 10 random")

    app.focus("#fit")
    with app.expect_popup(timeout=120_000) as opened:
        press(app, "Enter")
    expect(opened.value.locator("h1")).to_have_text("Training report")
    assert fewlabel.load(table.with_name("labels-model")).classes_.tolist() == [*CLASSES]


def test_classes_are_respelled_renamed_merged_and_deleted_and_all_is_undone(app, table):
    def list_labels():
        return [label for label, _ in read_labels(table).values()]

    def edit(name, button, new=None):
        type_class(app, name, "Shift+Enter")
        if new:
            app.fill("#name", new)
        with app.expect_response("**/screen"):
            app.click(f"#editor [value={button}]")
        settle(app)

    type_class(app, "fOREST")
    type_class(app, "Forest")
    expect(app.locator("#progress")).to_contain_text("2 labeled")
    press(app, "a")
    stages = [list_labels()]
    edit("forest", "rename", SCRIPT)
    expect(app.locator("#classes")).to_contain_text(SCRIPT)
    press(app, "f")  # a class keeps its key
    stages.append(list_labels())
    edit("across", "rename", SCRIPT)
    stages.append(list_labels())
    edit(SCRIPT, "delete")
    assert stages == [
        ["Forest", "Forest", "across"],
        [SCRIPT, SCRIPT, "across", SCRIPT],
        [SCRIPT] * 4,
    ]
    assert not any(list_labels())
    press(app, "Backspace", "Control+z")
    assert list_labels() == stages[1]
    press(app, *["Backspace"] * 5)
    assert list_labels() == ["fOREST", "", "", ""]


def test_a_double_click_labels_one_image_and_undo_brings_it_back(app, table):
    click(app, "[data-view=single]")
    first = get_current(app)
    app.dblclick("#classes >> text=down", delay=150)
    settle(app)
    assert read_labels(table) == {first: ("down", "one by one")}
    second = get_current(app)
    press(app, ".")
    assert read_labels(table)[second] == ("", "skipped")
    press(app, "Backspace", "Backspace")
    assert get_current(app) == first
    assert set(read_labels(table).values()) == {("", "")}


def test_similar_unfamiliar_and_wrong_labels(app, table):
    label_truly(app, 12)
    wrong = get_current(app)
    press(app, "a" if wrong[0] != "a" else "d")
    like = get_current(app).split("/")[0]
    press(app, "=")
    titles = app.locator("figure").evaluate_all("all => all.map(x => x.title)")
    assert [title.split("/")[-2] for title in titles] == [like] * 24
    click(app, "[data-view=unfamiliar]")
    expect(app.locator("figure")).to_have_count(24)
    click(app, "[data-view=suspects]")
    assert get_current(app) == wrong
    label_truly(app, 1)
    assert wrong.startswith(read_labels(table)[wrong][0])


def test_a_label_that_cannot_be_saved_is_not_shown_as_done(app, table, monkeypatch):
    def fill_the_disk(file):
        raise OSError(28, "No space left on device")

    press(app, "a")
    waiting = get_current(app)
    with monkeypatch.context() as patch:
        patch.setattr("fewlabel.outputs._sync", fill_the_disk)
        press(app, "d")
    expect(app.locator("#message")).to_contain_text("No space left")
    assert (get_current(app), len(read_labels(table))) == (waiting, 1)
    press(app, "d")
    assert read_labels(table)[waiting][0] == "down"


def test_a_hundred_classes_and_changes_from_outside(app, table):
    rows = [f"all/{CLASSES[n // 40]}/{n}.png,kind {n}" for n in range(100)]
    table.write_text("\n".join(["path,label", *rows]))
    expect(app.locator("#message")).to_contain_text("Another program")
    expect(app.locator("#classes li")).to_have_count(103)
    expect(app.locator("figure")).to_have_count(20)
    settle(app)
    assert app.evaluate("document.documentElement.scrollHeight <= innerHeight")
    path = get_current(app)
    type_class(app, "d 97", "ArrowDown", "Enter")
    assert read_labels(table)[path][0] == "kind 97"
    path = get_current(app)
    type_class(app, "kind")
    assert read_labels(table)[path][0] == "kind"


@pytest.mark.usefixtures("tiny_default_backbone")
def test_zoom_contrast_and_bands_of_deep_images(page, tmp_path):
    def read_pixel():
        return page.evaluate(
            """async () => {
              const image = document.querySelector("figure img");
              await image.decode();
              const canvas = new OffscreenCanvas(9, 9).getContext("2d");
              canvas.drawImage(image, 0, 0);
              return [...canvas.getImageData(4, 4, 1, 1).data.slice(0, 3)];
            }"""
        )

    (tmp_path / "all").mkdir()
    for seed in range(5):
        bands = np.arange(1, 6, dtype=np.uint16) * 1000 + noise(400, 500, 5, seed=seed, high=2)
        tifffile.imwrite(tmp_path / "all" / f"{seed}.tif", bands, planarconfig="contig")
    with start_app(tmp_path / "all", tmp_path / "labels.csv") as client:
        page.goto(client.address)
        expect(page.locator("figure")).to_have_count(5)
        page.click("summary")
        for place, band in enumerate(["4", "0", "1"]):
            page.select_option(f"#bands select >> nth={place}", band)
        page.fill("#low", "0")
        page.fill("#high", "5000")
        assert read_pixel() == pytest.approx([255, 51, 102], abs=4)
        press(page, "Escape", "+")
        expect(page.locator("#scale")).to_have_text("100% of 500 × 400 pixels")
        page.keyboard.press("+")
        expect(page.locator("#lens img")).to_have_css("width", re.compile("1000px"))
