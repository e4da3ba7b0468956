"""Save and load a model, in the format that docs/model-folder.md describes."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from fewlabel import __version__
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.errors import FewlabelError
from fewlabel.model import Head, Model
from fewlabel.nets.network import Network
from fewlabel.outputs import check_folder, staged

FORMAT = 1
_DESCRIPTION, _WEIGHTS = "model.json", "weights.safetensors"


def check_destination(folder: Path, *, overwrite: bool) -> None:
    check_folder(folder, (_DESCRIPTION, _WEIGHTS), overwrite=overwrite)


def save_model(model: Model, folder: Path, *, overwrite: bool = False) -> None:
    check_destination(folder, overwrite=overwrite)
    description = {
        "format": FORMAT,
        "fewlabel": __version__,
        "classes": model.classes,
        "preprocessing": asdict(model.preprocessing),
        "network": {"notation": model.network.notation, "size": model.network.size},
        "settings": model.settings,
    }
    weights = {name: w.cpu().contiguous() for name, w in model.layers().state_dict().items()}
    with staged(folder) as draft:
        draft.mkdir()
        (draft / _DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")
        (draft / _WEIGHTS).write_bytes(safetensors.torch.save(weights))


def load_model(folder: Path) -> Model:
    if not (folder / _DESCRIPTION).is_file():
        problem = f"it has no {_DESCRIPTION}" if folder.is_dir() else "there is no such folder"
        raise FewlabelError(
            f"{folder} is not a model: {problem}. Name a folder that fit or pretrain wrote."
        )
    try:
        description = json.loads((folder / _DESCRIPTION).read_bytes())
        if description["format"] <= FORMAT:
            return _read(folder, description)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        raise FewlabelError(
            f"The model in {folder} is damaged ({reason}). Copy it again."
        ) from error
    raise FewlabelError(
        f"The model in {folder} has format {description['format']}, and this fewlabel reads "
        f"formats up to {FORMAT}. Upgrade fewlabel."
    )


def _read(folder: Path, description: dict[str, Any]) -> Model:
    preprocessing = Preprocessing(**description["preprocessing"])
    classes = description["classes"]
    with torch.random.fork_rng([]):  # building layers draws from the caller's generator
        network = Network(**description["network"], bands=preprocessing.bands)
        head = Head(network.width, len(classes)) if classes else None
    model = Model(
        preprocessing=preprocessing,
        network=network,
        head=head,
        classes=classes,
        settings=description["settings"],
    )
    model.layers().eval().load_state_dict(safetensors.torch.load_file(folder / _WEIGHTS))
    return model
