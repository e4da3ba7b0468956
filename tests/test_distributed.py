"""Two real processes, joined by torchrun over loopback."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import noise, stripes, write_image
from torch import nn

import fewlabel
from fewlabel.augment import Transformations, Views, Windows
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.engine.budget import Budget
from fewlabel.engine.distributed import ProcessGroup
from fewlabel.engine.hardware import Hardware
from fewlabel.engine.trainer import Trainer
from fewlabel.models.network import Network
from fewlabel.objectives.contrastive import ContrastiveObjective, compute_contrastive_loss

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds workers through /proc")

CPU = Hardware(torch.device("cpu"))
SMALL = [
    "--init",
    "none",
    "--network",
    "Std-C3(S2P1)@8-BN-FC16-BN",
    "--size",
    16,
    "--device",
    "cpu",
]


def torchrun(*arguments, nodes=None, rank=0, port=None, **options):
    layout = ["--nproc-per-node", 2]
    if nodes:
        layout = ["--nnodes", nodes, "--node-rank", rank, "--nproc-per-node", 1]
    layout += ["--master-addr", "127.0.0.1", "--master-port", port or free_port()]
    return subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *map(str, (*layout, *arguments))],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def objective_of(process_group, seed):
    """Without batch normalisation, whose statistics are each process's own."""
    torch.manual_seed(seed)
    preprocessing, augmentations = Preprocessing(size=8, bands=3), Transformations(crop=(0.5, 1))
    views = Views(torch.from_numpy(noise(9, 8, 8, 3)), preprocessing, augmentations, 8)
    network = Network("C3(S1P1)@4", bands=3, size=8)
    objective = ContrastiveObjective(
        network,
        4,
        views,
        Windows.whole(process_group.shard_rows(9)),
        batch=12,
        process_group=process_group,
    )
    objective.head = nn.Linear(4, 3)
    return objective


def take_one_step(folder):
    process_group, views, computed = ProcessGroup.from_environment(), [], []
    with process_group.connect(CPU.device):
        objective = objective_of(process_group, seed=process_group.rank)
        objective.network.register_forward_pre_hook(lambda _, given: views.append(given[0]))
        optimisers = [torch.optim.SGD(objective.parameters(), lr=1)]
        trainer = Trainer(hardware=CPU, process_group=process_group)
        trainer.train("Step", objective, optimisers, lambda *_: 1.0, Budget(steps=1))

        def doubled(rows):
            computed.extend(rows.tolist())
            return torch.from_numpy(2.0 * rows[:, None])

        result = {
            "weights": objective.state_dict(),
            "views": views[0],
            "doubled": [process_group.map_rows(doubled, np.arange(count), 1) for count in (5, 1)],
            "computed": computed,
            "unanimous": [
                process_group.all_agree(True),
                process_group.all_agree(process_group.is_rank_zero),
            ],
        }
    torch.save(result, Path(folder, f"{process_group.rank}.pt"))


def test_gradients_are_those_of_one_process_and_each_image_is_scored_once(tmp_path):
    process = torchrun(__file__, tmp_path)
    told = process.communicate()[1]
    assert process.returncode == 0, told
    results = [torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)]

    alone = objective_of(ProcessGroup(), seed=0)
    features = alone.head(alone.network(torch.cat([result["views"] for result in results])))
    compute_contrastive_loss(features.unflatten(0, (6, 4))).backward()
    for result in results:
        for name, weight in alone.named_parameters():
            torch.testing.assert_close(weight - result["weights"][name], weight.grad)
        assert [each.ravel().tolist() for each in result["doubled"]] == [[0, 2, 4, 6, 8], [0]]
        assert result["unanimous"] == [True, False]
    assert [result["computed"] for result in results] == [[0, 2, 4, 0], [1, 3]]


@pytest.fixture
def fit(data, tmp_path):
    np.save(tmp_path / "more.npy", stripes(20, seed=5)[0])
    return ["-m", "fewlabel", "fit", data / "train", "--unlabeled", tmp_path / "more.npy", *SMALL]


def on_two_nodes(tmp_path, *commands):
    """Each node has a folder of its own, as if on a disk of its own."""
    port = free_port()
    for rank, command in enumerate(commands):
        (folder := tmp_path / f"node{rank}").mkdir(exist_ok=True)
        yield torchrun(*command, "--out", "model", nodes=2, rank=rank, port=port, cwd=folder)


def test_under_minutes_all_stop_together_and_one_writes_the_model(fit, tmp_path):
    process = torchrun(*fit, "--minutes", 0.1, "--out", tmp_path / "model")
    told = process.communicate()[1]
    assert process.returncode == 0, told
    assert told.count("by 2 processes") == told.count("Saved the classifier") == 1
    assert fewlabel.load(tmp_path / "model").estimate_.images == 24


def test_a_killed_worker_ends_the_run_and_two_nodes_resume_it(fit, data, tmp_path):
    fit = [*fit, "--steps", 400]
    with ExitStack() as stack:
        first, second = map(stack.enter_context, on_two_nodes(tmp_path, fit, fit))
        assert any(line.startswith("Pretraining:") for line in first.stderr)
        worker = Path(f"/proc/{second.pid}/task/{second.pid}/children").read_text()
        os.kill(int(worker), signal.SIGKILL)
        assert "Error: Another process of this run has stopped" in first.stderr.read()
    assert not (tmp_path / "node0" / "model").exists()

    resumed = [*on_two_nodes(tmp_path, *[[*fit, "--resume"]] * 2)]
    told = [process.communicate()[1] for process in resumed]
    assert [process.returncode for process in resumed] == [0, 0], told
    assert "afresh" not in told[0]
    assert fewlabel.load(tmp_path / "node0" / "model").score(data / "test") == 1
    assert not list((tmp_path / "node1").iterdir())


def test_a_node_with_other_images_is_named(fit, data, tmp_path):
    nodes = [*on_two_nodes(tmp_path, fit, [*fit, "--unlabeled", data / "test"])]
    told = [process.communicate()[1] for process in nodes]
    assert "Process 1 has other images" in told[1]
    assert all(process.returncode for process in nodes)


@pytest.mark.parametrize("count", [1, 7])
def test_two_processes_predict_each_row_once_and_in_order(run, model, tmp_path, count):
    for index, image in enumerate(stripes(3, seed=4)[0][:count]):
        write_image(tmp_path / "in" / f"{index}.png", image)
    if count > 1:
        (tmp_path / "in" / "5.png").write_bytes(b"")
    command = ["predict", model, tmp_path / "in", "--out"]
    assert run(*command, tmp_path / "one.csv")[0] == 0
    process = torchrun("-m", "fewlabel", *command, tmp_path / "two.csv")
    told = process.communicate()[1]
    assert process.returncode == 0, told
    assert told.count("Wrote") == 1
    assert (tmp_path / "two.csv").read_text() == (tmp_path / "one.csv").read_text()


if __name__ == "__main__":
    take_one_step(sys.argv[1])
