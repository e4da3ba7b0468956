"""The commands that apply a model to images."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fewlabel.cli.common import (
    DATA_HELP,
    Device,
    Images,
    LabelColumn,
    ModelFolder,
    Overwrite,
    PathColumn,
    Quiet,
    Stack,
    begin,
    check_suffix,
    options_from,
)
from fewlabel.errors import FewlabelError, counted
from fewlabel.options import Reading

if TYPE_CHECKING:
    import torch

    from fewlabel.evaluation import Evaluation
    from fewlabel.model import Model


def predict(
    context: typer.Context,
    model: ModelFolder,
    images: Images,
    out: Annotated[Path, Option(metavar="FILE.csv", help="The table to write.")],
    path_column: PathColumn = None,
    stack: Stack = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Write each image's path, label, confidence and error."""
    _check_out(out, (".csv", ".tsv"), images, overwrite=overwrite)
    reporter = begin(quiet=quiet)
    from fewlabel.data.sources import find_images
    from fewlabel.data.tables import paths_for, write_table
    from fewlabel.outputs import staged

    loaded, hardware, reading = _load(context, model, device)
    predictions = loaded.predict(find_images(images, reporter, None, reading), hardware, reporter)
    paths = paths_for(out, (row.path for row in predictions))
    rows = (
        (path, "", "", row.error)
        if row.error
        else (path, str(row.label), f"{row.confidence:.4f}", "")
        for path, row in zip(paths, predictions, strict=True)
    )
    with staged(out) as draft:
        write_table(draft, ("path", "label", "confidence", "error"), rows)
    if failed := sum(row.error is not None for row in predictions):
        reporter.warn(f"{counted(failed, 'image')} could not be used; the column error says why.")
    reporter.say(f"Wrote {counted(len(predictions), 'row')} to {out}.")


def evaluate(
    context: typer.Context,
    model: ModelFolder,
    data: Annotated[Path, Argument(metavar="DATA", help=DATA_HELP)],
    as_json: Annotated[
        bool, Option("--json", help="Print JSON, with the confusion matrix.")
    ] = False,
    path_column: PathColumn = None,
    label_column: LabelColumn = None,
    stack: Stack = None,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Score a classifier on labeled images."""
    reporter = begin(quiet=quiet)
    from fewlabel import evaluation
    from fewlabel.data.sources import find_labeled

    loaded, hardware, reading = _load(context, model, device)
    entries = find_labeled(data, None, "test", reporter, reading)
    scores = evaluation.evaluate(loaded, entries, hardware, reporter)
    typer.echo(json.dumps(asdict(scores)) if as_json else _as_text(scores))


def embed(
    context: typer.Context,
    model: ModelFolder,
    images: Images,
    out: Annotated[Path, Option(metavar="FILE.npz", help="The array file to write.")],
    path_column: PathColumn = None,
    stack: Stack = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Write the images' paths and embeddings."""
    _check_out(out, (".npz",), images, overwrite=overwrite)
    reporter = begin(quiet=quiet)
    import numpy as np

    from fewlabel.data.reader import describe
    from fewlabel.data.sources import find_images
    from fewlabel.data.tables import paths_for
    from fewlabel.outputs import staged

    loaded, hardware, reading = _load(context, model, device)
    outputs = loaded.embed(find_images(images, reporter, None, reading), hardware, reporter)
    paths = paths_for(out, (entry.name for entry in outputs.entries))
    with staged(out) as draft, draft.open("wb") as file:
        np.savez(file, paths=paths, embeddings=outputs.values)
    if outputs.failures:
        reporter.warn(describe(outputs.failures))
    reporter.say(f"Wrote {counted(len(paths), 'embedding')} to {out}.")


def _check_out(out: Path, suffixes: tuple[str, ...], source: Path, *, overwrite: bool) -> None:
    from fewlabel.outputs import check_file

    check_suffix(out, *suffixes)
    if out.resolve() == source.resolve():
        raise FewlabelError(f"{out} is also the input, which would be lost. Choose another name.")
    check_file(out, overwrite=overwrite)


def _load(
    context: typer.Context, folder: Path, device: str
) -> "tuple[Model, torch.device, Reading]":
    from fewlabel.engine.hardware import Hardware
    from fewlabel.model_folder import load_model

    reading = options_from(context, Reading)
    return load_model(folder).with_stack(reading.stack), Hardware.choose(device).device, reading


def _as_text(scores: "Evaluation") -> str:
    def share(value: float | None) -> str:
        return "-" if value is None else f"{value:.1%}"

    width = max(map(len, ["class", *scores.classes]))
    table = [("class", "images", "recall", "precision")] + [
        (name, f"{score.images:,}", share(score.recall), share(score.precision))
        for name, score in scores.per_class.items()
    ]
    summary = (
        f"Accuracy {share(scores.accuracy)} on {counted(scores.images, 'image')}; "
        f"balanced accuracy {share(scores.balanced_accuracy)}\n"
    )
    if scores.overlap:
        summary += (
            f"Overlap: it was trained on {scores.overlap:,} of them; "
            f"accuracy on the rest {share(scores.accuracy_without_overlap)}\n"
        )
    if scores.unlabeled_overlap:
        summary += f"Overlap: it saw {scores.unlabeled_overlap:,} of them without a label\n"
    return "\n".join([summary, *(f"{a:<{width}}{b:>9}{c:>9}{d:>11}" for a, b, c, d in table)])
