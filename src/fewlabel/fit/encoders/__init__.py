"""The sources of features that `fit` weighs against each other.

To add one, subclass `Encoder` in a new file, and add it to ENCODERS.
"""

from fewlabel.errors import FewlabelError
from fewlabel.fit.encoders.backbone import BackboneEncoder
from fewlabel.fit.encoders.base import Encoder, Probe, Request
from fewlabel.fit.encoders.defects import DefectEncoder
from fewlabel.fit.encoders.scratch import ScratchEncoder

__all__ = ["ENCODERS", "Encoder", "Probe", "Request", "choose_encoders"]

# Of two that the held-out labels cannot tell apart, the earlier is kept.
ENCODERS: list[type[Encoder]] = [
    BackboneEncoder,
    ScratchEncoder,
    DefectEncoder,
]


def choose_encoders(request: Request) -> list[Encoder]:
    """Make the encoders that suit these options and images, or those of the starting model."""
    if request.start:
        names = {branch.encoder for branch in request.start.network.branches}
        if unknown := names - {kind.name for kind in ENCODERS}:
            raise FewlabelError(
                f"The model of --init has the encoder {min(unknown)!r}, which this fewlabel "
                "cannot train. Upgrade fewlabel."
            )
        branches = [(kind, request.start.network.get_branch(kind.name)) for kind in ENCODERS]
        restored = [kind.restore(branch, request) for kind, branch in branches if branch]
        if request.options.prefer == "accuracy" or any(encoder.small for encoder in restored):
            return restored
        return restored + [
            new for kind in ENCODERS if kind.small and (new := kind.propose(request))
        ]
    return [encoder for kind in ENCODERS if (encoder := kind.propose(request))]
