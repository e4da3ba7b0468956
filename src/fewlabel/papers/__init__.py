"""Both papers' experiments, and their methods for use on any data. See docs/papers.md."""

from fewlabel.augment import Transformations
from fewlabel.papers.disturb.training import DisturbSettings
from fewlabel.papers.estimators import DisturbLabelCNN, ExemplarCNN
from fewlabel.papers.exemplar.preview import preview
from fewlabel.papers.exemplar.settings import ExemplarSettings
from fewlabel.papers.exemplar.svm import LinearSVM
from fewlabel.papers.reproduce import reproduce

__all__ = [
    "DisturbLabelCNN",
    "DisturbSettings",
    "ExemplarCNN",
    "ExemplarSettings",
    "LinearSVM",
    "Transformations",
    "preview",
    "reproduce",
]
