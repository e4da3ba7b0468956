"""The labelling app's server and table, without a browser."""

import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from label_app import Client, read_labels, start_app
from samples import noise, stripes, write_classes, write_image

import fewlabel
from fewlabel import FewlabelError
from fewlabel.data.tables import read_table
from fewlabel.labeling.embedding import Embedded
from fewlabel.labeling.learner import Learner
from fewlabel.models.ridge import Ridge


@pytest.fixture
def folder(tmp_path):
    return write_classes(tmp_path / "all", each=4, seed=5)


@pytest.fixture
def table(tmp_path):
    return tmp_path / "labels.csv"


def test_only_its_own_page_is_served_and_only_listed_images(folder, table, model):
    with start_app(folder, table, model=model) as app:
        origin = app.address.rsplit("/", 2)[0]
        assert origin.startswith("http://127.0.0.1:")
        assert app.send("")[0] == app.send("state", {}, Origin=origin)[0] == 200
        assert app.send("image/11")[1].startswith(b"\x89PNG")
        for address in (f"{origin}/", f"{origin}/wrong/", app.address[:-2] + "/"):
            assert Client(address).send("image/0")[0] == 403
        assert app.send("image/0", Host="example.org")[0] == 403
        for other in ("http://example.org", "null", f"{origin}1"):
            assert app.send("action", {"kind": "add", "name": "x"}, Origin=other)[0] == 403
        for route in ("image/12", "image/-1", "image/0?bands=9,9,9", "../server.py", "report"):
            assert app.send(route)[0] in (404, 409)
        assert app.label(-1, "x")[0] == app.label(0, "-1")[0] == app.label(0, "a\nb")[0] == 409
        assert app.send("action", {})[0] == 400
    assert not table.exists()


def test_it_goes_on_from_a_table_and_keeps_its_other_rows_and_columns(folder, table, model):
    earlier = "note;Class;file\nblurred, a bit;across;all/across/0.png\n"
    earlier += "007;lost;gone.png\nlater;;all/across/1.png\n"
    table.write_text(earlier)
    with start_app(folder, table, model=model) as app:
        counts = {each["name"]: each["count"] for each in app.ask("state")["classes"]}
        assert counts == {"across": 1, "down": 0, "plain": 0, "lost": 1}
        assert app.label(1, "Down")[0] == app.label(2, "plain")[0] == 200
    assert table.read_text().splitlines() == [
        "note,Class,file,how_labeled",
        '"blurred, a bit",across,all/across/0.png,',
        "007,lost,gone.png,",
        "later,down,all/across/1.png,one by one",
        ",plain,all/across/2.png,one by one",
    ]
    assert [file.read_text() for file in table.parent.glob("*backup*")] == [earlier]


def test_a_stale_tab_or_an_undo_never_overwrites_a_later_label(folder, table, model):
    with start_app(folder, table, model=model) as app:
        app.label(0, "down")
        assert b"another tab" in app.label(0, "plain")[1]
        table.write_text(table.read_text().replace("down", "mine") + "all/across/1.png,yours,\n")
        app.label(2, "plain")
        app.ask("action", kind="undo")
        app.ask("action", kind="undo")
        assert [label for label, _ in read_labels(table).values()] == ["mine", "yours", ""]

        table.write_text(broken := "path,label\na.png,b,c,d\n")
        assert b"more cells than the header" in app.label(3, "plain")[1]
        assert table.read_text() == broken
        table.unlink()
        app.label(3, "plain")
        assert [label for label, _ in read_labels(table).values()] == ["mine", "yours", "", "plain"]


def test_a_kill_loses_no_label_and_the_keys_stay(folder, table, model):
    command = [sys.executable, "-m", "fewlabel", "label", folder, "--out", table, "--model", model]
    with subprocess.Popen([*command, "--no-browser"], stdout=subprocess.PIPE, text=True) as process:
        try:
            app = Client(process.stdout.readline().strip())
            with pytest.raises(FewlabelError, match="Another fewlabel label"):
                fewlabel.label(folder, table, model=model)
            app.label(0, "zebra")
            app.label(1, "zander")
            before = app.ask("action", kind="add", name="unused")["state"]["classes"]
        finally:
            process.kill()
    with start_app(folder, table, model=model) as app:
        assert app.ask("state")["classes"] == before
    assert [each["key"] for each in before] == [*"adpznu"]


@pytest.mark.parametrize("kind", ["zip", "npy", "groups", "same table"])
def test_fit_reads_its_table_for_any_kind_of_input(folder, table, model, tmp_path, kind):
    np.save(tmp_path / "all.npy", stripes(2)[0])
    listed = table if kind == "same table" else tmp_path / "list.csv"
    listed.write_text("path,patient\nall/across/0.png,P1\nall/down/4.png,P2\n")
    images = {"zip": shutil.make_archive(folder, "zip", folder), "npy": tmp_path / "all.npy"}
    with start_app(images.get(kind, listed), table, model=model) as app:
        assert app.label(0, "one")[0] == app.label(1, "two")[0] == 200
    with start_app(images.get(kind, listed), table, model=model) as app:
        assert app.label(0, "three", was="one")[0] == 200
    trained = fewlabel.Classifier(init=model, steps=1, verbose=False).fit(table)
    assert trained.classes_.tolist() == ["three", "two"]
    groups = [entry.group for entry in read_table(table, labeled=True)]
    assert groups == ([None, None] if kind in images else ["P1", "P2"])


def test_confirmed_labels_never_enter_the_accuracy(table, model, tmp_path):
    """The true labels are random, and the user confirms whatever the model offers."""
    for seed in range(150):
        write_image(tmp_path / "all" / f"{seed}.png", noise(16, 16, 3, seed=seed))
    with start_app(tmp_path / "all", table, model=model) as app:
        app.label(0, "across")
        app.label(1, "down")
        while (screen := app.ask("screen", view="class"))["images"]:
            app.ask("action", kind="confirm", **screen)
        assert app.ask("state")["accuracy"]["images"] == 0
        for name in np.random.default_rng(0).choice(["across", "down"], 60):
            (tile,) = app.ask("screen", view="random")["images"]
            assert tile["guess"] is None
            app.ask("action", kind="label", name=name, random=True, images=[tile])
        accuracy = app.ask("state")["accuracy"]
    assert accuracy["images"] == 60
    assert accuracy["low"] < 0.5 < accuracy["high"]


def test_a_labeled_images_guess_is_made_without_its_label():
    points = np.random.default_rng(0).normal(size=(20, 30)).astype(np.float32)
    labels = np.arange(20) % 2
    learner = Learner(Embedded(points, np.arange(20)), dict(enumerate(labels)))
    learned = Ridge(torch.from_numpy(points), labels, 2).score(torch.from_numpy(points))
    assert (learned.argmax(dim=1).numpy() == labels).all()
    assert np.mean(learner.guesses == labels) < 0.75


def test_bad_input_gets_its_cause(run, folder, table, model, tmp_path):
    def complain(*arguments):
        return run("label", *arguments, "--model", model, "--no-browser")[0]

    assert "must end in .csv" in complain(folder, "--out", tmp_path / "labels.xlsx")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "uses it" in complain(folder, "--out", table, "--port", taken.getsockname()[1])
    run("predict", model, folder, "--out", tmp_path / "predicted.csv")
    assert "holds predictions" in complain(folder, "--out", tmp_path / "predicted.csv")
    with pytest.raises(FewlabelError, match="only name files"):
        fewlabel.label(stripes(2)[0], table, model=model)
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut" / "a.png").write_bytes(b"cut")
    with start_app(tmp_path / "cut", table, model=model) as app:
        assert "No image is left" in app.wait()


def test_skipping_keeps_a_hidden_label_and_crosses_are_undone(folder, table, model):
    with start_app(folder, table, model=model) as app:
        (drawn,) = app.ask("screen", view="random")["images"]
        app.label(drawn["image"], "down")
        app.label((drawn["image"] + 4) % 12, "plain")
        before = table.read_text()
        (drawn,) = app.ask("screen", view="random")["images"]
        app.ask("action", kind="skip", random=True, images=[drawn])
        assert drawn not in app.ask("screen", view="random")["images"]

        offered = app.ask("screen", view="class", name="down")
        crossed = [tile["image"] for tile in offered["images"]]
        app.ask("action", kind="confirm", name="down", images=[], rejected=crossed)
        assert not app.ask("screen", view="class", name="down")["images"]
        app.ask("action", kind="undo")
        assert app.ask("screen", view="class", name="down") == offered
        assert table.read_text() == before


def test_a_tables_own_rows_spelling_and_label_column_count(data, table, model):
    files = data / "train" / "across" / "0.png", data / "test" / "down" / "5.png"
    table.write_text(f"path,diagnosis\n{files[0]},Across\n{files[1]},\n")
    with pytest.raises(FewlabelError, match="diagnosis may hold labels"):
        fewlabel.label(table, table, model=model)
    with start_app(table, table, model=model, label_column="diagnosis") as app:
        state = app.ask("state")
    assert state["images"] == 2
    assert [each["name"] for each in state["classes"]] == ["Across", "down", "plain"]
