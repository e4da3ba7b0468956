"""Bring a saved model of an earlier format up to the present one, in memory."""

from typing import Any

from torch import Tensor

_BACKBONE_PREFIX = "timm:"

Tensors = dict[str, Tensor]


def migrate(description: dict[str, Any], tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    """Return the description and the tensors in format 4.

    Formats 1 to 3 record no shares and no shape. Formats 1 and 2 have one network, which becomes
    the only branch.
    """
    if description["format"] < 4:
        description = description | {"shares": None, "image_shape": None}
    if description["format"] >= 3:
        return description, tensors
    network, preprocessing = description["network"], description["preprocessing"]
    encoder = "defects" if description["settings"].get("method") == "marks" else "scratch"
    branch = {"encoder": encoder, "size": preprocessing["size"], "type": "notation"}
    branch, old = branch | {"network": network}, "network."
    if network["notation"].startswith(_BACKBONE_PREFIX):
        branch, old = _describe_backbone(network, preprocessing["bands"]), "network.layers.0."
    new = "network.branches.0.network."
    renamed = {
        new + name.removeprefix(old) if name.startswith(old) else name: tensor
        for name, tensor in tensors.items()
    }
    return description | {"branches": [branch]}, renamed


def _describe_backbone(network: dict[str, Any], bands: int) -> dict[str, Any]:
    import timm

    architecture = network["notation"].removeprefix(_BACKBONE_PREFIX)
    arguments = {"num_classes": 0, "in_chans": bands}
    if getattr(timm.get_pretrained_cfg(architecture), "fixed_input_size", False):
        arguments["img_size"] = network["size"]
    layout = {"architecture": architecture, "arguments": arguments, "layers": []}
    return {"encoder": "backbone", "size": network["size"], "type": "backbone", "network": layout}
