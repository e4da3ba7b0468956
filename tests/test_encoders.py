"""Adding an encoder, weighing several, and sharing a budget among them."""

import time

import numpy as np
import pytest
from samples import stripes

import fewlabel
from fewlabel.engine.budget import Budget
from fewlabel.fit import encoders
from fewlabel.fit.budget_plan import BudgetPlan, Stage
from fewlabel.fit.encoders.base import Encoder, EncoderSettings
from fewlabel.models.network import Network

X, Y = stripes(8)
TEST_X, TEST_Y = stripes(5, seed=1)


class ToyEncoder(Encoder):
    """One layer of random filters."""

    name = "toy"

    @classmethod
    def propose(cls, request):
        return cls(EncoderSettings(size=12))

    @classmethod
    def restore(cls, branch, request):
        return cls(EncoderSettings(size=branch.size), branch.network)

    def prepare(self, run, labels):
        if not self.restored:
            with run.trainer.fork_rng("Toy"):
                self.network = Network("Std-C5(S1P2)@32", bands=3, size=self.settings.size)
            self.network.measure_inputs(run.views.sample().cpu())


class BlindEncoder(ToyEncoder):
    """Gives the same features for every image, and plans a last stage."""

    name = "blind"

    def plan_stages(self, run, labels):
        return {"Tuning the blind": Stage(5000, 1)}

    def prepare(self, run, labels):
        super().prepare(run, labels)
        for weight in self.network.parameters():
            weight.data.zero_()

    def fine_tune(self, run, labels, sample_weight):
        pytest.fail("A dropped encoder was trained.")


def list_branches(estimator):
    return [branch.encoder for branch in estimator.model_.network.branches]


def test_an_appended_encoder_is_trained_saved_and_started_from(monkeypatch, tmp_path):
    monkeypatch.setattr(encoders, "ENCODERS", [*encoders.ENCODERS, ToyEncoder])
    # One feature is too few for three classes, so the toy is needed.
    model = fewlabel.Classifier(init="none", steps=4, network="FC1", verbose=False).fit(X, Y)
    assert model.model_.settings["weights"]["toy"] > 0.5
    assert model.score(TEST_X, TEST_Y) == 1
    model.save(tmp_path)
    loaded = fewlabel.load(tmp_path)
    assert list_branches(loaded) == list_branches(model)
    assert np.array_equal(loaded.predict_proba(TEST_X), model.predict_proba(TEST_X))
    again = fewlabel.Classifier(init=tmp_path, steps=2, verbose=False).fit(*stripes(8, seed=2))
    assert "toy" in list_branches(again)
    assert again.score(TEST_X, TEST_Y) == 1

    monkeypatch.undo()
    assert np.array_equal(fewlabel.load(tmp_path).predict_proba(X), model.predict_proba(X))
    with pytest.raises(fewlabel.FewlabelError, match="encoder 'toy', which this fewlabel cannot"):
        again.fit(X, Y)


@pytest.mark.parametrize("unlabeled", [None, stripes(17, seed=2)[0]])
def test_a_useless_encoder_is_dropped_and_its_steps_pass_on(monkeypatch, unlabeled):
    monkeypatch.setattr(encoders, "ENCODERS", [BlindEncoder, *encoders.ENCODERS])
    model = fewlabel.Classifier(init="none", steps=17, verbose=False).fit(X, Y, unlabeled)
    assert list_branches(model) == ["scratch"]
    assert model.model_.settings["weights"] == {"scratch": 1}
    assert sum(model.model_.settings["steps"].values()) == 17


def test_if_no_encoder_that_trains_is_kept_the_last_steps_are_not_taken(monkeypatch):
    monkeypatch.setattr(encoders, "ENCODERS", [ToyEncoder, *encoders.ENCODERS])
    model = fewlabel.Classifier(init="none", steps=17, network="FC1", verbose=False).fit(X, Y)
    assert list_branches(model) == ["toy"]
    assert 0 < sum(model.model_.settings["steps"].values()) < 17


@pytest.mark.parametrize("dropped", [None, "c", "e"])
@pytest.mark.parametrize("steps", [1, 2, 7, 100, 12_345])
def test_the_stages_steps_add_up(steps, dropped):
    usual = {"a": 3500, "b": 0, "c": 150, "d": 151, "e": 300, "f": 0}
    plan = BudgetPlan(Budget(steps=steps), {name: Stage(n, 1) for name, n in usual.items()})
    first = plan.allot("a").steps
    plan.stages.pop(dropped, None)
    assert first == round(steps * 3500 / sum(usual.values()))
    assert first + sum(plan.allot(name).steps for name in [*plan.stages]) == steps


def test_with_no_limit_a_stage_gets_its_usual_steps():
    assert BudgetPlan(Budget(), {"a": Stage(30, 1), "b": Stage(5, 9)}).allot("a") == Budget(
        steps=30
    )


def test_time_that_a_stage_leaves_passes_to_the_later_ones(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    stages = {"a": Stage(9, 2), "b": Stage(0, 1), "c": Stage(9, 1)}
    plan = BudgetPlan(Budget(deadline=100), stages)
    assert plan.allot("a").deadline == 50
    monkeypatch.setattr(time, "monotonic", lambda: 20)
    assert [plan.allot(name).deadline for name in "bc"] == [60, 100]
