"""The common start of `predict` and `embed`, which can be resumed and split by torchrun."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from fewlabel.config import JobOptions
from fewlabel.data.images import Entry
from fewlabel.data.sources import find_images
from fewlabel.engine.checkpoint import Checkpointer, open_checkpointer
from fewlabel.engine.distributed import ProcessGroup
from fewlabel.engine.hardware import Hardware
from fewlabel.inference.model import Model
from fewlabel.inference.model_folder import load_model, read_model_manifest
from fewlabel.outputs import OutputFile
from fewlabel.progress import SILENT, Reporter


@dataclass(frozen=True)
class Job:
    """A model and the images to apply it to. Only the first process can have an `output`."""

    model: Model
    entries: list[Entry]
    output: OutputFile | None
    device: torch.device
    reporter: Reporter
    checkpointer: Checkpointer

    @property
    def is_first(self) -> bool:
        """Whether this is the process that gives the result."""
        return self.checkpointer.process_group.is_rank_zero


@contextmanager
def open_job(
    folder: Path,
    images: Path,
    out: Path | None,
    options: JobOptions,
    reporter: Reporter,
    beside: Path | None = None,
) -> Iterator[Job]:
    """Check the output, load the model and list the images.

    Finished parts are kept in a folder `beside` this path, or else beside `out`. With neither, a
    job cannot be resumed.
    """
    group = ProcessGroup.from_environment()
    device = Hardware.choose(options.device, group).device
    reporter = reporter if group.is_rank_zero else SILENT
    with group.connect(device), TemporaryDirectory() as nowhere:
        output = None
        if out and group.is_rank_zero:
            output = OutputFile(out, overwrite=options.overwrite, reads=images)
        model = load_model(folder).replace_stack(options.stack)
        reading = options.adapt_to(model.settings, model.preprocessing.bands)
        entries = find_images(images, reporter, None, reading)
        # Unlike training, a job is cheap to repeat, so without --resume it simply starts again.
        options = replace(options, overwrite=True)
        place, teller = beside or out or Path(nowhere, "job"), reporter if beside or out else SILENT
        with open_checkpointer(place, options, time.monotonic(), teller, group) as checkpointer:
            names = "\0".join(entry.name for entry in entries).encode(errors="surrogatepass")
            checkpointer.begin(
                model=[np.array([repr(read_model_manifest(folder))])],
                images=[np.frombuffer(names, np.uint8)],
            )
            yield Job(model, entries, output, device, reporter, checkpointer)
