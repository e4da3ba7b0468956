"""DisturbLabel's experiments."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from fewlabel.augment import scale_pixels
from fewlabel.engine.budget import Budget
from fewlabel.engine.schedules import compute_trapezoid_factor
from fewlabel.engine.trainer import Trainer
from fewlabel.papers.benchmark import Split
from fewlabel.papers.context import ExperimentContext
from fewlabel.papers.disturb import presets as disturb_presets
from fewlabel.papers.disturb.presets import Preset
from fewlabel.papers.disturb.projection import ProjectionObjective
from fewlabel.papers.disturb.runner import Runner
from fewlabel.papers.disturb.training import (
    DisturbSettings,
    TrainingResult,
    compute_error,
    corrupt_labels,
)
from fewlabel.papers.figures import BarPlot, ImageGrid, LinePlot
from fewlabel.papers.results import Result, Row

_ALPHAS = (0.0, 0.05, 0.1, 0.2, 0.5)
_PAPER_BY_SHARE = {0.01: (0.1092, 0.0638), 0.1: (0.0283, 0.0189), 1.0: (0.0086, 0.0066)}
_ENSEMBLE = 5
_PROJECTED = 16


def compare_regularisers(context: ExperimentContext, preset: Preset) -> Result:
    """Compare none, Dropout, DisturbLabel and both, with and without augmentation (tables 2, 3)."""
    plain = preset.build_settings(context.options.network)
    if preset.grouped:
        plain = replace(plain, groups=disturb_presets.look_up_superclasses(context.data.classes))
    variants = _list_regularisers(plain, preset.alpha)
    if preset.grouped:
        variants["DisturbLabel, ungrouped"] = replace(variants["DisturbLabel"], groups=None)
    if preset.top_five:  # AlexNet always has Dropout, a little weaker beside DisturbLabel
        both = replace(variants["both"], network=plain.network.replace("D0.5", "D0.45"))
        variants = {"Dropout": variants["Dropout"], "both": both}
    augmentations = [True] if preset.top_five else [False, True]
    if context.options.plain:
        augmentations = [False]
    runner, rows = Runner(context, len(variants) * len(augmentations)), []
    for augmented in augmentations:
        images = "augmented" if augmented else "plain"
        for name, settings in variants.items():
            if augmented:
                crop = min(preset.crop, context.data.preprocessing.size)
                settings = replace(settings, crop=crop, flips=preset.flips)
            results = runner.run_seeds(f"{name}, {images}", settings)
            row = {"regulariser": name, "images": images, "alpha": settings.alpha}
            row["paper"] = preset.paper.get(
                (context.options.network or preset.network, name, augmented)
            )
            row |= runner.summarise(results)
            if preset.top_five:
                row["top_five_error"] = runner.summarise(results, top=5)["error"]
                row["paper_top_five"] = preset.top_five[name] if row["paper"] else None
            rows.append(row)
    return _build_comparison(
        "with Dropout and without", rows, ["regulariser", "images"], runner.describe_method(plain)
    )


def sweep_alpha(context: ExperimentContext) -> Result:
    """Measure the test error against the noise rate (figures 3 and 9)."""
    plain, _ = _choose_lenet(context)
    runner, rows = Runner(context, 2 * len(_ALPHAS)), []
    for dropout, name in ((False, "without Dropout"), (True, "with Dropout")):
        for alpha in _ALPHAS:
            row = runner.run_and_summarise(
                f"alpha {alpha}, {name}", replace(plain, alpha=alpha, dropout=dropout)
            )
            rows.append({"network": name, "alpha": alpha, **row})
    figure = LinePlot(x="alpha", y="error", series="network", spread="spread")
    return Result(
        title="DisturbLabel: the noise rate",
        method=runner.describe_method(plain),
        rows=rows,
        figure=[figure],
    )


def record_curves(context: ExperimentContext) -> Result:
    """Record training and test error (figure 5), against true labels, on up to 5,000 images."""
    plain, alpha = _choose_lenet(context)
    variants = _list_regularisers(plain, alpha)
    runner = Runner(context, len(variants))
    rows = [
        {"regulariser": name, "step": int(step), "training_error": train, "test_error": test}
        for name, settings in variants.items()
        for step, train, test in runner.run(name, settings, curve=True)["curve"].tolist()
        if not np.isnan(step)
    ]
    return Result(
        title="DisturbLabel: training and test error",
        method=runner.describe_method(plain),
        rows=rows,
        figure=[
            LinePlot(x="step", y=y, series="regulariser") for y in ("training_error", "test_error")
        ],
    )


def compare_soft_labels(context: ExperimentContext) -> Result:
    """Compare DisturbLabel with label smoothing (section 4.1)."""
    plain, alpha = _choose_lenet(context)
    variants = {
        "none": plain,
        "soft labels": replace(plain, alpha=alpha, soft_labels=True),
        "DisturbLabel": replace(plain, alpha=alpha),
    }
    runner = Runner(context, len(variants), seeds=3)
    rows = [
        {"regulariser": name, **runner.run_and_summarise(name, settings)}
        for name, settings in variants.items()
    ]
    return _build_comparison(
        "against soft labels", rows, ["regulariser"], runner.describe_method(plain)
    )


def compare_ensemble(context: ExperimentContext) -> Result:
    """Compare DisturbLabel with an ensemble trained on fixed noisy labels (section 4.2)."""
    plain, alpha = _choose_lenet(context)
    runner = Runner(context, 2 + _ENSEMBLE)
    rows = [
        {"model": name, **runner.run_and_summarise(name, replace(plain, alpha=rate))}
        for name, rate in (("none", 0.0), ("DisturbLabel", alpha))
    ]

    def add_label_noise(train: Split, rng: np.random.Generator) -> Split:
        return replace(train, labels=corrupt_labels(train.labels, alpha, rng))

    members = [
        runner.run("Fixed noisy set", plain, seed, images=add_label_noise)
        for seed in range(_ENSEMBLE)
    ]
    rows.append({"model": "one network on a fixed noisy set", **runner.summarise(members)})
    for count in range(2, _ENSEMBLE + 1):
        together = sum(member["probabilities"] for member in members[:count])
        error = compute_error(np.asarray(together), context.data.require_test().labels)
        rows.append({"model": f"{count} of those, averaged", "error": error})
    return _build_comparison(
        "against an explicit ensemble", rows, ["model"], runner.describe_method(plain)
    )


def sweep_data_share(context: ExperimentContext) -> Result:
    """Train on 1%, 10% and all of the training set, for equally many steps (section 4.3)."""
    plain, alpha = _choose_lenet(context)
    is_the_papers = plain == disturb_presets.MNIST.build_settings()

    def subsample(share: float, train: Split, rng: np.random.Generator) -> Split:
        members = train.shuffle_by_class(rng)
        return train[np.concatenate([rows[: max(1, round(share * len(rows)))] for rows in members])]

    runner, rows = Runner(context, 2 * len(_PAPER_BY_SHARE), seeds=3), []
    for share, paper in _PAPER_BY_SHARE.items():
        for name, rate, theirs in zip(("none", "DisturbLabel"), (0.0, alpha), paper, strict=True):
            data = f"{share:.0%} of the data"
            row = runner.run_and_summarise(
                f"{name}, {data}", replace(plain, alpha=rate), images=partial(subsample, share)
            )
            rows.append(
                {
                    "data": data,
                    "regulariser": name,
                    "paper": theirs if is_the_papers else None,
                    **row,
                }
            )
    return _build_comparison(
        "with little data", rows, ["data", "regulariser"], runner.describe_method(plain)
    )


def project_labels(context: ExperimentContext) -> Result:
    """Find the change to an image that acts as disturbing its label does (section 4.3)."""
    plain, alpha = _choose_lenet(context)
    preprocessing, runner = context.data.preprocessing, Runner(context, 1)

    def project(trainer: Trainer, trained: TrainingResult) -> Row:
        with trainer.fork_rng("Disturbing") as rng:
            rows = rng.choice(len(context.data.train), _PROJECTED)
            true, disturbed = (
                context.data.train.labels,
                corrupt_labels(context.data.train.labels, 1, rng),
            )
        device = trainer.hardware.device
        images = scale_pixels(torch.from_numpy(context.data.train.pixels[rows]), preprocessing).to(
            device
        )
        labels = (torch.from_numpy(both[rows]).to(device) for both in (true, disturbed))
        objective = ProjectionObjective(trained.classifier, images, *labels)
        optimiser = torch.optim.Adam(objective.parameters(), lr=0.01)
        trainer.train(
            "Projecting", objective, [optimiser], compute_trapezoid_factor, Budget(steps=100)
        )
        moved = objective.images.detach()
        with torch.no_grad():
            before, after = (trained.classifier(x).softmax(dim=1).cpu() for x in (images, moved))
        return {
            "images": torch.stack([images, moved]).cpu().numpy(),
            "labels": np.stack([true[rows], disturbed[rows]], axis=1),
            "outputs": torch.stack([before, after], dim=1).numpy(),
        }

    found = runner.run("Projection", replace(plain, alpha=alpha), analyse=project)
    rows = [
        {
            "true_class": true,
            "disturbed_class": disturbed,
            "true_share_before": float(before[true]),
            "true_share_after": float(after[true]),
            "disturbed_share_before": float(before[disturbed]),
            "disturbed_share_after": float(after[disturbed]),
        }
        for (true, disturbed), (before, after) in zip(
            found["labels"].tolist(), found["outputs"], strict=True
        )
    ]
    images, moved = found["images"]
    panels = {"Images": images, "Projected": moved, "Difference": 0.5 + moved - images}
    return Result(
        title="DisturbLabel: a disturbed label, projected into the image",
        method=runner.describe_method(plain),
        rows=rows,
        figure=[ImageGrid(caption=name, images=shown, columns=4) for name, shown in panels.items()],
    )


def _choose_lenet(context: ExperimentContext) -> tuple[DisturbSettings, float]:
    """Return the paper's LeNet and alpha: MNIST's for grey images, and CIFAR-10's for others."""
    preset = (
        disturb_presets.MNIST if context.data.preprocessing.bands == 1 else disturb_presets.CIFAR10
    )
    return preset.build_settings(context.options.network), preset.alpha


def _list_regularisers(plain: DisturbSettings, alpha: float) -> dict[str, DisturbSettings]:
    return {
        "none": plain,
        "Dropout": replace(plain, dropout=True),
        "DisturbLabel": replace(plain, alpha=alpha),
        "both": replace(plain, dropout=True, alpha=alpha / 2),
    }


def _build_comparison(title: str, rows: list[Row], names: list[str], method: str) -> Result:
    figure = BarPlot(names=names, y="error")
    return Result(title=f"DisturbLabel {title}", method=method, rows=rows, figure=[figure])
