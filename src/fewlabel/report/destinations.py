"""Where reports go."""

import os
from pathlib import Path

from fewlabel.outputs import OutputFile

# A file that begins so needs no --overwrite. This proves nothing: unless its checksum is known,
# it is still kept as a backup.
_OPENINGS = (b'<!doctype html>\n<meta name="generator" content="fewlabel report">', b'{"stage": ')


def locate_fit_reports(model: Path) -> tuple[Path, Path]:
    """Name the report and the metrics. They lie beside the model, which holds no image or path."""
    return Path(f"{model.resolve()}.report.html"), Path(f"{model.resolve()}.metrics.jsonl")


def prepare_report(
    name: str | os.PathLike[str], *, overwrite: bool, reads: object = ()
) -> OutputFile:
    """Check a report's place. A report takes the place of an earlier one without being asked."""
    if (file := Path(name).expanduser()).is_file():
        with file.open("rb") as earlier:
            opening = earlier.read(200)
        overwrite = overwrite or not opening or opening.startswith(_OPENINGS)
    return OutputFile(file, overwrite=overwrite, reads=reads)
