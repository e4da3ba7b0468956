"""Signals and a full disk, on real processes. benchmarks/kills.py kills at many random moments."""

import shutil
import signal
import subprocess
import sys
import time

import pytest

resource = pytest.importorskip("resource")

# The command, with a checkpoint at each step, so that it can be stopped early on any machine.
EAGER = """
from fewlabel.cli import main
from fewlabel.engine import trainer as loop

loop._LEAST_SECONDS = loop._MOST_SECONDS = 0
main()
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def start(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-c", EAGER, *map(str, arguments)],
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it


def wait_for_a_checkpoint(process, checkpointer):
    before = {path: path.stat().st_ino for path in checkpointer.glob("*.state")}
    while before == {path: path.stat().st_ino for path in checkpointer.glob("*.state")}:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


def test_a_run_stopped_by_each_signal_resumes_and_the_old_model_stays_whole(
    run, data, model, tmp_path
):
    out = shutil.copytree(model, tmp_path / "model")
    fit = ["fit", data / "train", "--unlabeled", data / "test", "--init", "none", "--steps", 500]
    fit += ["--network", "Std-C3(S2P1)@8-BN-FC16-BN", "--overwrite"]
    for number, code in ((signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        with start(*fit, "--out", out, "--resume", preexec_fn=heed_ctrl_c) as process:
            wait_for_a_checkpoint(process, tmp_path / "model.fewlabel-unfinished")
            assert "Another run is writing" in run(*fit, "--out", out)[0]
            process.send_signal(number)
            assert "Traceback" not in process.communicate()[1]
        assert process.returncode == code
        assert contents(out) == contents(model)
    assert run(*fit, "--out", out, "--resume")[0] == 0
    assert run(*fit, "--out", tmp_path / "whole")[0] == 0
    assert contents(out) == contents(tmp_path / "whole")
    assert sorted(path.name for path in tmp_path.glob("*/")) == ["model", "whole"]


@pytest.mark.parametrize("command", ["fit", "predict"])
def test_a_full_disk_leaves_the_earlier_result_whole(data, model, tmp_path, command):
    folder = shutil.copytree(model, tmp_path / "model")
    table = tmp_path / "out.csv"
    table.write_text("earlier")
    arguments = {
        "fit": [data, "--out", folder, "--init", "none", "--steps", 2],
        "predict": [folder, data, "--out", table],
    }
    with start(
        *(command, *arguments[command], "--overwrite", "--quiet"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    ) as process:
        assert process.communicate()[1].endswith("Error: File too large: while writing\n")
    assert process.returncode == 1
    assert (contents(folder), table.read_text()) == (contents(model), "earlier")
    assert not list(tmp_path.rglob(".fewlabel-*"))


READING = """
import os
from fewlabel.data import workers
from fewlabel.data.preprocessing import Decoding

workers._cores = lambda: 2
with workers.Workers(Decoding(size=8)) as pool:
    pool._processes.submit(int).result()
    os.kill(os.getpid(), 9)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")
def test_no_worker_outlives_a_killed_reader():
    # The output ends only once every process that shares it has.
    ended = subprocess.run([sys.executable, "-c", READING], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (-9, b"")
