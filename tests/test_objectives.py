import numpy as np
import pytest
import torch
from samples import noise
from sklearn.linear_model import Ridge as PlainRidge
from torch import nn

from fewlabel.augment import Transformations, Views, sample_seed_patches
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.engine.budget import Budget
from fewlabel.engine.hardware import Hardware
from fewlabel.engine.optimisers import build_muon_and_adam
from fewlabel.engine.schedules import compute_trapezoid_factor
from fewlabel.engine.trainer import Trainer
from fewlabel.models.ridge import Ridge
from fewlabel.nn import Network
from fewlabel.objectives.contrastive import ContrastiveObjective, compute_contrastive_loss
from fewlabel.objectives.supervised import SupervisedObjective
from fewlabel.objectives.surrogate import SurrogateObjective


@pytest.fixture
def views():
    torch.manual_seed(0)
    pixels = torch.from_numpy(noise(20, 4, 4, 3).repeat(4, 1).repeat(4, 2))
    return Views(pixels, Preprocessing(size=16, bands=3), Transformations(shift=0.1), 8)


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("method", [SurrogateObjective, ContrastiveObjective])
def test_pretraining_learns_to_tell_the_seeds_apart(views, method, bfloat16):
    network = Network("Std-White2-C3(S1P1)@16-BN-FC32-BN", bands=3, size=8)
    network.measure_inputs(views.sample())
    seeds = sample_seed_patches(views.pixels, 20, [0.5], np.random.default_rng(0))
    width = [network.width] if method is ContrastiveObjective else []
    objective = method(network, *width, views, seeds, batch=40)
    before = objective(np.random.default_rng(0))
    trainer = Trainer(hardware=Hardware(torch.device("cpu"), bfloat16))
    optimisers = build_muon_and_adam(objective, 0.05, 0.02)
    trainer.train("Stage", objective, optimisers, compute_trapezoid_factor, Budget(steps=40))
    assert objective(np.random.default_rng(0)) < 0.7 * before


def test_contrastive_loss_against_a_loop():
    features = np.random.default_rng(0).normal(size=(2, 3, 4))
    unit = (features / np.linalg.norm(features, axis=2, keepdims=True)).reshape(6, 4)
    losses = []
    for row in range(6):
        weights = {other: np.exp(unit[row] @ unit[other] / 0.2) for other in {*range(6)} - {row}}
        siblings = [other for other in weights if other // 3 == row // 3]
        losses += [-np.log(weights[other] / sum(weights.values())) for other in siblings]
    assert compute_contrastive_loss(torch.tensor(features)).item() == pytest.approx(
        np.mean(losses), 1e-5
    )


@pytest.mark.parametrize(("balanced", "share"), [(False, 0.05), (True, 0.5)])
def test_balanced_batches_show_a_rare_class_as_often_as_a_common_one(views, balanced, share):
    labels = np.array([0] * 19 + [1])
    objective = SupervisedObjective(
        nn.Flatten(),
        lambda scores, drawn: drawn.float().mean(),
        views,
        np.arange(20),
        labels,
        batch=2000,
        balanced=balanced,
    )
    assert objective(np.random.default_rng(0)).item() == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize("width", [5, 20])
@pytest.mark.parametrize("groups", [range(12), [0, 1, 0, 2, 2, 2, 3, 4, 5, 0, 6, 4]])
def test_held_out_scores_equal_those_of_a_refit_without_the_rows_group(groups, width):
    rng = np.random.default_rng(0)
    features, changed = torch.tensor(rng.normal(size=(2, 12, width)))
    labels = np.arange(12) % 3
    ridge = Ridge(features, labels, 3, np.array(groups))
    known, asked = (ridge._standardise(x).numpy() for x in (features, changed))
    for row, scores in enumerate(ridge.score_held_out(changed)):
        rest = np.array(groups) != groups[row]
        plain = PlainRidge(0.3, fit_intercept=False).fit(
            known[rest], np.eye(3)[labels[rest]] - 1 / 3
        )
        np.testing.assert_allclose(scores, plain.predict(asked[[row]])[0], atol=1e-8)
