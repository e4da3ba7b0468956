"""Start the labelling app, and end it."""

import os
import threading
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from fewlabel.config import LabelOptions, Options, Reading
from fewlabel.data.images import Entry, hash_bytes
from fewlabel.data.preprocessing import Decoding
from fewlabel.data.reader import describe_failures, measure_typical_shape, read_images
from fewlabel.data.sources import Images, drop_repeats, find_images
from fewlabel.engine.hardware import Hardware
from fewlabel.errors import FewlabelError, format_count
from fewlabel.fit.encoders.backbone import build_default_branches
from fewlabel.fit.encoders.defects import DefectSettings
from fewlabel.inference.model import Model
from fewlabel.inference.model_folder import load_model
from fewlabel.labeling.editor import Editor
from fewlabel.labeling.embedding import Embedder
from fewlabel.labeling.pictures import Pictures
from fewlabel.labeling.server import open_port, serve
from fewlabel.labeling.session import Session
from fewlabel.labeling.table import LabelTable
from fewlabel.labeling.training import Training
from fewlabel.models.ensemble import Ensemble
from fewlabel.outputs import locate_cache
from fewlabel.progress import QUIET, Reporter

_SAMPLE = 64  # images, from which the bands and the scale are taken
_MOST_FOR_SECOND_PASS = 5000  # images; for more, the larger size would take too long


def run_app(
    images: Images, table: Path, options: LabelOptions, reporter: Reporter, *, browser: bool
) -> None:
    """Print the app's address, open it, and serve it until Ctrl-C."""
    with suppress(KeyboardInterrupt), open_app(images, table, options, reporter) as address:
        print(address, flush=True)
        reporter.say(f"Label there. Each label is saved in {table} at once. Ctrl-C ends the app.")
        if browser:
            # In a thread, since a browser in the terminal would not return.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        while not threading.Event().wait(1):  # a wait with no end would miss Ctrl-C on Windows
            pass


@contextmanager
def open_app(
    images: Images, table: Path, options: LabelOptions, reporter: Reporter
) -> Iterator[str]:
    """Serve the app in the background, and yield its address."""
    if table.suffix.lower() != ".csv":
        raise FewlabelError(f"{table} is to hold the labels, so it must end in .csv.")
    with _lock_table(table), open_port(options.port) as listener, ExitStack() as tasks:
        model = load_model(Path(options.model).expanduser()) if options.model else None
        reading: Reading = options
        if model:
            model = model.replace_stack(options.stack)
            reading = options.adapt_to(model.settings, model.preprocessing.bands)
        # A table that is to be filled in, such as a random sample, needs all its rows.
        is_own = isinstance(images, str | os.PathLike) and Path(images).resolve() == table.resolve()
        entries = drop_repeats(find_images(images, reporter, None if is_own else "train", reading))
        if any(entry.name.startswith("images[") for entry in entries):
            raise FewlabelError(
                "A table can only name files. Save these images, and give the path."
            )
        reporter.say(f"Found {format_count(len(entries), 'image')}.")
        editor = Editor(
            LabelTable(table, entries, reading), map(str, model.classes if model else [])
        )

        order = np.random.default_rng(options.seed).permutation(len(entries))
        models = [model] if model else build_models([entries[r] for r in order], options, reporter)
        # Those that have a label come first, so that the model of an earlier day is back at once.
        is_new = [not editor.get_mark(row).label for row in order.tolist()]
        first = order[np.argsort(is_new, kind="stable")]
        embedder = Embedder(models, entries, first, Hardware.choose(options.device).device)

        def make_training() -> Training:
            shared = {field.name: getattr(reading, field.name) for field in fields(Reading)}
            fit = Options(**shared, init=options.model, device=options.device, seed=options.seed)
            # A stopped run's checkpoints are discarded. The folder itself is always a new one.
            return Training(table, images, replace(fit, overwrite=True), embedder.turn)

        session = Session(entries, editor, embedder, order, make_training)
        embedder.start()
        tasks.callback(_end_tasks, session, embedder, reporter)
        with serve(session, Pictures(entries, models[0].preprocessing.stack), listener) as address:
            yield address


@contextmanager
def _lock_table(table: Path) -> Iterator[None]:
    name = f"{hash_bytes(os.fsencode(table.resolve())) % 2**63:x}"
    with ExitStack() as held:
        try:
            # Without a cache there is no lock, and each app still notices the other's changes.
            with suppress(PermissionError, NotADirectoryError):
                held.enter_context(FileLock(locate_cache() / "locks" / name, timeout=0))
        except Timeout as error:
            raise FewlabelError(f"Another fewlabel label has {table} open. Use that.") from error
        yield


def build_models(entries: Sequence[Entry], options: Reading, reporter: Reporter) -> list[Model]:
    """Make the default backbone into models: a quick one, and for few images the usual one."""
    # At the size at which `fit` stores them, so that it finds their features in the cache.
    side = max(measure_typical_shape(entries, options.stack) or [64])
    decoding = Decoding(size=int(np.clip(side, 8, DefectSettings.size)), stack=options.stack)
    sample = read_images(entries[:_SAMPLE], decoding, QUIET)
    branches = build_default_branches(sample, reporter)
    return [
        Model(preprocessing=sample.preprocessing, network=Ensemble([branch]))
        for branch in branches[: 1 if len(entries) > _MOST_FOR_SECOND_PASS else None]
    ]


def _end_tasks(session: Session, embedder: Embedder, reporter: Reporter) -> None:
    tasks = [*filter(None, (session.training, embedder))]
    for task in tasks:
        task.stop()
    for task in tasks:
        task.join()
    if embedder.failures:
        reporter.warn(describe_failures(embedder.failures))
