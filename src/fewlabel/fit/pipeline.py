"""`fit` and `pretrain`, from a list of images to a model."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from fewlabel import __version__
from fewlabel.config import Options
from fewlabel.data.images import Entry
from fewlabel.engine.trainer import check_finite
from fewlabel.errors import FewlabelError
from fewlabel.fit.context import RunContext
from fewlabel.fit.cross_validation import HeldOut, cross_validate
from fewlabel.fit.early_exit import fit_early_exit
from fewlabel.fit.encoders import Encoder
from fewlabel.fit.findings import Findings, Trained
from fewlabel.fit.labels import Labels
from fewlabel.fit.novelty import fit_novelty
from fewlabel.fit.preparation import PreparedRun, prepare_run
from fewlabel.fit.reading import group_labels
from fewlabel.fit.self_training import Student, train_student
from fewlabel.fit.stacking import Teacher, build_teachers, plan_pool, sample_probed_labels
from fewlabel.fit.validation import announce_estimate, calibrate, estimate_pool_shares
from fewlabel.inference.fingerprints import Fingerprints
from fewlabel.inference.head import Head
from fewlabel.inference.model import Model, Seen
from fewlabel.models.ensemble import Ensemble
from fewlabel.models.near_copies import shrink_to_grey
from fewlabel.progress import Reporter


def train(
    entries: list[Entry], options: Options, reporter: Reporter, started: float, *, labeled: bool
) -> Trained:
    """Run `fit` if `labeled`, and else `pretrain`, with no checkpoints."""
    return train_model(prepare_run(entries, options, reporter, started, None, labeled=labeled))


def train_model(prepared: PreparedRun) -> Trained:
    """Run `fit` or `pretrain` on images that have been read."""
    return (fit if prepared.labeled else pretrain)(prepared.context, prepared.encoders)


def fit(run: RunContext, encoders: list[Encoder]) -> Trained:
    """Train a classifier from a few labels and any unlabeled images."""
    # 1. Group the labels that must stay in one fold, such as near-copies.
    labels = group_labels(run.images, run.trainer.reporter, run.trainer.process_group)
    probed = sample_probed_labels(run, labels)

    # 2. Each encoder prepares itself, within its share of the budget.
    for encoder in encoders:
        run.plan.stages |= encoder.plan_stages(run, probed)
    run.plan.stages |= plan_pool(run)
    for encoder in encoders:
        encoder.prepare(run, probed)

    # 3. Out-of-fold predictions of linear probes weigh the encoders into a teacher.
    teacher, final = build_teachers(run, encoders, probed)

    # 4. The final model learns the labels and the teacher's pseudo-labels.
    held_out = cross_validate(run, teacher, final, probed)
    student = train_student(run, final, teacher.score_pool(), labels, probed)

    # 5. Calibrate it, estimate its accuracy, and learn which images are unfamiliar.
    held_out = calibrate(student.head, held_out, run.trainer.process_group)
    student.head.early_exit = fit_early_exit(student.network, student.head, student.pool)
    estimate = announce_estimate(held_out, run.trainer.reporter)
    shares = estimate_pool_shares(student, estimate, run.trainer.reporter)
    novelty, pool_novelty = fit_novelty(run, final, student, probed)

    settings = _summarise(run, final.shares) | {
        "weights": {encoder.name: round(share, 3) for encoder, share in final.shares.items()},
        "pseudo_labels": student.pseudo_labels,
        "estimate": estimate and asdict(estimate),
    }
    model = replace(
        _assemble_model(run, student.network, student.head, labels, settings),
        shares=shares,
        confusion=held_out.confusion if estimate else None,
        novelty=novelty,
    )
    return Trained(model, _collect_findings(run, final, student, probed, held_out, pool_novelty))


def pretrain(run: RunContext, encoders: list[Encoder]) -> Trained:
    """Learn features from images without labels."""
    if len(run.images.entries) < 2:
        raise FewlabelError("Found only one image. Pretraining tells images apart, so needs more.")
    for encoder in encoders:
        run.plan.stages |= encoder.plan_stages(run, None)
    for encoder in encoders:
        encoder.prepare(run, None)
    network = Ensemble(encoder.build_branch(run.images.preprocessing.size) for encoder in encoders)
    return Trained(_assemble_model(run, network.eval(), None, None, _summarise(run, encoders)))


def _summarise(run: RunContext, encoders: Iterable[Encoder]) -> dict[str, Any]:
    """Record what the user and the encoders chose, and the steps of each stage."""
    settings: dict[str, Any] = {"seed": run.options.seed}
    for encoder in encoders:
        settings |= encoder.summarise()
    steps = {stage: points[-1][0] for stage, points in run.trainer.curves.items() if points}
    versions = {"fewlabel": __version__, "PyTorch": str(torch.__version__)}
    options = run.options.export_user_choices()
    return settings | {"steps": steps, "options": options, "versions": versions}


def _assemble_model(
    run: RunContext,
    network: Ensemble,
    head: Head | None,
    labels: Labels | None,
    settings: dict[str, Any],
) -> Model:
    hashes, seen = run.images.hashes, run.start.seen if run.start else Seen()
    fingerprints = run.start.fingerprints if run.start else None
    if labels:
        grey = shrink_to_grey(run.images.pixels, labels.images)
        fingerprints = Fingerprints.fit(grey, labels.indices, fingerprints)
    model = Model(
        preprocessing=run.images.preprocessing,
        network=network,
        head=head,
        classes=labels.classes if labels else [],
        settings=settings,
        seen=seen.add(hashes, labeled=hashes[labels.images] if labels else hashes[:0]),
        image_shape=run.image_shape,
        fingerprints=fingerprints,
    )
    check_finite("Training", model.collect_modules().state_dict().values())
    return model


def _collect_findings(
    run: RunContext,
    teacher: Teacher,
    student: Student,
    labels: Labels,
    held_out: HeldOut,
    pool_novelty: Tensor,
) -> Findings:
    examples = (encoder.draw_examples(run, labels) for encoder in teacher.shares)
    return Findings(
        entries=run.images.entries,
        hashes=run.images.hashes,
        left_out={entry.name: reason for entry, reason in run.images.failures.items()},
        labels=labels,
        features=student.features,
        held_out=held_out,
        novelty=dict(zip(teacher.pool.tolist(), pool_novelty.tolist(), strict=False)),
        augmentations=next(filter(None, examples), None),
        curves=run.trainer.curves,
    )
