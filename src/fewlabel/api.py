"""The Python API, which follows scikit-learn."""

import os
import time
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

from fewlabel.config import (
    Flips,
    LabelOptions,
    MapOptions,
    Method,
    Options,
    Preference,
    Reading,
    SimilarOptions,
    SuggestOptions,
)
from fewlabel.data.images import Entry
from fewlabel.data.sources import (
    Images,
    find_all_labeled,
    find_images,
    find_labeled,
    find_training_data,
)
from fewlabel.engine.hardware import Hardware
from fewlabel.errors import FewlabelError, format_count
from fewlabel.fit import train
from fewlabel.inference.counting import Count, count_classes
from fewlabel.inference.estimate import Estimate
from fewlabel.inference.evaluation import Evaluation, evaluate
from fewlabel.inference.export import Deployed, export_onnx
from fewlabel.inference.model import Model, Prediction
from fewlabel.inference.model_folder import load_model, save_model
from fewlabel.inference.search import Match
from fewlabel.inference.sorting import prepare_sorting
from fewlabel.inference.thresholds import Thresholds, index_thresholds
from fewlabel.labeling import suggestions
from fewlabel.progress import QUIET, Reporter
from fewlabel.report import explanations, matches
from fewlabel.report import report as reports
from fewlabel.report.counts import write_counts
from fewlabel.report.destinations import prepare_report
from fewlabel.report.figures import TableAndPicture

if TYPE_CHECKING:
    from fewlabel.mapping.maps import Area

PathLike = str | os.PathLike[str]


class _Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The parameters and methods that `Classifier` and `Embedder` share."""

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
        prefer: Preference = Options.prefer,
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
        split_column: str | None = None,
        image_folder: PathLike | None = None,
        label_pattern: str | None = None,
        group_pattern: str | None = None,
        channel_pattern: str | None = None,
        stack: str | None = None,
        verbose: bool = True,
    ) -> None:
        self.minutes, self.steps, self.seed, self.size = minutes, steps, seed, size
        self.device, self.init, self.network, self.method = device, init, network, method
        self.flips, self.turns, self.colour, self.crop = flips, turns, colour, crop
        self.alpha, self.dropout, self.prefer, self.verbose = alpha, dropout, prefer, verbose
        self.path_column, self.label_column = path_column, label_column
        self.group_column, self.split_column = group_column, split_column
        self.label_pattern, self.group_pattern = label_pattern, group_pattern
        self.image_folder, self.channel_pattern, self.stack = image_folder, channel_pattern, stack

    def transform(self, X: Images) -> np.ndarray:
        """Compute the embedding of each image: (images, width)."""
        return self._model.embed(self._find_images(X), self._device, self._reporter).require_all()

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write the model folder. `overwrite` replaces an earlier model, and nothing else."""
        save_model(self._model, Path(folder).expanduser(), overwrite=overwrite)

    def suggest(
        self,
        X: Images,
        count: int,
        *,
        labeled: Images = None,
        random: bool = False,
        out: PathLike | None = None,
        overwrite: bool = False,
    ) -> list[suggestions.Suggestion]:
        """Pick the images of `X` that are most worth labelling, as `fewlabel suggest` does.

        `labeled` has the labels so far, and `out` names the table to write. `random` draws a sample
        to check for `count` instead.
        """
        options = SuggestOptions(count=count, random=random, seed=self.seed, **vars(self._reading))
        table = None
        if out:
            reads = [X, labeled]
            table = suggestions.prepare_table(
                Path(out).expanduser(), overwrite=overwrite, reads=reads
            )
        chosen = suggestions.suggest(self._model, X, labeled, options, self._device, self._reporter)
        if table:
            suggestions.write_suggestions(table, chosen)
        return chosen

    def similar(
        self,
        X: Images,
        like: Images,
        count: int,
        *,
        out: PathLike | None = None,
        overwrite: bool = False,
    ) -> list[Match]:
        """Find the images of `X` that are most `like` some examples, as `fewlabel similar` does.

        `out` names the table and the contact sheet to write.
        """
        options = SimilarOptions(count=count, overwrite=overwrite, **vars(self._reading))
        return matches.search(self._model, X, like, out, options, self._device, self._reporter)

    def export(self, file: PathLike, *, overwrite: bool = False) -> None:
        """Write the ONNX file of `fewlabel export`."""
        export_onnx(self._model, Path(file).expanduser(), overwrite=overwrite)

    def to_module(self) -> torch.nn.Module:
        """Copy the model into a plain CPU module, with the ONNX file's inputs and outputs."""
        return Deployed(self._model)

    @property
    def _model(self) -> Model:
        check_is_fitted(self)
        return self.model_.replace_stack(self._reading.stack)

    @property
    def _n_features_out(self) -> int:
        """The embeddings' width, from which scikit-learn names their columns."""
        return self._model.network.width

    @property
    def _reading(self) -> Reading:
        return Reading(**{field.name: getattr(self, field.name) for field in fields(Reading)})

    @property
    def _model_reading(self) -> Reading:
        return self._reading.adapt_to(self._model.settings, self._model.preprocessing.bands)

    @property
    def _device(self) -> torch.device:
        return Hardware.choose(str(self.device)).device

    @property
    def _reporter(self) -> Reporter:
        return Reporter(verbose=self.verbose)

    def _find_images(self, X: Images) -> list[Entry]:
        return find_images(X, QUIET, None, self._model_reading)

    def _make_options(self) -> Options:
        options = self.get_params(deep=False) | {"device": str(self.device)}
        del options["verbose"]
        return Options(**options)


class Embedder(_Estimator):
    """Learns features from images without labels, as `fewlabel pretrain` does.

    The parameters are those of `Classifier`; it ignores `prefer`, `crop`, `alpha` and `dropout`.

    Example:
        >>> features = Embedder(minutes=5).fit("all/").transform("some/")
    """

    def fit(self, X: Images, y: object = None) -> Self:
        """Learn from `X`: a path, an array, PIL images, or a list of these. `y` is not used."""
        started, options = time.monotonic(), self._make_options()
        entries = find_images(X, self._reporter, "train", options)
        self.model_ = train(entries, options, self._reporter, started, labeled=False).model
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
        prefer: speed saves a small model, taught by the backbone, that predicts far faster and is
            less accurate.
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
        split_column: A table's column of splits, if its name does not tell. none ignores all such
            columns.
        image_folder: Where a table's images are, if not beside or below it.
        label_pattern: Take labels from file names: ^([a-z]+) finds cat in cat.1.jpg.
        group_pattern: Take groups from file names: ^([^_]+) finds P07 in P07_left.png.
        channel_pattern: Join one file for each channel into bands: _w(.) joins a_w1.tif and
            a_w2.tif.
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
        started, options = time.monotonic(), self._make_options()
        entries = find_training_data(X, y, unlabeled, self._reporter, options, groups)
        trained = train(entries, options, self._reporter, started, labeled=True)
        model, self._findings = trained.model, trained.findings
        # scikit-learn's scorers take the columns of predict_proba to be in the order of np.unique.
        self.model_ = model if y is None else model.reorder_classes(sorted(model.classes))
        return self

    @property
    def classes_(self) -> np.ndarray:
        """The classes, in the order of `predict_proba`'s columns."""
        return np.array(self._model.classes)

    @property
    def estimate_(self) -> Estimate | None:
        """The balanced accuracy and its interval, from held-out labels. None if too few."""
        return self._model.estimate

    @property
    def shares_(self) -> np.ndarray:
        """The share of each class that the probabilities assume: that of the unlabeled images."""
        return self._model.get_shares()

    def predict_proba(self, X: Images) -> np.ndarray:
        """Predict the probability of each class: (images, classes). It allows for `shares_`."""
        return self._decide(X, None)[1]

    def predict(self, X: Images, thresholds: Thresholds | None = None) -> np.ndarray:
        """Predict the class of each image: the likeliest if all classes were equally common.

        A class in `thresholds` goes to just those images that have at least that probability of it.
        """
        return self.classes_[self._decide(X, thresholds)[0]]

    def _decide(self, X: Images, thresholds: Thresholds | None) -> tuple[np.ndarray, np.ndarray]:
        model = self._model
        limits = index_thresholds(thresholds, model.classes)
        outputs = model.classify(self._find_images(X), self._device, self._reporter)
        return model.decide(outputs.require_all(), limits)

    def predict_rows(
        self,
        X: Images,
        thresholds: Thresholds | None = None,
        *,
        sort_into: PathLike | None = None,
        link: bool = False,
    ) -> list[Prediction]:
        """Predict each image's label and confidence, or give its error, as the command does.

        `sort_into` is a new folder, in which each class gets copies of its images, or else `link`s.
        """
        entries = self._find_images(X)
        sort = prepare_sorting(entries, sort_into, link=link)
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
        overwrite: bool = False,
    ) -> Evaluation:
        """Score the classifier against `y`, or the labels of X's folders or tables.

        `report` names a page to write. Only a file that is no report needs `overwrite`.
        """
        file = prepare_report(report, overwrite=overwrite, reads=X) if report else None
        entries = find_labeled(X, y, "test", self._reporter, self._model_reading)
        model = self._model
        scores, outputs, checked = evaluate(model, entries, self._device, self._reporter, recall)
        if file:
            reports.write_test_report(file, model, scores, outputs, checked)
        return scores

    def count(
        self,
        X: Images,
        *,
        by: Any = None,
        checked: Images = None,
        out: PathLike | None = None,
        overwrite: bool = False,
    ) -> list[Count]:
        """Estimate each class's share of the images, with an interval, as `fewlabel count` does.

        `by` is a table's column, "folder", or a group for each image. `checked` is a labeled random
        sample of `X`, or a pair of its images and labels. `out` names the table and plot to write.
        """
        reads = [X, checked]
        files = TableAndPicture.prepare(out, overwrite=overwrite, reads=reads) if out else None
        sample, labels = checked if isinstance(checked, tuple) else (checked, None)
        if checked is not None:
            sample = find_all_labeled(sample, labels, self._reporter, self._model_reading)
        entries = self._find_images(X)
        counts = count_classes(self._model, entries, by, sample, self._device, self._reporter)
        if files:
            write_counts(files, counts)
        return counts

    def map(
        self,
        scene: PathLike,
        out: PathLike,
        *,
        tile: int | None = None,
        stride: int | None = None,
        overwrite: bool = False,
    ) -> "list[Area]":
        """Write the files of `fewlabel map`, and return each class's area."""
        from fewlabel.mapping.maps import map_scene

        files = Path(scene).expanduser(), Path(out).expanduser()
        options = MapOptions(tile=tile, stride=stride, overwrite=overwrite)
        return map_scene(self._model, *files, options, self._device, self._reporter)

    def explain(
        self, X: Images, *, out: PathLike | None = None, overwrite: bool = False
    ) -> list[explanations.Explanation]:
        """Compute each image's heat map. `out` names the folder of `fewlabel explain` to write."""
        folder = explanations.prepare_folder(Path(out), overwrite=overwrite) if out else None
        model = self._model
        found = explanations.explain(model, self._find_images(X), self._device, self._reporter)
        if folder:
            explanations.write_explanations(folder, found, model.preprocessing.stack)
        return [*found.values()]

    def report(self, file: PathLike, *, overwrite: bool = False) -> None:
        """Write the report of `fewlabel fit`. Only a file that is no report needs `overwrite`."""
        model, findings = self._model, getattr(self, "_findings", None)
        if findings is None:
            raise FewlabelError(
                "A loaded model has none of its training images. Use evaluate(images, report=file)."
            )
        reports.write_fit_report(prepare_report(file, overwrite=overwrite), model, findings)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the findings, so that a pickled estimator holds no image or path."""
        return {key: value for key, value in super().__getstate__().items() if key != "_findings"}

    def score(self, X: Images, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the accuracy, from 0 to 1. `sample_weight` has a weight for each image."""
        entries = find_labeled(X, y, "test", self._reporter, self._model_reading)
        weights = np.ones(len(entries)) if sample_weight is None else np.asarray(sample_weight)
        if weights.shape != (len(entries),):
            raise FewlabelError(
                f"sample_weight has the shape {weights.shape}, but there are "
                f"{format_count(len(entries), 'image')}. Give one weight for each."
            )
        _, _, checked = evaluate(self._model, entries, self._device, self._reporter)
        weight_of = dict(zip(entries, weights.tolist(), strict=True))
        right = checked.predicted == checked.truth
        return float(np.average(right, weights=[weight_of[entry] for entry in checked.entries]))


def load(folder: PathLike, *, device: str = "auto") -> Classifier | Embedder:
    """Load the model in a folder that `save`, `fewlabel fit` or `fewlabel pretrain` wrote.

    The estimator's parameters are those that its user set, and none that fewlabel chose.
    """
    model = load_model(Path(folder).expanduser())
    estimator = Classifier(device=device) if model.classes else Embedder(device=device)
    known, choices = estimator.get_params(), _read_user_choices(model.settings)
    estimator.set_params(**{name: value for name, value in choices.items() if name in known})
    estimator.model_ = model
    return estimator


def label(
    images: Images, out: PathLike, *, browser: bool = True, verbose: bool = True, **options: Any
) -> None:
    """Run the app of `fewlabel label` until it is interrupted. It keeps the labels in `out`.

    `options` are the command's, such as `model` and `port`.
    """
    from fewlabel.labeling.app import run_app

    table, reporter = Path(out).expanduser(), Reporter(verbose=verbose)
    run_app(images, table, LabelOptions(**options), reporter, browser=browser)


def _read_user_choices(settings: dict[str, Any]) -> dict[str, Any]:
    if isinstance(settings.get("options"), dict):
        return settings["options"]
    # Version 0.3.0 saved its own choices among the user's. It never chose these, except `marks`.
    names = ["seed", "minutes", "alpha", "dropout"]
    if settings.get("method") != "marks":
        names.append("method")
    return {name: settings[name] for name in names if name in settings}
