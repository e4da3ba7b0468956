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
from fewlabel.inference.model import Model
from fewlabel.inference.model_folder import load_model
from fewlabel.inference.runtime import compute_outputs
from fewlabel.models.ensemble import Branch, Ensemble
from fewlabel.models.network import Network
from fewlabel.papers.benchmark import Split
from fewlabel.papers.context import ExperimentContext, summarise_values
from fewlabel.papers.exemplar import protocols
from fewlabel.papers.exemplar.presets import PRESETS, Preset
from fewlabel.papers.exemplar.protocols import Protocol
from fewlabel.papers.exemplar.training import train_exemplar
from fewlabel.papers.figures import BarPlot, LinePlot
from fewlabel.papers.results import Result, Row

_CLASS_COUNTS = (50, 100, 250, 500, 1000, 2000, 4000, 8000, 16000, 32000)
_SAMPLE_COUNTS = (1, 2, 4, 8, 16, 32, 64, 100)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How features are scored on one data set: image side, journal's pooling grids, protocols."""

    size: int
    grids: Sequence[int]
    protocols: Sequence[Protocol]
    aligned: bool = False  # whether the objects of a class face one way


STL10 = Evaluation(size=96, grids=(2,), protocols=[protocols.STL10])
CIFAR10 = Evaluation(size=64, grids=(2,), protocols=[protocols.CIFAR10_REDUCED, protocols.CIFAR10])
CALTECH101 = Evaluation(size=150, grids=(1, 2, 4), protocols=[protocols.CALTECH101], aligned=True)


def evaluate_features(context: ExperimentContext, evaluation: Evaluation) -> Result:
    """Score features, trained here or taken from --init, by a data set's protocols (table 1)."""
    options = context.options
    trained: Row = {}
    if options.init:
        model = load_model(Path(options.init))
        preset = _choose_preset(context, model.settings.get("preset", "best"))
    elif evaluation is CALTECH101:
        raise FewlabelError(
            "Any image of this data set may be drawn for testing, so none may be trained on. "
            "Give features from other images with --init, such as exemplar-stl10's DIR/model."
        )
    else:
        chosen = options.settings or ("surrogate" if options.samples or options.merge else "best")
        preset = _choose_preset(context, chosen)
        # Outside `run_once`, so that a resumed run gets the network back from its checkpoint.
        network, trained = _train(context, context.trainer, preset, evaluation, points_left=1)
        preprocessing = context.data.preprocessing
        ensemble = Ensemble(
            [Branch("scratch", network, source=preprocessing.size, size=preprocessing.size)]
        )
        model = Model(preprocessing=preprocessing, network=ensemble, settings={"preset": chosen})
    networks = [b.network for b in model.network.branches if isinstance(b.network, Network)]
    if not networks:
        raise FewlabelError("A backbone from timm has no pyramid features. Use another model.")
    if model.preprocessing.bands != context.data.preprocessing.bands:
        raise FewlabelError("The model of --init takes other bands than the images of DATA have.")
    scores = context.run_once("Scoring", lambda _: _score(context, networks[0], preset, evaluation))
    rows = []
    for protocol in evaluation.protocols:
        overall, by_class = scores[protocol.name].T
        rows.append(
            {"protocol": protocol.name, **_summarise_accuracy(overall), "paper": protocol.paper}
        )
        if protocol.paper_by_class:
            name = f"{protocol.name}, mean over classes"
            rows.append(
                {
                    "protocol": name,
                    **_summarise_accuracy(by_class),
                    "paper": protocol.paper_by_class,
                }
            )
    summary = {
        "accuracy": rows[0]["accuracy"],
        "draws": scores[evaluation.protocols[0].name][:, 0].tolist(),
    }
    method = f"The features are those of --init, with {preset.pooling} pooling."
    if trained:
        summary |= trained | {"settings": asdict(preset.settings)}
        method = _describe_method(context, preset)
    return Result(
        title="Exemplar-CNN: accuracy of a linear SVM on frozen features",
        method=method + "".join(p.describe_departure(context.data) for p in evaluation.protocols),
        rows=rows,
        figure=[BarPlot(names=["protocol"], y="accuracy")],
        summary=summary,
        model=model if trained else None,
    )


def sweep_classes(context: ExperimentContext) -> Result:
    """Measure the accuracy against the number of surrogate classes (figure 3)."""
    preset = _choose_preset(context, "surrogate")
    counts = [count for count in _CLASS_COUNTS if count <= (context.options.classes or count)]
    if not counts:
        raise FewlabelError(f"This sweep starts at {_CLASS_COUNTS[0]} classes. Raise --classes.")
    changes = [{"classes": count, "samples": context.options.samples or 100} for count in counts]
    return Result(
        title="Exemplar-CNN: the number of surrogate classes",
        method=_describe_sweep(context, preset),
        rows=_sweep(context, preset, changes),
        figure=[
            LinePlot(x="classes", y="accuracy", spread="spread", log_x=True),
            LinePlot(x="classes", y="surrogate_error", log_x=True),
        ],
    )


def sweep_samples(context: ExperimentContext) -> Result:
    """Measure the accuracy against the number of samples of each class (figure 4)."""
    preset = _choose_preset(context, "surrogate")

    def score_random_filters(trainer: Trainer) -> Row:
        with trainer.fork_rng("Network"):
            bands = context.data.preprocessing.bands
            network = Network(preset.settings.network, bands=bands, size=preset.settings.view)
            for name, weight in network.named_parameters():
                if weight.ndim > 1 or name.endswith("bias"):  # not a normalisation's gains
                    nn.init.normal_(weight, std=0.001 if weight.ndim > 1 else 0)
        network.measure_inputs(
            compute_outputs(
                nn.Identity(), _select_unlabeled(context)[:200], context.data.preprocessing
            )
        )
        return _score(context, network, preset, STL10)

    baseline = context.run_once("Random filters", score_random_filters)[protocols.STL10.name][:, 0]
    changes = [
        {"classes": classes, "samples": samples}
        for classes in (
            [context.options.classes] if context.options.classes else (1000, 2000, 4000)
        )
        for samples in _SAMPLE_COUNTS
        if samples <= (context.options.samples or samples)
    ]
    rows = [{"features": "random filters", "samples": 0, **_summarise_accuracy(baseline)}]
    for row in _sweep(context, preset, changes):
        rows.append({"features": f"{row.pop('classes')} classes", **row})
    return Result(
        title="Exemplar-CNN: the number of samples of each class",
        method=_describe_sweep(context, preset),
        rows=rows,
        figure=[
            LinePlot(x="samples", y="accuracy", series="features", spread="spread", log_x=True),
            LinePlot(x="samples", y="surrogate_error", series="features", log_x=True),
        ],
    )


def compare_merging(context: ExperimentContext) -> Result:
    """Measure the accuracy with and without merging similar surrogate classes."""
    preset = _choose_preset(context, "surrogate")
    rows = _sweep(context, preset, [{"merge": False}, {"merge": True}])
    return Result(
        title="Exemplar-CNN: merging similar surrogate classes",
        method=_describe_sweep(context, preset),
        rows=[{"classes": "merged" if row.pop("merge") else "one a seed", **row} for row in rows],
        figure=[BarPlot(names=["classes"], y="accuracy")],
    )


def _choose_preset(context: ExperimentContext, default: str) -> Preset:
    options = context.options
    preset = PRESETS[options.settings or default]
    given = {name: getattr(options, name) for name in ("network", "classes", "samples", "merge")}
    changes = {name: value for name, value in given.items() if value}
    return replace(preset, settings=replace(preset.settings, **changes))


def _sweep(
    context: ExperimentContext, preset: Preset, changes: Sequence[dict[str, Any]]
) -> list[Row]:
    rows = []
    for place, change in enumerate(changes):

        def measure(
            trainer: Trainer, change: Row = change, left: int = len(changes) - place
        ) -> Row:
            changed = replace(preset, settings=replace(preset.settings, **change))
            network, figures = _train(context, trainer, changed, STL10, left)
            return figures | _score(context, network, preset, STL10)

        name = ", ".join(f"{key} {value}" for key, value in change.items())
        point = context.run_once(name, measure)
        accuracy = _summarise_accuracy(point.pop(protocols.STL10.name)[:, 0])
        rows.append(change | accuracy | _round_figures(point))
        context.trainer.reporter.say(f"Accuracy with {name}: {accuracy['accuracy']:.1%}")
    return rows


def _train(
    context: ExperimentContext,
    trainer: Trainer,
    preset: Preset,
    evaluation: Evaluation,
    points_left: int,
) -> tuple[Network, Row]:
    pixels, settings = _select_unlabeled(context), preset.settings
    budget = Budget(steps=preset.steps)
    if context.shortened:
        budget = context.allot_budget(
            points_left, lambda: _estimate_scoring_seconds(context, preset, evaluation)
        )
    return train_exemplar(trainer, pixels, context.data.preprocessing, settings, budget)


def _select_unlabeled(context: ExperimentContext) -> Tensor:
    context.data.require_test()  # without it, the protocol would fail only after the training
    unlabeled = context.data.unlabeled
    return torch.from_numpy(context.data.train.pixels if unlabeled is None else unlabeled)


def _extract_features(
    context: ExperimentContext,
    network: Network,
    preset: Preset,
    evaluation: Evaluation,
    pixels: np.ndarray,
) -> Tensor:
    device = context.trainer.hardware.device
    pyramid = preset.build_extractor(network, evaluation.grids, mirror=not evaluation.aligned)
    if pixels.shape[1] < evaluation.size:
        pyramid = nn.Sequential(nn.Upsample(evaluation.size, mode="bilinear"), pyramid)
    images = torch.from_numpy(pixels).to(device)
    with context.trainer.hardware.autocast():
        return compute_outputs(pyramid.to(device), images, context.data.preprocessing).float()


def _score(
    context: ExperimentContext, network: Network, preset: Preset, evaluation: Evaluation
) -> Row:
    splits = [split for split in (context.data.train, context.data.test) if split]
    features = torch.cat(
        [_extract_features(context, network, preset, evaluation, s.pixels) for s in splits]
    )
    return {
        p.name: p.evaluate(features, context.data, context.trainer.seed)
        for p in evaluation.protocols
    }


def _estimate_scoring_seconds(
    context: ExperimentContext, preset: Preset, evaluation: Evaluation
) -> float:
    data, settings = context.data, preset.settings
    network = Network(settings.network, bands=data.preprocessing.bands, size=settings.view)

    def extract(sample: Split) -> Tensor:
        return _extract_features(context, network, preset, evaluation, sample.pixels)

    width = extract(data.train[:2]).shape[1]
    fitting = sum(protocol.estimate_seconds(width) for protocol in evaluation.protocols)
    extracting = context.estimate_seconds(extract, len(data.train) + len(data.require_test()))
    return extracting + fitting


def _summarise_accuracy(values: np.ndarray) -> Row:
    return summarise_values("accuracy", values)


def _round_figures(point: Arrays) -> Row:
    return {name: v.item() if "error" in name else round(v.item()) for name, v in point.items()}


def _describe_method(context: ExperimentContext, preset: Preset) -> str:
    source = "training images, without their labels" if context.data.unlabeled is None else "images"
    schedule = "a shortened schedule" if context.shortened else "the whole schedule"
    return (
        f"{preset.settings.network}, trained with {preset.description} on {schedule}, "
        f"from {len(_select_unlabeled(context)):,} {source}."
        f" The features have {preset.pooling} pooling. The spread is that of the draws."
    )


def _describe_sweep(context: ExperimentContext, preset: Preset) -> str:
    return _describe_method(context, preset) + protocols.STL10.describe_departure(context.data)
