"""The columns of the table that `predict` writes."""

from collections.abc import Sequence

from fewlabel.data.images import Entry, Label
from fewlabel.inference.model import Prediction

_OWN_COLUMNS = ("path", "label", "confidence", "error", "unfamiliar")


class PredictionTable:
    """Its own columns, the input table's others, and then the probabilities of `classes`."""

    def __init__(self, entries: Sequence[Entry], classes: Sequence[Label]) -> None:
        self._kept = [*dict.fromkeys(name for entry in entries for name in entry.columns or ())]
        self._classes = len(classes)
        probabilities = [f"probability_{label}" for label in classes]
        taken, renamed = {*_OWN_COLUMNS, *probabilities}, []
        for original in self._kept:
            name = original
            while name.casefold() in taken or name in taken:
                name = f"input_{name}"
            taken.add(name)
            renamed.append(name)
        self.header = [*_OWN_COLUMNS, *renamed, *probabilities]

    def format_row(self, path: str, row: Prediction) -> list[str]:
        """Format an image's cells."""
        kept = [(row.columns or {}).get(name, "") for name in self._kept]
        if row.probabilities is None:
            return [path, "", "", str(row.error), "", *kept, *[""] * self._classes]
        unfamiliar = "" if row.unfamiliar is None else str(row.unfamiliar).lower()
        shares = [f"{share:.7g}" for share in row.probabilities[: self._classes].tolist()]
        return [path, str(row.label), f"{row.confidence:.4f}", "", unfamiliar, *kept, *shares]
