"""The commands that apply a model to images."""

import json
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fewlabel.cli.common import (
    DATA_HELP,
    Images,
    ModelFolder,
    Quiet,
    begin,
    check_suffix,
    load,
    print_result,
)
from fewlabel.cli.options import add_options
from fewlabel.config import CommandOptions, JobOptions
from fewlabel.declarations import Scope
from fewlabel.errors import FewlabelError, format_count

if TYPE_CHECKING:
    from fewlabel.data.images import Label
    from fewlabel.inference.model import Prediction


@add_options(JobOptions)
def predict(
    model: ModelFolder,
    images: Images,
    out: Annotated[Path, Option(metavar="FILE.csv", help="The table to write, or - to print it.")],
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column for each class.")
    ] = False,
    threshold: Annotated[
        list[str] | None,
        Option(metavar="CLASS=P", help="Give CLASS from this probability up. Repeatable."),
    ] = None,
    sort_into: Annotated[
        Path | None, Option(metavar="DIR", help="Copy the images into a folder for each class.")
    ] = None,
    link: Annotated[
        bool, Option("--link", help="With --sort-into: link, and do not copy.")
    ] = False,
    *,
    options: JobOptions,
    quiet: Quiet = False,
) -> None:
    """Write each image's class and confidence, and whether it is unfamiliar."""
    prints = str(out) == "-"
    if not prints:
        check_suffix(out, ".csv", ".tsv")
    thresholds = dict(map(_parse_threshold, threshold or []))
    reporter = begin(quiet=quiet)
    from fewlabel.cli.jobs import open_job
    from fewlabel.data.tables import format_paths, format_table, write_table
    from fewlabel.inference.prediction_table import PredictionTable
    from fewlabel.inference.sorting import prepare_sorting

    # The table may lie in the folder to sort into, which must stay empty until the end.
    with open_job(model, images, None if prints else out, options, reporter, sort_into) as job:
        predictions = job.model.predict(
            job.entries, job.device, job.reporter, thresholds, job.checkpointer
        )
        if not job.is_first:
            deque(predictions, maxlen=0)  # computes this process's share
            return
        sort = prepare_sorting(job.entries, sort_into, link=link)
        table = PredictionTable(job.entries, job.model.classes if probabilities else [])
        labels = []

        def format_row(path: str, row: "Prediction") -> list[str]:
            labels.append(row.label)
            return table.format_row(path, row)

        paths = format_paths(out, (entry.name for entry in job.entries))
        rows: Iterable[list[str]] = starmap(format_row, zip(paths, predictions, strict=True))
        if sort_into:  # first, since the table may be meant to lie in that folder
            rows = [*rows]
            sort(labels)
        if job.output:
            with job.output.write() as draft:
                write_table(draft, table.header, rows)
        else:
            print_result("\n".join(format_table(table.header, rows).split("\r\n")[:-1]))
    if failed := labels.count(None):
        reporter.warn(
            f"{format_count(failed, 'image')} could not be used; the column error says why."
        )
    if not prints:
        reporter.say(f"Wrote {format_count(len(labels), 'row')} to {out}.")


@add_options(CommandOptions, Scope.LABELS, without=["group_column", "group_pattern"])
def count(
    model: ModelFolder,
    images: Images,
    out: Annotated[Path, Option(metavar="FILE.csv", help="The table to write, with a plot.")],
    by: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Count each group apart: a table's column, or folder."),
    ] = None,
    checked: Annotated[
        Path | None, Option(metavar="DATA", help="A random sample of the images, with labels.")
    ] = None,
    *,
    options: CommandOptions,
    quiet: Quiet = False,
) -> None:
    """Estimate each class's share of the images, with an interval.

    It allows for the classifier's errors. For a figure to publish, label the sample that
    suggest --random draws, and give it as --checked.
    """
    reporter = begin(quiet=quiet)
    from fewlabel.data.sources import find_all_labeled, find_images
    from fewlabel.inference.counting import count_classes
    from fewlabel.report.counts import write_counts
    from fewlabel.report.figures import TableAndPicture

    files = TableAndPicture.prepare(out, overwrite=options.overwrite, reads=[images, checked])
    loaded, device = load(model, options)
    reading = options.adapt_to(loaded.settings, loaded.preprocessing.bands)
    sample = find_all_labeled(checked, None, reporter, reading) if checked else None
    entries = find_images(images, reporter, None, reading)
    write_counts(files, count_classes(loaded, entries, by, sample, device, reporter))
    reporter.say(f"Wrote {out} and {files.picture.path}.")


@add_options(CommandOptions, Scope.LABELS)
def evaluate(
    model: ModelFolder,
    data: Annotated[Path, Argument(metavar="DATA", help=DATA_HELP)],
    as_json: Annotated[
        bool, Option("--json", help="Print JSON, with the confusion matrix.")
    ] = False,
    recall: Annotated[
        float | None, Option(metavar="R", help="Find each class's threshold for this recall.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write a page with the results.")
    ] = None,
    *,
    options: CommandOptions,
    quiet: Quiet = False,
) -> None:
    """Score a classifier on labeled images."""
    reporter = begin(quiet=quiet)
    from fewlabel.data.sources import find_labeled
    from fewlabel.inference import evaluation
    from fewlabel.report.destinations import prepare_report
    from fewlabel.report.report import write_test_report

    page = prepare_report(report, overwrite=options.overwrite, reads=data) if report else None
    loaded, hardware = load(model, options)
    reading = options.adapt_to(loaded.settings, loaded.preprocessing.bands)
    entries = find_labeled(data, None, "test", reporter, reading)
    scores, outputs, checked = evaluation.evaluate(loaded, entries, hardware, reporter, recall)
    print_result(json.dumps(asdict(scores)) if as_json else str(scores))
    if page:
        write_test_report(page, loaded, scores, outputs, checked)
        reporter.say(f"Wrote {report}.")


@add_options(JobOptions)
def embed(
    model: ModelFolder,
    images: Images,
    out: Annotated[Path, Option(metavar="FILE.npz", help="The array file to write.")],
    *,
    options: JobOptions,
    quiet: Quiet = False,
) -> None:
    """Write the images' paths and embeddings."""
    check_suffix(out, ".npz")
    reporter = begin(quiet=quiet)
    import numpy as np

    from fewlabel.cli.jobs import open_job
    from fewlabel.data.reader import describe_failures
    from fewlabel.data.tables import format_paths
    from fewlabel.inference.parts import join_parts

    with open_job(model, images, out, options, reporter) as job:
        parts = job.model.embed_in_parts(job.entries, job.device, job.reporter, job.checkpointer)
        if not job.output:
            deque(parts, maxlen=0)  # computes this process's share
            return
        outputs = join_parts(parts, len(job.entries))
        paths = format_paths(out, (entry.name for entry in outputs.entries))
        with job.output.write() as draft, draft.open("wb") as file:
            np.savez(file, paths=paths, embeddings=outputs.values)
    if outputs.failures:
        reporter.warn(describe_failures(outputs.failures))
    reporter.say(f"Wrote {format_count(len(paths), 'embedding')} to {out}.")


@add_options(CommandOptions, only=["overwrite"])
def export(
    model: ModelFolder,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    *,
    options: CommandOptions,
    quiet: Quiet = False,
) -> None:
    """Write the model as ONNX, and check it against PyTorch."""
    check_suffix(out, ".onnx")
    reporter = begin(quiet=quiet)
    from fewlabel.inference.export import export_onnx
    from fewlabel.inference.model_folder import load_model

    difference = export_onnx(load_model(model), out, overwrite=options.overwrite)
    reporter.say(f"Wrote {out}. On trial images, it is within {difference:.1g} of PyTorch.")


def _parse_threshold(text: str) -> "tuple[Label, float]":
    name, _, number = text.rpartition("=")
    with suppress(ValueError):
        if name:
            return name, float(number)
    raise FewlabelError(f"--threshold is {text!r}, but must be like scratch=0.2.")
