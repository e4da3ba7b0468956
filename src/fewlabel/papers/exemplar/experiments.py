"""Exemplar-CNN's experiments."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fewlabel.engine.budget import Budget
from fewlabel.engine.checkpoint import Arrays
from fewlabel.engine.trainer import Trainer
from fewlabel.errors import FewlabelError
from fewlabel.inference.model import Model, compute_outputs
from fewlabel.inference.model_folder import load_model
from fewlabel.models.network import Network
from fewlabel.papers.exemplar import protocols
from fewlabel.papers.exemplar.presets import PRESETS, Preset
from fewlabel.papers.exemplar.protocols import Protocol
from fewlabel.papers.exemplar.training import train_exemplar
from fewlabel.papers.figures import Bars, Lines
from fewlabel.papers.results import Result, Row
from fewlabel.papers.study import Study, mean_and_spread

_CLASS_COUNTS = (50, 100, 250, 500, 1000, 2000, 4000, 8000, 16000, 32000)
_SAMPLE_COUNTS = (1, 2, 4, 8, 16, 32, 64, 100)


@dataclass(frozen=True, kw_only=True)
class Test:
    """One data set's image side, pooling grids in the journal, and protocols."""

    size: int
    grids: Sequence[int]
    protocols: Sequence[Protocol]
    aligned: bool = False  # whether the objects of a class face one way


STL10 = Test(size=96, grids=(2,), protocols=[protocols.STL10])
CIFAR10 = Test(size=64, grids=(2,), protocols=[protocols.CIFAR10_REDUCED, protocols.CIFAR10])
CALTECH101 = Test(size=150, grids=(1, 2, 4), protocols=[protocols.CALTECH101], aligned=True)


def classification(study: Study, test: Test) -> Result:
    """Table 1: features, trained here or taken from --init, under a data set's protocols."""
    options = study.options
    trained: Row = {}
    if options.init:
        model = load_model(Path(options.init))
        preset = _preset(study, model.settings.get("preset", "best"))
    elif test is CALTECH101:
        raise FewlabelError(
            "Any image of this data set may be drawn for testing, so none may be trained on. "
            "Give features from other images with --init, such as exemplar-stl10's DIR/model."
        )
    else:
        chosen = options.settings or ("paper" if options.samples or options.merge else "best")
        preset = _preset(study, chosen)
        # Outside a point, so that a resumed run gets the network back from its checkpoint.
        network, trained = _train(study, study.trainer, preset, test, points_left=1)
        model = Model(
            preprocessing=study.data.preprocessing, network=network, settings={"preset": chosen}
        )
    if model.preprocessing.bands != study.data.preprocessing.bands:
        raise FewlabelError("The model of --init takes other bands than the images of DATA have.")
    scores = study.point("Scoring", lambda _: _scores(study, model.network, preset, test))
    rows = []
    for protocol in test.protocols:
        overall, by_class = scores[protocol.name].T
        rows.append({"protocol": protocol.name, **_accuracy(overall), "paper": protocol.paper})
        if protocol.paper_by_class:
            name = f"{protocol.name}, mean over classes"
            rows.append({"protocol": name, **_accuracy(by_class), "paper": protocol.paper_by_class})
    summary = {
        "accuracy": rows[0]["accuracy"],
        "draws": scores[test.protocols[0].name][:, 0].tolist(),
    }
    if trained:
        summary |= trained | {"settings": asdict(preset.settings)}
    return Result(
        title="Exemplar-CNN: accuracy of a linear SVM on frozen features",
        method=_method(study, preset)
        if trained
        else f"The features are those of --init, with {preset.pooling} pooling.",
        rows=rows,
        figure=[Bars(names=["protocol"], y="accuracy")],
        summary=summary,
        model=model if trained else None,
    )


def class_sweep(study: Study) -> Result:
    """Figure 3."""
    preset = _preset(study, "paper")
    counts = [count for count in _CLASS_COUNTS if count <= (study.options.classes or count)]
    changes = [{"classes": count, "samples": study.options.samples or 100} for count in counts]
    return Result(
        title="Exemplar-CNN: the number of surrogate classes",
        method=_method(study, preset),
        rows=_sweep(study, preset, changes),
        figure=[
            Lines(x="classes", y="accuracy", spread="spread", log_x=True),
            Lines(x="classes", y="surrogate_error", log_x=True),
        ],
    )


def sample_sweep(study: Study) -> Result:
    """Figure 4."""
    preset = _preset(study, "paper")

    def random_filters(trainer: Trainer) -> Row:
        with trainer.seeded("Network"):
            bands = study.data.preprocessing.bands
            network = Network(preset.settings.network, bands=bands, size=preset.settings.view)
            for name, weight in network.named_parameters():
                nn.init.normal_(weight, std=0 if name.endswith("bias") else 0.001)
        network.measure_inputs(
            compute_outputs(nn.Identity(), _unlabeled(study)[:200], study.data.preprocessing)
        )
        return _scores(study, network, preset, STL10)

    baseline = study.point("Random filters", random_filters)[protocols.STL10.name][:, 0]
    changes = [
        {"classes": classes, "samples": samples}
        for classes in ([study.options.classes] if study.options.classes else (1000, 2000, 4000))
        for samples in _SAMPLE_COUNTS
        if samples <= (study.options.samples or samples)
    ]
    rows = [{"features": "random filters", "samples": 0, **_accuracy(baseline)}]
    for row in _sweep(study, preset, changes):
        rows.append({"features": f"{row.pop('classes')} classes", **row})
    return Result(
        title="Exemplar-CNN: the number of samples of each class",
        method=_method(study, preset),
        rows=rows,
        figure=[Lines(x="samples", y="accuracy", series="features", log_x=True)],
    )


def merging(study: Study) -> Result:
    preset = _preset(study, "paper")
    rows = _sweep(study, preset, [{"merge": False}, {"merge": True}])
    return Result(
        title="Exemplar-CNN: merging similar surrogate classes",
        method=_method(study, preset),
        rows=[{"classes": "merged" if row.pop("merge") else "one a seed", **row} for row in rows],
        figure=[Bars(names=["classes"], y="accuracy")],
    )


def _preset(study: Study, default: str) -> Preset:
    options = study.options
    preset = PRESETS[options.settings or default]
    given = {name: getattr(options, name) for name in ("network", "classes", "samples", "merge")}
    changes = {name: value for name, value in given.items() if value}
    return replace(preset, settings=replace(preset.settings, **changes))


def _sweep(study: Study, preset: Preset, changes: Sequence[dict[str, Any]]) -> list[Row]:
    rows = []
    for place, change in enumerate(changes):

        def measure(
            trainer: Trainer, change: Row = change, left: int = len(changes) - place
        ) -> Row:
            changed = replace(preset, settings=replace(preset.settings, **change))
            network, figures = _train(study, trainer, changed, STL10, left)
            return figures | _scores(study, network, preset, STL10)

        point = study.point(", ".join(f"{key} {value}" for key, value in change.items()), measure)
        rows.append(change | _accuracy(point.pop(protocols.STL10.name)[:, 0]) | _figures(point))
    return rows


def _train(
    study: Study, trainer: Trainer, preset: Preset, test: Test, points_left: int
) -> tuple[Network, Row]:
    pixels, settings = _unlabeled(study), preset.settings
    budget = Budget(steps=preset.steps)
    if study.shortened:
        budget = study.budget(points_left, lambda: _seconds_to_score(study, preset, test))
    return train_exemplar(trainer, pixels, study.data.preprocessing, settings, budget)


def _unlabeled(study: Study) -> Tensor:
    study.data.held_out()  # without it, the protocol would fail only after the training
    unlabeled = study.data.unlabeled
    return torch.from_numpy(study.data.train.pixels if unlabeled is None else unlabeled)


def _features(
    study: Study, network: Network, preset: Preset, test: Test, pixels: np.ndarray
) -> Tensor:
    device = study.trainer.hardware.device
    pyramid = preset.features(network, test.grids, mirror=not test.aligned)
    if pixels.shape[1] < test.size:
        pyramid = nn.Sequential(nn.Upsample(test.size, mode="bilinear"), pyramid)
    images = torch.from_numpy(pixels).to(device)
    with study.trainer.hardware.autocast():
        return compute_outputs(pyramid.to(device), images, study.data.preprocessing).float()


def _scores(study: Study, network: Network, preset: Preset, test: Test) -> Row:
    splits = [split for split in (study.data.train, study.data.test) if split]
    features = torch.cat([_features(study, network, preset, test, s.pixels) for s in splits])
    return {p.name: p.scores(features, study.data, study.trainer.seed) for p in test.protocols}


def _seconds_to_score(study: Study, preset: Preset, test: Test) -> float:
    data, settings = study.data, preset.settings
    network = Network(settings.network, bands=data.preprocessing.bands, size=settings.view)
    features = study.seconds_to_apply(
        lambda sample: _features(study, network, preset, test, sample.pixels),
        images=len(data.train) + len(data.held_out()),
    )
    return features + sum(protocol.seconds for protocol in test.protocols)


def _accuracy(values: np.ndarray) -> Row:
    return mean_and_spread("accuracy", values)


def _figures(point: Arrays) -> Row:
    return {name: v.item() if "error" in name else round(v.item()) for name, v in point.items()}


def _method(study: Study, preset: Preset) -> str:
    source = "training images, without their labels" if study.data.unlabeled is None else "images"
    schedule = "a shortened schedule" if study.shortened else "the whole schedule"
    return (
        f"{preset.settings.network}, trained with {preset.description} on {schedule}, "
        f"from {len(_unlabeled(study)):,} {source}. The features have {preset.pooling} pooling."
        " The spread is that of the draws."
    )
