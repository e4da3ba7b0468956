"""Train into a model folder, with checkpoints, in one process or several."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fewlabel.config import Options
from fewlabel.data.images import Entry
from fewlabel.engine.checkpoint import open_checkpointer
from fewlabel.engine.distributed import ProcessGroup
from fewlabel.engine.hardware import Hardware
from fewlabel.fit.findings import Trained
from fewlabel.fit.pipeline import train_model
from fewlabel.fit.preparation import prepare_run
from fewlabel.inference.model_folder import prepare_model_folder, read_run_digest, write_model
from fewlabel.progress import SILENT, Reporter


def train_into(
    out: Path,
    find: Callable[[Reporter], list[Entry]],
    options: Options,
    reporter: Reporter,
    started: float,
    *,
    labeled: bool,
    finish: Callable[[Trained], None] = lambda trained: None,
) -> None:
    """Train on the images that `find` gives, and save the model in `out`.

    `finish` is then called, to write the reports. The run can be resumed until that has returned.
    Under torchrun, all processes train, and rank 0 writes.
    """
    process_group = ProcessGroup.from_environment()
    writes = process_group.is_rank_zero
    reporter = reporter if writes else SILENT
    # A run may have been killed after it saved its model.
    earlier = read_run_digest(out) if options.resume and writes else None
    with process_group.connect(Hardware.choose(options.device, process_group).device):
        entries = find(reporter)  # only now, so that the others learn of a fault at once
        if writes:
            prepare_model_folder(out, overwrite=options.overwrite or bool(earlier))
        with open_checkpointer(out, options, started, reporter, process_group) as checkpointer:
            run = prepare_run(entries, options, reporter, started, checkpointer, labeled=labeled)
            saved = checkpointer.run == earlier
            if process_group.broadcast(saved and not checkpointer.is_resumed):
                reporter.say(f"This run has finished already. Its model is in {out}.")
                return
            if not writes:
                train_model(run)
                return
            folder = prepare_model_folder(out, overwrite=options.overwrite or saved)
            trained = train_model(run)
            checkpointer.mark_unfinished()
            settings = trained.model.settings | {"run": checkpointer.run}
            write_model(replace(trained.model, settings=settings), folder)
            reporter.say(f"Saved the {'classifier' if labeled else 'pretrained model'} in {out}.")
            finish(trained)
