"""A paragraph on how a model was made, to paste into a paper."""

from fewlabel.errors import format_count
from fewlabel.fit.encoders import ENCODERS
from fewlabel.inference.model import Model


def describe_methods(model: Model, test: str = "") -> str:
    """Describe the data, method, versions, seed and estimate. `test` is a sentence on a test."""
    settings, seen = model.settings, model.seen
    kinds = {kind.name: kind for kind in ENCODERS}
    branches = [b for b in model.network.branches if b.encoder in kinds]
    sources = "; and from ".join(kinds[branch.encoder].describe(branch) for branch in branches)
    versions = settings.get("versions", {})
    software = ", ".join(f"{name} {number}" for name, number in versions.items()) or "fewlabel"
    options = ", ".join(f"{name} {value}" for name, value in settings.get("options", {}).items())
    sentences = [
        f"Images were classified into {len(model.classes):,} classes with {software} (seed "
        f"{settings.get('seed', 0)}; {f'options: {options}' if options else 'default options'}).",
        f"The model learned from {format_count(len(seen.labeled), 'distinct labeled image')} and "
        f"{len(seen.unlabeled):,} unlabeled, read as {model.preprocessing}.",
        f"Its features came from {sources}.",
        "Linear probes on these were weighted by held-out labels (stacking; Wolpert, 1992).",
    ]
    if count := settings.get("pseudo_labels"):
        sentences.append(
            f"Their surest predictions for {count:,} unlabeled images then served as further "
            "labels for the final model (self-training; Lee, 2013)."
        )
    if (estimate := model.estimate) and estimate.balanced:
        weighted = ", weighted to be as hard as the unlabeled images" * estimate.reweighted
        sentences.append(
            f"Balanced accuracy was estimated at {estimate.accuracy:.1%} ({estimate.level:.0%} "
            f"Wilson interval {estimate.low:.1%} to {estimate.high:.1%}) by cross-validation on "
            f"{estimate.images:,} labels{weighted}, with near-copies and any named groups held "
            "out together. The augmentations and the probes' weights were chosen on all the labels."
        )
    if model.shares is not None:
        sentences.append(
            "Probabilities were corrected for the classes' shares of the unlabeled images "
            "(Saerens et al., 2002)."
        )
    return " ".join(filter(None, [*sentences, test]))
