"""Both papers' experiments, and their methods for use on any data. See docs/papers.md."""

from fewlabel.methods.svm import LinearSVM
from fewlabel.papers.estimators import DisturbLabelCNN, ExemplarCNN
from fewlabel.papers.preview import preview
from fewlabel.papers.reproduce import reproduce
from fewlabel.recipe.disturb import DisturbSettings
from fewlabel.recipe.exemplar import ExemplarSettings
from fewlabel.views import Transformations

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
