"""DisturbLabel's experiments."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from fewlabel.augment import scale_pixels
from fewlabel.engine.budget import Budget
from fewlabel.engine.schedules import trapezoid
from fewlabel.engine.trainer import Trainer
from fewlabel.objectives.disturb_label import falsify
from fewlabel.papers.datasets import Split
from fewlabel.papers.disturb import presets as disturb_presets
from fewlabel.papers.disturb.presets import Preset
from fewlabel.papers.disturb.projection import Projection
from fewlabel.papers.disturb.runs import Runs
from fewlabel.papers.disturb.training import DisturbSettings, Trained, error_of
from fewlabel.papers.figures import Bars, Lines, Pictures
from fewlabel.papers.results import Result, Row
from fewlabel.papers.study import Study

_ALPHAS = (0.0, 0.05, 0.1, 0.2, 0.5)
_PAPER_BY_SHARE = {0.01: (0.1092, 0.0638), 0.1: (0.0283, 0.0189), 1.0: (0.0086, 0.0066)}
_ENSEMBLE = 5
_PROJECTED = 16


def regularisers(study: Study, preset: Preset) -> Result:
    """Tables 2 and 3: none, Dropout, DisturbLabel and both, without and with augmentation."""
    plain = preset.settings(study.options.network)
    if preset.grouped:
        plain = replace(plain, groups=disturb_presets.cifar100_groups(study.data.classes))
    variants = _regularised(plain, preset.alpha)
    if preset.grouped:
        variants["DisturbLabel, ungrouped"] = replace(variants["DisturbLabel"], groups=None)
    if preset.top_five:  # AlexNet always has Dropout, a little weaker beside DisturbLabel
        both = replace(variants["both"], network=plain.network.replace("D0.5", "D0.45"))
        variants = {"Dropout": variants["Dropout"], "both": both}
    augmentations = (True,) if preset.top_five else (False, True)
    runs, rows = Runs(study, len(variants) * len(augmentations)), []
    for augmented in augmentations:
        images = "augmented" if augmented else "plain"
        for name, settings in variants.items():
            if augmented:
                crop = min(preset.crop, study.data.preprocessing.size)
                settings = replace(settings, crop=crop, flips=preset.flips)
            results = runs.repeated(f"{name}, {images}", settings)
            row = {"regulariser": name, "images": images, "alpha": settings.alpha}
            row["paper"] = preset.paper.get(
                (study.options.network or preset.network, name, augmented)
            )
            row |= runs.summary(results)
            if preset.top_five:
                row["top_five_error"] = runs.summary(results, top=5)["error"]
                row["paper_top_five"] = preset.top_five[name] if row["paper"] else None
            rows.append(row)
    return _compared(
        "with Dropout and without", rows, ["regulariser", "images"], runs.method(plain)
    )


def alpha_sweep(study: Study) -> Result:
    """Figures 3 and 9."""
    plain, _ = _lenet(study)
    runs, rows = Runs(study, 2 * len(_ALPHAS)), []
    for dropout, name in ((False, "without Dropout"), (True, "with Dropout")):
        for alpha in _ALPHAS:
            row = runs.row(f"alpha {alpha}, {name}", replace(plain, alpha=alpha, dropout=dropout))
            rows.append({"network": name, "alpha": alpha, **row})
    figure = Lines(x="alpha", y="error", series="network", spread="spread")
    return Result(
        title="DisturbLabel: the noise rate", method=runs.method(plain), rows=rows, figure=[figure]
    )


def curves(study: Study) -> Result:
    """Figure 5. The errors are in eval mode, against true labels, on at most 5,000 images each."""
    plain, alpha = _lenet(study)
    variants = _regularised(plain, alpha)
    runs = Runs(study, len(variants))
    rows = [
        {"regulariser": name, "step": int(step), "training_error": train, "test_error": test}
        for name, settings in variants.items()
        for step, train, test in runs.run(name, settings, curve=True)["curve"].tolist()
        if not np.isnan(step)
    ]
    return Result(
        title="DisturbLabel: training and test error",
        method=runs.method(plain),
        rows=rows,
        figure=[
            Lines(x="step", y=y, series="regulariser") for y in ("training_error", "test_error")
        ],
    )


def soft_labels(study: Study) -> Result:
    """Section 4.1."""
    plain, alpha = _lenet(study)
    variants = {
        "none": plain,
        "soft labels": replace(plain, alpha=alpha, soft_labels=True),
        "DisturbLabel": replace(plain, alpha=alpha),
    }
    runs = Runs(study, len(variants), seeds=3)
    rows = [
        {"regulariser": name, **runs.row(name, settings)} for name, settings in variants.items()
    ]
    return _compared("against soft labels", rows, ["regulariser"], runs.method(plain))


def ensemble(study: Study) -> Result:
    """Section 4.2."""
    plain, alpha = _lenet(study)
    runs = Runs(study, 2 + _ENSEMBLE)
    rows = [
        {"model": name, **runs.row(name, replace(plain, alpha=rate))}
        for name, rate in (("none", 0.0), ("DisturbLabel", alpha))
    ]

    def noisy(train: Split, rng: np.random.Generator) -> Split:
        return replace(train, labels=falsify(train.labels, alpha, rng))

    members = [runs.run("Fixed noisy set", plain, seed, images=noisy) for seed in range(_ENSEMBLE)]
    rows.append({"model": "one network on a fixed noisy set", **runs.summary(members)})
    for count in range(2, _ENSEMBLE + 1):
        together = sum(member["probabilities"] for member in members[:count])
        error = error_of(np.asarray(together), study.data.held_out().labels)
        rows.append({"model": f"{count} of those, averaged", "error": error})
    return _compared("against an explicit ensemble", rows, ["model"], runs.method(plain))


def shares(study: Study) -> Result:
    """Section 4.3: 1%, 10% and all of the training set, for the same number of steps."""
    plain, alpha = _lenet(study)
    is_the_papers = plain == disturb_presets.MNIST.settings()

    def part(share: float, train: Split, rng: np.random.Generator) -> Split:
        members = train.of_each_class(rng)
        return train[np.concatenate([rows[: max(1, round(share * len(rows)))] for rows in members])]

    runs, rows = Runs(study, 2 * len(_PAPER_BY_SHARE), seeds=3), []
    for share, paper in _PAPER_BY_SHARE.items():
        for name, rate, theirs in zip(("none", "DisturbLabel"), (0.0, alpha), paper, strict=True):
            data = f"{share:.0%} of the data"
            row = runs.row(
                f"{name}, {data}", replace(plain, alpha=rate), images=partial(part, share)
            )
            rows.append(
                {
                    "data": data,
                    "regulariser": name,
                    "paper": theirs if is_the_papers else None,
                    **row,
                }
            )
    return _compared("with little data", rows, ["data", "regulariser"], runs.method(plain))


def projection(study: Study) -> Result:
    """Section 4.3: the change to an image that does what disturbing its label does."""
    plain, alpha = _lenet(study)
    preprocessing, runs = study.data.preprocessing, Runs(study, 1)

    def project(trainer: Trainer, trained: Trained) -> Row:
        with trainer.seeded("Disturbing") as rng:
            rows = rng.choice(len(study.data.train), _PROJECTED)
            true, disturbed = study.data.train.labels, falsify(study.data.train.labels, 1, rng)
        device = trainer.hardware.device
        images = scale_pixels(torch.from_numpy(study.data.train.pixels[rows]), preprocessing).to(
            device
        )
        labels = (torch.from_numpy(both[rows]).to(device) for both in (true, disturbed))
        objective = Projection(trained.classifier, images, *labels)
        optimiser = torch.optim.Adam(objective.parameters(), lr=0.01)
        trainer.train("Projecting", objective, [optimiser], trapezoid, Budget(steps=100))
        moved = objective.images.detach()
        with torch.no_grad():
            before, after = (trained.classifier(x).softmax(dim=1).cpu() for x in (images, moved))
        return {
            "images": torch.stack([images, moved]).cpu().numpy(),
            "labels": np.stack([true[rows], disturbed[rows]], axis=1),
            "outputs": torch.stack([before, after], dim=1).numpy(),
        }

    found = runs.run("Projection", replace(plain, alpha=alpha), then=project)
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
        method=runs.method(plain),
        rows=rows,
        figure=[Pictures(caption=name, images=shown, columns=4) for name, shown in panels.items()],
    )


def _lenet(study: Study) -> tuple[DisturbSettings, float]:
    """The paper's LeNet and alpha: MNIST's for grey images, and CIFAR-10's for others."""
    preset = (
        disturb_presets.MNIST if study.data.preprocessing.bands == 1 else disturb_presets.CIFAR10
    )
    return preset.settings(study.options.network), preset.alpha


def _regularised(plain: DisturbSettings, alpha: float) -> dict[str, DisturbSettings]:
    return {
        "none": plain,
        "Dropout": replace(plain, dropout=True),
        "DisturbLabel": replace(plain, alpha=alpha),
        "both": replace(plain, dropout=True, alpha=alpha / 2),
    }


def _compared(title: str, rows: list[Row], names: list[str], method: str) -> Result:
    figure = Bars(names=names, y="error")
    return Result(title=f"DisturbLabel {title}", method=method, rows=rows, figure=[figure])
