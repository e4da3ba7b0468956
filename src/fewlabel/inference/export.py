"""Export a model for other programs, as a plain PyTorch module or an ONNX file."""

import importlib.util
import json
import logging
import warnings
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fewlabel import __version__
from fewlabel.augment import scale_pixels
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.errors import FewlabelError
from fewlabel.inference.model import Model
from fewlabel.outputs import OutputFile

_RESIZE_RULE = (
    "Take the upright image, with transparency over white, and resize the whole of it to "
    "{size} by {size} pixels with Pillow's anti-aliased BILINEAR filter. Do not scale the values."
)
_FILL_RULE = (
    " Before the resize, replace each no-data value or hot pixel by the mean of its valid "
    "neighbours, or else by the median of its band. The graph does not do this."
)
_CHECKED_BATCHES = (1, 7)
_TOLERANCE = 1e-3


class Deployed(nn.Module):
    """A copy of a model as a plain module, with its pixel scaling built in.

    It takes resized images, (n, size, size, bands), with the values that their files hold, and
    gives a classifier's probabilities, (n, classes), or else the embeddings, (n, width).
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.classes, self.preprocessing = list(model.classes), model.preprocessing
        self.network, self.head = deepcopy(model.network), deepcopy(model.head)
        self.shares = model.get_shares()
        self.log_shares = nn.Buffer(torch.from_numpy(self.shares).log().float())
        self.cpu().eval()

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1:3] != (size := self.preprocessing.size, size):
            raise FewlabelError(_RESIZE_RULE.format(size=size))
        features = self.network(scale_pixels(images, self.preprocessing))
        if self.head is None:
            return features
        return (self.head(features) + self.log_shares).softmax(dim=1)


def export_onnx(model: Model, file: Path, *, overwrite: bool = False) -> float:
    """Write `Deployed(model)`, and return how far onnxruntime's outputs are from PyTorch's."""
    output = OutputFile(file, overwrite=overwrite)
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise FewlabelError("Export needs fewlabel's extra `onnx`: pip install '.[onnx]'")
    import onnxruntime

    module = Deployed(model)
    content = _convert_to_onnx(module)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    differences = []
    for count in _CHECKED_BATCHES:
        images = _make_trial_images(count, model.preprocessing)
        with torch.no_grad():
            expected = module(images).numpy()
        (found,) = session.run(None, {"images": images.numpy()})
        differences.append(np.abs(found - expected).max() / max(1, np.abs(expected).max()))
    difference = float(np.max(differences))
    if not difference <= _TOLERANCE:
        raise FewlabelError(
            f"The exported model's outputs differ from PyTorch's by {difference:.2g}, "
            "so nothing was written. Try newer versions of torch and onnxruntime."
        )
    with output.write() as draft:
        draft.write_bytes(content)
    return difference


def _convert_to_onnx(module: Deployed) -> bytes:
    preprocessing, log = module.preprocessing, logging.getLogger("torch.onnx")
    level = log.level
    # The exporter remarks on its own parts, which a user can do nothing about.
    with warnings.catch_warnings(action="ignore"):
        log.setLevel(logging.ERROR)
        try:
            program = torch.onnx.export(
                module,
                (_make_trial_images(2, preprocessing),),
                input_names=["images"],
                output_names=["embeddings" if module.head is None else "probabilities"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
        finally:
            log.setLevel(level)
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props.update(
        fewlabel=__version__,
        classes=json.dumps(module.classes),
        shares=json.dumps(module.shares.tolist()),
        preprocessing=json.dumps(asdict(preprocessing)),
        resize=_RESIZE_RULE.format(size=preprocessing.size)
        + ("" if preprocessing.dtype == "uint8" else _FILL_RULE),
    )
    return program.model_proto.SerializeToString()


def _make_trial_images(count: int, preprocessing: Preprocessing) -> Tensor:
    """Make random images of several contrasts, so that not all outputs are saturated alike."""
    rng = np.random.default_rng(count)
    level, contrast = rng.random((2, count, 1, 1, preprocessing.bands))
    shares = level + contrast**2 * (
        rng.random((count, preprocessing.size, preprocessing.size, preprocessing.bands)) - level
    )
    return torch.from_numpy(
        (preprocessing.low + shares * (preprocessing.high - preprocessing.low)).astype(
            preprocessing.dtype
        )
    )
