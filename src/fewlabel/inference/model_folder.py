"""Save and load a model, in the format that docs/model-folder.md describes."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from fewlabel import __version__
from fewlabel.config import Options
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.errors import FewlabelError
from fewlabel.inference.fingerprints import Fingerprints
from fewlabel.inference.head import EarlyExit, Head
from fewlabel.inference.migrations import migrate
from fewlabel.inference.model import Model, Seen
from fewlabel.inference.novelty import NoveltyDetector
from fewlabel.models.ensemble import Branch, Ensemble
from fewlabel.outputs import Manifest, OutputFolder, compute_checksum

FORMAT = 4
_DESCRIPTION, _WEIGHTS = "model.json", "weights.safetensors"
_MOST_BYTES = {_DESCRIPTION: 10**7, _WEIGHTS: 2 * 10**9}
_MOST_BRANCHES = 8


def prepare_model_folder(folder: Path, *, overwrite: bool) -> OutputFolder:
    """Check that a model may be saved in `folder`."""
    return OutputFolder(folder, read_model_manifest, overwrite=overwrite)


def read_model_manifest(folder: Path) -> Manifest:
    """List a saved model's files with their checksums. Empty for any other folder."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        description = json.loads(_read_file(folder / _DESCRIPTION))
        weights = description["weights_sha256"]
        if "fewlabel" in description:
            # Version 0.3.0 saved no checksum of the description.
            recorded = description.pop("description_sha256", None)
            unchanged = recorded in (None, _hash_description(description))
            own = compute_checksum(folder / _DESCRIPTION) if unchanged else None
            return {_DESCRIPTION: own, _WEIGHTS: weights}
    return {}


def _hash_description(description: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(description).encode()).hexdigest()


def save_model(model: Model, folder: Path, *, overwrite: bool = False) -> None:
    """Save `model` in `folder`."""
    write_model(model, prepare_model_folder(folder, overwrite=overwrite))


def write_model(model: Model, folder: OutputFolder) -> None:
    """Save `model` in a folder that `prepare_model_folder` has checked."""
    tensors = {
        name: w.cpu().contiguous() for name, w in model.collect_modules().state_dict().items()
    }
    arrays = {f"seen.{name}": x for name, x in vars(model.seen).items()}
    if model.fingerprints:
        arrays |= {f"fingerprints.{name}": x for name, x in vars(model.fingerprints).items()}
    if model.confusion is not None:
        arrays["confusion"] = model.confusion.astype(np.int32)
    tensors |= {name: torch.from_numpy(x).contiguous() for name, x in arrays.items()}
    weights = safetensors.torch.save(tensors)
    description = {
        "format": FORMAT,
        "fewlabel": __version__,
        "classes": model.classes,
        "shares": None if model.shares is None else model.shares.tolist(),
        "image_shape": model.image_shape,
        "preprocessing": asdict(model.preprocessing),
        "branches": [branch.describe() for branch in model.network.branches],
        "settings": model.settings,
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
    }
    description["description_sha256"] = _hash_description(description)
    with folder.write() as draft:
        draft.mkdir()
        (draft / _DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")
        (draft / _WEIGHTS).write_bytes(weights)


def load_model(folder: Path) -> Model:
    """Load a model of any released format."""
    if not (folder / _DESCRIPTION).is_file():
        problem = f"it has no {_DESCRIPTION}" if folder.is_dir() else "there is no such folder"
        raise FewlabelError(
            f"{folder} is not a model: {problem}. Name a folder that fit or pretrain wrote."
        )
    try:
        description = json.loads(_read_file(folder / _DESCRIPTION))
        if description["format"] <= FORMAT:
            return _read(folder, description)
    except Exception as error:  # timm raises many kinds for a wrong argument
        reason = (
            f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        )
        raise FewlabelError(
            f"The model in {folder} is damaged ({reason}). Copy it again."
        ) from error
    raise FewlabelError(
        f"The model in {folder} has format {description['format']}, and this fewlabel reads "
        f"formats up to {FORMAT}. Upgrade fewlabel."
    )


def read_run_digest(folder: Path) -> str | None:
    """Return the digest of the data and options of the command that saved this model, if any."""
    with suppress(FewlabelError):
        return load_model(folder).settings.get("run")
    return None


def _read_file(file: Path) -> bytes:
    if not file.is_file():
        raise FewlabelError(f"{file.name} is missing")
    if file.stat().st_size > _MOST_BYTES[file.name]:
        raise FewlabelError(f"{file.name} is over the limit of {_MOST_BYTES[file.name]:,} bytes")
    return file.read_bytes()


def _read(folder: Path, description: dict[str, Any]) -> Model:
    weights = _read_file(folder / _WEIGHTS)
    if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
        raise FewlabelError(f"{_WEIGHTS} is not the file that was saved")
    description, tensors = migrate(description, safetensors.torch.load(weights))
    preprocessing = Preprocessing(**description["preprocessing"])
    classes, layouts = description["classes"], description["branches"]
    if len(set(classes)) != len(tensors.get("head.linear.bias", ())) or type(classes) is not list:
        raise FewlabelError("its classes do not match its weights")
    if not 0 < len(layouts) <= _MOST_BRANCHES:
        raise FewlabelError(f"it needs from 1 to {_MOST_BRANCHES} branches")
    for layout in layouts:
        if not isinstance(layout["encoder"], str):
            raise FewlabelError("an encoder's name is not text")
        Options(size=layout["size"])
        Options(size=layout["network"].get("size"))
    with torch.random.fork_rng([]):  # building layers draws from the caller's generator
        source, bands = preprocessing.size, preprocessing.bands
        network = Ensemble(Branch.build(layout, source=source, bands=bands) for layout in layouts)
        head = Head(network.width, len(classes)) if classes else None
    if head and "head.early_exit.margin" in tensors:
        head.early_exit = EarlyExit(network.width)
    arrays, has_novelty = _take_arrays(tensors, "fingerprints."), "novelty.threshold" in tensors
    shape = _read_positive(description["image_shape"], 2, "image_shape")
    model = Model(
        preprocessing=preprocessing,
        network=network,
        head=head,
        classes=classes,
        settings=dict(description["settings"]),
        seen=Seen(**_take_arrays(tensors, "seen.")),
        shares=_read_positive(description["shares"], len(classes), "shares"),
        confusion=_take_arrays(tensors, "confusion").get(""),
        image_shape=None if shape is None else (int(shape[0]), int(shape[1])),
        novelty=NoveltyDetector(network.widths, len(classes)) if has_novelty else None,
        fingerprints=Fingerprints(**arrays) if arrays else None,
    )
    model.collect_modules().eval().load_state_dict(tensors)
    return model


def _take_arrays(tensors: dict[str, Tensor], prefix: str) -> dict[str, np.ndarray]:
    """Remove the tensors whose names start so, and return them by the rest of their names."""
    names = [name for name in tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): tensors.pop(name).numpy() for name in names}


def _read_positive(values: Any, count: int, name: str) -> np.ndarray | None:
    numbers = None if values is None else np.array(values, float)
    if numbers is not None and not (numbers.shape == (count,) and (numbers > 0).all()):
        raise FewlabelError(f"{name} is not {count} positive numbers")
    return numbers
