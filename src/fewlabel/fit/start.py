"""What --init names: a fewlabel model, or a backbone from timm."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from fewlabel.config import Options
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.errors import FewlabelError
from fewlabel.inference.model import Model
from fewlabel.inference.model_folder import load_model
from fewlabel.models import backbone
from fewlabel.models.network import Network

_EXAMPLE = "timm/vit_small_patch14_dinov2.lvd142m"


@dataclass(frozen=True)
class Pretrained:
    """A backbone's `source`, as `timm.create_model` takes it."""

    source: str
    architecture: str

    def model(self, preprocessing: Preprocessing, size: int) -> Model:
        """It sees the images of `rule` at `size`."""
        with _loading(self.source, f" at --size {size}"):
            network = Network(
                backbone.PREFIX + self.architecture, bands=preprocessing.bands, size=size
            )
            assert network.backbone
            network.backbone.load(self.source)
            with torch.no_grad():
                network.eval()(torch.zeros(1, preprocessing.bands, size, size))
        return Model(preprocessing=preprocessing, network=network)


def start_from(options: Options) -> Model | Pretrained | None:
    if (options.network or "").startswith(backbone.PREFIX):
        raise FewlabelError("As a network, a backbone would have no weights. Give it as --init.")
    start = _named(options.starting_model) if options.starting_model else None
    saved = start.network.backbone if isinstance(start, Model) else None
    if (saved or isinstance(start, Pretrained)) and options.method == "marks":
        raise FewlabelError("A backbone cannot learn from marks. Leave out --init or --method.")
    if saved and options.size not in (None, saved.size):
        raise FewlabelError(f"That model's backbone sees {saved.size} px. Leave out --size.")
    return start


def _named(init: str | os.PathLike[str]) -> Model | Pretrained:
    folder, name = Path(init).expanduser(), os.fspath(init)
    if (folder / "config.json").is_file():
        if not (folder / "model.safetensors").is_file():
            raise FewlabelError(f"{folder} has no model.safetensors, the one kind that is loaded.")
        source = f"local-dir:{folder}"
    elif re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not folder.parent.exists():
        source = f"hf-hub:{name}"
    else:
        return load_model(folder)
    with _loading(source), torch.device("meta"):  # which takes no time to fill with weights
        described = backbone.import_timm().create_model(source).pretrained_cfg
    return Pretrained(source, described["architecture"])


@contextmanager
def _loading(source: str, how: str = "") -> Iterator[None]:
    try:
        with torch.random.fork_rng([]):
            yield
    except Exception as error:  # timm and the hub's client raise many kinds
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise FewlabelError(
            f"{source.partition(':')[2]} is neither a fewlabel model's folder nor a backbone that "
            f"timm can load{how} ({reason}). A backbone's name is like {_EXAMPLE}."
        ) from error
