"""Download a timm backbone from the Hugging Face hub, and load one from its folder."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from fewlabel.errors import FewlabelError
from fewlabel.models.backbone import Backbone, SkipInitialisation
from fewlabel.progress import Reporter

CONFIG, WEIGHTS = "config.json", "model.safetensors"
_SECONDS_TO_ANSWER = 8.0


@dataclass(frozen=True)
class HubModel:
    """A model on the hub. `description` says what it is, its size and its licence."""

    name: str
    revision: str | None = None
    description: str = "whose page on the hub gives its size and licence"


# Its config.json still names the licence of DINOv2's first release. Meta has since changed that.
DEFAULT_BACKBONE = HubModel(
    "timm/vit_small_patch14_dinov2.lvd142m",
    "4610ca143709d58a633b6397a74412c2c3842454",
    "Meta's DINOv2-small (88 MB, Apache 2.0 licence)",
)


class DownloadError(FewlabelError):
    """A backbone is not in the cache, and the hub did not give it."""


def fetch_backbone(model: HubModel, reporter: Reporter) -> Path:
    """Return the folder of a model in the hub's cache, downloading it first if it is not there."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = [
        try_to_load_from_cache(model.name, f, revision=model.revision) for f in (CONFIG, WEIGHTS)
    ]
    if all(isinstance(file, str) for file in cached):
        return Path(str(cached[0])).parent

    def download(file: str, revision: str | None) -> Path:
        # The client's own user agent would tell the hub which libraries are installed.
        headers = {"user-agent": "fewlabel"}
        return Path(hf_hub_download(model.name, file, revision=revision, headers=headers))

    # A network that drops packets would keep the client retrying for minutes, so a thread asks.
    answers: list[Path | Exception] = []

    def ask() -> None:
        try:
            answers.append(download(CONFIG, model.revision).parent)
        except Exception as error:  # the client raises many kinds
            answers.append(error)

    (asking := threading.Thread(target=ask, daemon=True)).start()
    asking.join(_SECONDS_TO_ANSWER)
    answer = answers[0] if answers else TimeoutError("huggingface.co does not answer")
    try:
        if isinstance(answer, Exception):
            raise answer
        reporter.say(f"Downloading {model.name}, {model.description}, once, from huggingface.co.")
        return download(WEIGHTS, answer.name).parent  # the folder is named after the revision
    except Exception as error:
        reason = _summarise(error)
        raise DownloadError(f"Cannot download the backbone {model.name} ({reason}).") from error


def load_backbone(
    folder: Path, *, bands: int, size: int, depths: tuple[float, ...]
) -> tuple[Backbone, int]:
    """Load the backbone in a timm folder, and return it with the side nearest `size` that it takes.

    It pools the patches of the layers at these shares of its depth, if timm can give those.
    """
    import timm

    source = f"local-dir:{folder}"
    with _explain_failure(folder, size), torch.random.fork_rng([]), torch.no_grad():
        config, architecture, _ = timm.models._hub.load_model_config_from_path(folder)
        patch = int(found[1]) if (found := re.search(r"patch(\d+)", architecture)) else 1
        size = patch * max(1, round(size / patch))
        resized: dict[str, Any] = {"img_size": size} if config.get("fixed_input_size") else {}
        with SkipInitialisation():
            trained: Any = timm.create_model(source, pretrained=True, num_classes=0, **resized)
        count = len(trained.feature_info) if hasattr(trained, "forward_intermediates") else 0
        layers = sorted({max(round(depth * count) - 1, 0) for depth in depths}) if count else []
        inputs = config.get("input_size", [3])[0]
        arguments = timm.models.get_model_args(trained) | {"in_chans": inputs}
        backbone = Backbone(architecture, arguments, bands=bands, layers=layers).eval()
        backbone.model.load_state_dict(trained.state_dict())
        for buffer, key in ((backbone.mean, "mean"), (backbone.deviation, "std")):
            values = torch.tensor(trained.pretrained_cfg[key])
            buffer.copy_(values.repeat(len(buffer) // len(values))[:, None, None])
        if backbone(torch.zeros(1, bands, size, size)).shape != (1, backbone.width):
            raise ValueError("it does not pool its features into one vector")
    return backbone, size


@contextmanager
def _explain_failure(folder: Path, size: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # timm raises many kinds
        raise FewlabelError(
            f"{folder} is neither a fewlabel model nor a backbone that timm can load at {size} px "
            f"({_summarise(error)}). A backbone's name is like {DEFAULT_BACKBONE.name}."
        ) from error


def _summarise(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]
