import re
import shutil

import pytest
from samples import write_backbone, write_classes

import fewlabel
from fewlabel.cli import main
from fewlabel.engine import trainer as loop
from fewlabel.fit.encoders import pretrained


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEWLABEL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_backbone_from_the_hub():
    """Fail a test that would download a backbone, or spend minutes in the default one."""

    def refuse(model, reporter):
        pytest.fail(f'This asks for {model.name}. Pass init="none", or use tiny_default_backbone.')

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pretrained, "fetch_backbone", refuse)
        yield


@pytest.fixture
def tiny_default_backbone(tmp_path_factory, monkeypatch):
    """Make `--init auto` use a tiny transformer with random weights. Returns its folder."""
    folder = tmp_path_factory.mktemp("default") / "backbone"
    write_backbone(folder, "test_vit", depth=2)
    monkeypatch.setattr(pretrained, "fetch_backbone", lambda model, reporter: folder)
    return folder


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Class folders in train/ and test/, of images that a few steps can tell apart."""
    root = tmp_path_factory.mktemp("data")
    write_classes(root / "train", each=8, seed=0)
    write_classes(root / "test", each=5, seed=1)
    return root


@pytest.fixture(scope="session")
def classifier(data):
    return fewlabel.Classifier(init="none", steps=30, verbose=False).fit(data / "train")


@pytest.fixture(scope="session")
def model(classifier, tmp_path_factory):
    """The folder of `classifier`."""
    folder = tmp_path_factory.mktemp("models") / "model"
    classifier.save(folder)
    return folder


@pytest.fixture
def run(capsys):
    """Run the command in this process, and return its exit code or message, stdout and stderr."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def page():
    """A browser's page, which must make no network request and raise no error."""
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium or google-chrome on the PATH")
    from playwright.sync_api import sync_playwright

    events = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page()
        page.on(
            "request", lambda request: events.append(re.match(r"\w+(://[^:/]+)?", request.url)[0])
        )
        page.on("pageerror", lambda error: events.append(str(error)))
        yield page
    assert set(events) <= {"file", "data", "blob", "http://127.0.0.1"}


@pytest.fixture
def interrupt_at(monkeypatch):
    """Checkpoint at every step, and press Ctrl-C at the given one. Returns the steps begun."""

    def interrupt_at(count):
        step, steps = loop.Trainer.step, []

        def interrupted(*arguments):
            steps.append(arguments[1])
            if len(steps) == count:
                raise KeyboardInterrupt
            return step(*arguments)

        monkeypatch.setattr(loop, "_LEAST_SECONDS", 0)
        monkeypatch.setattr(loop, "_MOST_SECONDS", 0)
        monkeypatch.setattr(loop.Trainer, "step", interrupted)
        return steps

    return interrupt_at
