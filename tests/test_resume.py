import time
from contextlib import nullcontext

import pytest

from fewlabel import FewlabelError, load
from fewlabel.config import Options
from fewlabel.engine.checkpoint import open_checkpointer
from fewlabel.progress import QUIET
from fewlabel.report import report


@pytest.fixture
def fit(run, data, tmp_path):
    def fit(name, *flags, unlabeled="test"):
        images = [data / "train", "--unlabeled", data / unlabeled]
        return run(
            "fit", *images, "--out", tmp_path / name, "--init", "none", "--steps", 24, *flags
        )[0]

    return fit


@pytest.mark.parametrize("stage", ["Pretraining", "Fold 2 of 3", "Learning the labels"])
def test_a_resumed_fit_ends_with_the_same_weights(fit, interrupt_at, tmp_path, stage):
    assert fit("whole") == 0
    taken = load(tmp_path / "whole").model_.settings["steps"]
    earlier = sum([*taken.values()][: [*taken].index(stage)])
    steps = interrupt_at(earlier + 1 + taken[stage] // 2)
    assert fit("stopped") == 130
    assert steps[-1] == stage
    assert not (tmp_path / "stopped").exists()

    assert "Go on with --resume" in fit("stopped")
    assert "other seed" in fit("stopped", "--resume", "--seed", 1)
    assert "other images" in fit("stopped", "--resume", unlabeled="test/down")
    assert fit("stopped", "--resume") == 0
    assert len(steps) == 24 + 1
    whole, stopped = (path.read_bytes() for path in tmp_path.glob("*/weights.safetensors"))
    assert whole == stopped
    whole, stopped = (path.read_bytes() for path in tmp_path.glob("*.metrics.jsonl"))
    assert whole == stopped
    assert sorted(path.name for path in tmp_path.glob("*/")) == ["stopped", "whole"]


def test_overwrite_starts_again(fit, interrupt_at):
    steps = interrupt_at(3)
    assert fit("model") == 130
    assert fit("model", "--overwrite", "--seed", 1) == 0
    assert len(steps) == 3 + 24


def test_two_runs_cannot_share_an_out(fit, tmp_path):
    with open_checkpointer(tmp_path / "model", Options(), 0, QUIET):
        assert "Another run is writing" in fit("model")


def test_the_clock_of_a_resumed_run_goes_on_from_its_last_entry(tmp_path):
    def stop_after_100_seconds():
        with open_checkpointer(
            tmp_path / "out", Options(), time.monotonic() - 500, QUIET
        ) as checkpointer:
            checkpointer.begin(extra_seconds=400)
            checkpointer.compute_once("point", lambda: {"value": 7})
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stop_after_100_seconds()
    with open_checkpointer(tmp_path / "out", Options(resume=True), 0, QUIET) as checkpointer:
        assert 100 <= -checkpointer.begin() + time.monotonic() < 160
        assert checkpointer.compute_once("point", pytest.fail)["value"] == 7


def test_resume_after_the_model_was_saved_accepts_only_the_same_run(fit, interrupt_at):
    assert fit("model") == 0
    steps = interrupt_at(1)
    assert fit("model", "--resume") == fit("model", "--resume", "--overwrite") == 0
    assert "already exists" in fit("model", "--resume", "--seed", 1)
    assert "already exists" in fit("model", "--resume", unlabeled="test/down")
    assert not steps


def test_entries_of_a_half_removed_run_are_never_used(fit, interrupt_at, tmp_path):
    steps = interrupt_at(7)
    assert fit("model") == 130
    (tmp_path / "model.fewlabel-unfinished" / "run.json").unlink()
    assert fit("model", "--resume", "--seed", 1) == 0
    assert len(steps) == 7 + 24


def test_a_damaged_run_is_named(fit, interrupt_at, tmp_path):
    interrupt_at(3)
    assert fit("model") == 130
    for state in tmp_path.glob("*/*.state"):
        state.write_bytes(state.read_bytes()[:-9])
    assert "is damaged" in fit("model", "--resume")


def test_a_stop_before_the_report_is_made_good_by_resume(fit, interrupt_at, tmp_path, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(report, "write_fit_report", stop)
        assert fit("model") == 130
    weights = (tmp_path / "model" / "weights.safetensors").read_bytes()
    steps = interrupt_at(1)
    assert fit("model", "--resume") == 0
    assert not steps
    assert (tmp_path / "model" / "weights.safetensors").read_bytes() == weights
    names = ["model", "model.metrics.jsonl", "model.report.html"]
    assert sorted(path.name for path in tmp_path.iterdir()) == names


@pytest.mark.parametrize("name", ["notes.txt", "my.state", "my.result", "run.json", "lock"])
def test_a_users_file_among_the_checkpoints_is_never_lost(tmp_path, name):
    file = tmp_path / "out.fewlabel-unfinished" / name
    file.parent.mkdir()
    file.write_text('{"mine": 1}')
    with (
        pytest.raises(FewlabelError) if name in ("run.json", "lock") else nullcontext(),
        open_checkpointer(tmp_path / "out", Options(overwrite=True), 0, QUIET) as checkpointer,
    ):
        checkpointer.compute_once("point", lambda: {"value": 7})
    assert [entry.read_text() for entry in file.parent.iterdir()] == ['{"mine": 1}']
