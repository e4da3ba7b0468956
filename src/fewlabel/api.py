"""The Python API, which follows scikit-learn."""

import os
import time
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fewlabel import fit as recipe
from fewlabel.config import Flips, Method, Options, Reading, SuggestOptions
from fewlabel.data.images import Entry
from fewlabel.data.sources import Images, find_images, find_labeled, find_training_data
from fewlabel.engine.hardware import Hardware
from fewlabel.errors import FewlabelError
from fewlabel.inference.estimate import Estimate
from fewlabel.inference.evaluation import Evaluation, evaluate
from fewlabel.inference.export import Deployed, export_onnx
from fewlabel.inference.model import Model, Prediction
from fewlabel.inference.model_folder import load_model, save_model
from fewlabel.inference.sorting import sorter
from fewlabel.inference.thresholds import Thresholds, by_class, choose_classes
from fewlabel.labeling import suggestions
from fewlabel.progress import QUIET, Reporter
from fewlabel.report import report as reports

PathLike = str | os.PathLike[str]


class _Estimator(TransformerMixin, BaseEstimator):
    model_: Model

    def __init__(
        self,
        *,
        minutes: float | None = None,
        steps: int | None = None,
        seed: int = Options.seed,
        size: int | None = None,
        device: str = Options.device,
        init: PathLike | None = Options.init,
        network: str | None = None,
        method: Method | None = None,
        flips: Flips | None = None,
        turns: bool | None = None,
        colour: float | None = None,
        crop: float | None = None,
        alpha: float = Options.alpha,
        dropout: float = Options.dropout,
        path_column: str | None = None,
        label_column: str | None = None,
        group_column: str | None = None,
        stack: str | None = None,
        verbose: bool = True,
    ) -> None:
        self.minutes, self.steps, self.seed, self.size = minutes, steps, seed, size
        self.device, self.init, self.network, self.method = device, init, network, method
        self.flips, self.turns, self.colour, self.crop = flips, turns, colour, crop
        self.alpha, self.dropout, self.verbose = alpha, dropout, verbose
        self.path_column, self.label_column = path_column, label_column
        self.group_column, self.stack = group_column, stack

    def transform(self, X: Images) -> np.ndarray:
        """The embedding of each image: (images, width)."""
        return self._model.embed(self._entries(X), self._device, self._reporter).whole()

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write the model folder. `overwrite` replaces an earlier model, and nothing else."""
        save_model(self._model, Path(folder).expanduser(), overwrite=overwrite)

    def suggest(
        self,
        X: Images,
        count: int,
        *,
        labeled: Images = None,
        out: PathLike | None = None,
        overwrite: bool = False,
    ) -> list[suggestions.Suggestion]:
        """The images of `X` that are most worth labelling, as `fewlabel suggest` picks them.

        `labeled` has the labels so far. `out` names the table and page to write.
        """
        options = SuggestOptions(count=count, seed=self.seed, **vars(self._reading))
        table = Path(out).expanduser() if out else None
        if table:
            suggestions.check_destination(table, overwrite=overwrite)
        entries = find_images(X, self._reporter, "train", options)
        known = [] if labeled is None else find_labeled(labeled, None, "train", QUIET, options)
        chosen = suggestions.suggest(
            self._model, entries, known, options, self._device, self._reporter
        )
        if table:
            suggestions.write_suggestions(table, self._model, chosen, known, overwrite=overwrite)
        places = {entry: place for place, entry in enumerate(entries)}
        return [suggestions.Suggestion(entry.name, places[entry]) for entry in chosen]

    def export(self, file: PathLike, *, overwrite: bool = False) -> None:
        """Write the ONNX file of `fewlabel export`."""
        export_onnx(self._model, Path(file).expanduser(), overwrite=overwrite)

    def to_module(self) -> torch.nn.Module:
        """A copy as a plain module on the CPU, which takes and gives what the ONNX file does."""
        return Deployed(self._model)

    @property
    def _model(self) -> Model:
        check_is_fitted(self)
        return self.model_.with_stack(self._reading.stack)

    @property
    def _reading(self) -> Reading:
        return Reading(**{field.name: getattr(self, field.name) for field in fields(Reading)})

    @property
    def _device(self) -> torch.device:
        return Hardware.choose(str(self.device)).device

    @property
    def _reporter(self) -> Reporter:
        return Reporter(verbose=self.verbose)

    def _entries(self, X: Images) -> list[Entry]:
        return find_images(X, QUIET, None, self._reading)

    def _options(self) -> Options:
        options = self.get_params(deep=False) | {"device": str(self.device)}
        del options["verbose"]
        return Options(**options)


class Embedder(_Estimator):
    """Learns features from images without labels, as `fewlabel pretrain` does.

    The parameters are those of `Classifier`; `crop`, `alpha` and `dropout` have no use here.

    Example:
        >>> features = Embedder(minutes=5).fit("all/").transform("some/")
    """

    def fit(self, X: Images, y: object = None) -> Self:
        """Learn from `X`: a path, an array, PIL images, or a list of these. `y` is not used."""
        started, options = time.monotonic(), self._options()
        entries = find_images(X, self._reporter, "train", options)
        self.model_ = recipe.train(entries, options, self._reporter, started, labeled=False).model
        return self


class Classifier(ClassifierMixin, _Estimator):
    """Learns classes from a few labeled images and any unlabeled ones, as `fewlabel fit` does.

    Images are a path (image, folder, archive, table, array file), an array, PIL images, a list of
    these, a pandas table or a PyTorch dataset. A parameter that is None is chosen from the data.

    Args:
        minutes: How long the whole run takes. Without it, the amount of data decides.
        steps: Training steps, in place of minutes, for a run that can be repeated exactly.
        seed: Change it to repeat a run with other random choices.
        size: The side that images are resized to. Raise it if small details tell the classes apart.
        device: Where to compute: cpu, cuda, cuda:N or mps. auto takes a GPU if any.
        init: What to start from. auto uses a pretrained backbone (downloaded once) beside a network
            trained on your images; none downloads nothing. Or give a fewlabel model's folder, or a
            timm model's hub name or folder.
        network: Your own layers for the network that is trained, such as 64c5-64c5-128f.
        method: How to pretrain: contrast suits most images, marks suits small defects in large
            ones, and surrogate is Exemplar-CNN's slower way.
        flips: The mirrorings that never change an image's class, if you know them.
        turns: Use it if rotating an image by 90 degrees never changes its class.
        colour: The strength of colour augmentation: 0 if exact colours tell the classes apart, 0.7
            for photos in varied light.
        crop: The share of an image's side that is enough to tell its class: 0.5 for textures, 1 if
            all of it is needed.
        alpha: DisturbLabel's noise rate. Raise it if the network memorises its labels.
        dropout: Dropout's rate on the features. Raise it if the network memorises its labels.
        path_column: A table's column of images, if its name does not tell.
        label_column: A table's column of labels, if its name does not tell.
        group_column: A table's column of groups, such as patients, whose images stay in one
            validation fold.
        stack: For stacks in depth or time: max, mean, or a plane's number from 0.
        verbose: Whether to show progress on standard error.

    Example:
        >>> model = Classifier(minutes=5).fit("labeled/", unlabeled="all/")
        >>> model.predict(["a.jpg", "b.jpg"])
    """

    def fit(self, X: Images, y: Any = None, unlabeled: Images = None, groups: Any = None) -> Self:
        """Learn `y`, or without it the labels of X's folders or tables. None in `y` is no label.

        `groups` has a value for each image of `X`, such as its patient. No split divides a group.
        """
        started, options = time.monotonic(), self._options()
        entries = find_training_data(X, y, unlabeled, self._reporter, options, groups)
        trained = recipe.train(entries, options, self._reporter, started, labeled=True)
        model, self._findings = trained.model, trained.findings
        # scikit-learn's scorers take the columns of predict_proba to be in the order of np.unique.
        self.model_ = model if y is None else model.with_class_order(sorted(model.classes))
        return self

    @property
    def classes_(self) -> np.ndarray:
        """The classes, in the order of `predict_proba`'s columns."""
        return np.array(self._model.classes)

    @property
    def estimate_(self) -> Estimate | None:
        """The accuracy and its interval, from held-out labels. None if there were too few."""
        return self._model.estimate

    def predict_proba(self, X: Images) -> np.ndarray:
        """The probability of each class: (images, classes)."""
        return self._model.probabilities(self._entries(X), self._device, self._reporter).whole()

    def predict(self, X: Images, thresholds: Thresholds | None = None) -> np.ndarray:
        """The class of each image.

        A class in `thresholds` goes to just those images that have at least that probability of it.
        """
        limits = by_class(thresholds, self._model.classes)
        return self.classes_[choose_classes(self.predict_proba(X), limits)]

    def predict_rows(
        self,
        X: Images,
        thresholds: Thresholds | None = None,
        *,
        sort_into: PathLike | None = None,
        link: bool = False,
    ) -> list[Prediction]:
        """The rows of `fewlabel predict`: each image's path, label and confidence, or its error.

        `sort_into` is a new folder, in which each class gets copies of its images, or else `link`s.
        """
        entries = self._entries(X)
        sort = sorter(entries, Path(sort_into).expanduser() if sort_into else None, link=link)
        rows = [*self._model.predict(entries, self._device, self._reporter, thresholds)]
        sort([row.label for row in rows])
        return rows

    def evaluate(
        self,
        X: Images,
        y: Any = None,
        *,
        recall: float | None = None,
        report: PathLike | None = None,
    ) -> Evaluation:
        """The scores of `fewlabel evaluate`, against `y` or the labels of X's folders or tables.

        `report` names a page to write. It replaces an earlier report, and nothing else.
        """
        file = reports.checked_destination(report) if report else None
        entries = find_labeled(X, y, "test", self._reporter, self._reading)
        model = self._model
        scores, outputs, checked = evaluate(model, entries, self._device, self._reporter, recall)
        if file:
            reports.write_test_report(file, model, scores, outputs, checked)
        return scores

    def report(self, file: PathLike) -> None:
        """Write the page that `fewlabel fit` does. It replaces an earlier one, and nothing else."""
        model, findings = self._model, getattr(self, "_findings", None)
        if findings is None:
            raise FewlabelError(
                "A loaded model has none of its training images. Use evaluate(images, report=file)."
            )
        reports.write_fit_report(reports.checked_destination(file), model, findings)

    def __getstate__(self) -> dict[str, Any]:
        """A pickled estimator, like a saved one, holds no image or path."""
        return {key: value for key, value in super().__getstate__().items() if key != "_findings"}

    def score(self, X: Images, y: Any = None) -> float:
        """The accuracy, from 0 to 1."""
        return self.evaluate(X, y).accuracy


def load(folder: PathLike, *, device: str = "auto") -> Classifier | Embedder:
    """The model in a folder that `save`, `fewlabel fit` or `fewlabel pretrain` wrote."""
    model = load_model(Path(folder).expanduser())
    estimator = Classifier(device=device) if model.classes else Embedder(device=device)
    known = estimator.get_params()
    estimator.set_params(**{name: value for name, value in model.settings.items() if name in known})
    estimator.size, estimator.network = model.preprocessing.size, model.network.notation
    estimator.model_ = model
    return estimator
