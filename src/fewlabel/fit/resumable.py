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
from fewlabel.fit.pipeline import prepare_run, train_model
from fewlabel.inference.model_folder import check_destination, run_that_saved, save_model
from fewlabel.progress import SILENT, Reporter


def train_into(
    out: Path,
    find: Callable[[Reporter], list[Entry]],
    options: Options,
    reporter: Reporter,
    started: float,
    *,
    labeled: bool,
) -> Trained | None:
    """Train on what `find` gives, in a way that can be resumed, and save the model in `out`.

    Under torchrun, the processes train as one team. None if this one has not saved the model.
    """
    process_group = ProcessGroup.from_environment()
    reporter = reporter if process_group.is_rank_zero else SILENT
    # A run may have been killed after it saved its model, and before it could say so.
    earlier = run_that_saved(out) if options.resume and process_group.is_rank_zero else None
    with process_group.connect(Hardware.choose(options.device, process_group).device):
        entries = find(reporter)  # only now, so that the others learn of a fault at once
        if process_group.is_rank_zero:
            check_destination(out, overwrite=options.overwrite or bool(earlier))
        with open_checkpointer(out, options, started, reporter, process_group) as checkpointer:
            job = prepare_run(entries, options, reporter, started, checkpointer, labeled=labeled)
            if process_group.broadcast(checkpointer.run == earlier):
                reporter.say(f"This run has finished already. Its model is in {out}.")
                return None
            if process_group.is_rank_zero:
                check_destination(out, overwrite=options.overwrite)
            trained = train_model(job)
            if not process_group.is_rank_zero:
                return None
            settings = trained.model.settings | {"run": checkpointer.run}
            save_model(replace(trained.model, settings=settings), out, overwrite=options.overwrite)
    reporter.say(f"Saved the {'classifier' if labeled else 'pretrained model'} in {out}.")
    return trained
