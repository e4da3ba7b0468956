"""Every option, declared once. None leaves the choice to fewlabel.

The commands' options are made from these classes. A new one also needs a parameter of the
estimators in api.py and a row in docs/reference.md; tests/test_options.py prints what is missing.
"""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from fewlabel.declarations import REQUIRED, Scope, declare, list_declarations
from fewlabel.errors import FewlabelError

Method = Literal["contrast", "surrogate", "marks"]
Preference = Literal["accuracy", "speed"]
Flips = Literal["none", "horizontal", "vertical", "both"]
PresetName = Literal["best", "surrogate", "paper", "journal", "journal-medium", "journal-large"]
Experiment = Literal[
    "exemplar-stl10",
    "exemplar-cifar10",
    "exemplar-caltech101",
    "exemplar-classes",
    "exemplar-samples",
    "exemplar-merging",
    "disturb-mnist",
    "disturb-svhn",
    "disturb-cifar10",
    "disturb-cifar100",
    "disturb-imagenet",
    "disturb-alpha",
    "disturb-curves",
    "disturb-soft-labels",
    "disturb-ensemble",
    "disturb-little-data",
    "disturb-projection",
]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read the user's images and labels."""

    path_column: str | None = declare(
        None, "A table's column of images, if its name does not tell.", metavar="NAME"
    )
    label_column: str | None = declare(
        None,
        "A table's column of labels, if its name does not tell.",
        metavar="NAME",
        scope=Scope.LABELS,
    )
    group_column: str | None = declare(
        None,
        "A table's column of groups, such as patients, whose images stay in one validation fold.",
        metavar="NAME",
        scope=Scope.LABELS,
    )
    split_column: str | None = declare(
        None,
        "A table's column of splits, if its name does not tell. none ignores all such columns.",
        metavar="NAME",
    )
    image_folder: str | os.PathLike[str] | None = declare(
        None,
        "Where a table's images are, if not beside or below it.",
        metavar="DIR",
    )
    label_pattern: str | None = declare(
        None,
        "Take labels from file names: ^([a-z]+) finds cat in cat.1.jpg.",
        metavar="REGEX",
        scope=Scope.LABELS,
        saved=True,
    )
    group_pattern: str | None = declare(
        None,
        "Take groups from file names: ^([^_]+) finds P07 in P07_left.png.",
        metavar="REGEX",
        scope=Scope.LABELS,
    )
    channel_pattern: str | None = declare(
        None,
        "Join one file for each channel into bands: _w(.) joins a_w1.tif and a_w2.tif.",
        metavar="REGEX",
        saved=True,
    )
    stack: str | None = declare(
        None,
        "For stacks in depth or time: max, mean, or a plane's number from 0.",
        metavar="HOW",
        saved=True,
    )

    def __post_init__(self) -> None:
        """Check every option, also those that a subclass adds."""
        for option in list_declarations(self):
            object.__setattr__(self, option.name, option.validate(getattr(self, option.name)))
        if self.stack is not None:
            object.__setattr__(self, "stack", str(self.stack))
            if not re.fullmatch("max|mean|[0-9]+", self.stack):
                raise FewlabelError(
                    f"stack is {self.stack!r}, but must be max, mean, or a plane's number from 0."
                )
        for name in ("label_pattern", "group_pattern", "channel_pattern"):
            try:
                re.compile(getattr(self, name) or "")
            except re.error as error:
                raise FewlabelError(
                    f"{name} is {getattr(self, name)!r}, which is no regular expression ({error})."
                ) from error

    def adapt_to(self, settings: Mapping[str, Any], bands: int) -> "ModelReading":
        """Read images for a model as its own were read, unless an option here says otherwise."""
        given = {member.name: getattr(self, member.name) for member in fields(Reading)}
        for name in ("label_pattern", "channel_pattern"):
            given[name] = given[name] or settings.get("options", {}).get(name)
        if given["label_pattern"] == "none":
            given["label_pattern"] = None
        return ModelReading(**given, bands=bands)


@dataclass(frozen=True, kw_only=True)
class ModelReading(Reading):
    """How to read images for a trained model."""

    bands: int = declare(REQUIRED, "The model's bands, which tell an array's axes apart.")


DEFAULT_READING = Reading()


@dataclass(frozen=True, kw_only=True)
class CommandOptions(Reading):
    """The options of any command that runs a model on images and writes a result."""

    device: str = declare(
        "auto", "Where to compute: cpu, cuda, cuda:N or mps. auto takes a GPU if any.", metavar="D"
    )
    overwrite: bool = declare(
        False, "Replace an earlier result. If you have changed it, it is kept as a backup."
    )


@dataclass(frozen=True, kw_only=True)
class JobOptions(CommandOptions):
    """The options of a command that can take long."""

    resume: bool = declare(False, "Go on with a run that was stopped.")


@dataclass(frozen=True, kw_only=True)
class SeededOptions(CommandOptions):
    """The options of a command that makes random choices."""

    seed: int = declare(
        0,
        "Change it to repeat a run with other random choices.",
        metavar="N",
        limits=(0, math.inf),
        saved=True,
    )


@dataclass(frozen=True, kw_only=True)
class SuggestOptions(SeededOptions):
    """The options of `suggest`."""

    count: int = declare(REQUIRED, "How many images to pick.", metavar="N", limits=(1, 2000))
    random: bool = declare(False, "Draw them at random, as a sample to check for count.")


@dataclass(frozen=True, kw_only=True)
class SimilarOptions(CommandOptions):
    """The options of `similar`."""

    count: int = declare(REQUIRED, "How many images to find.", metavar="N", limits=(1, math.inf))


@dataclass(frozen=True, kw_only=True)
class MapOptions(CommandOptions):
    """The options of `map`."""

    tile: int | None = declare(
        None,
        "The side of a window. By default, the training images' own size.",
        metavar="PX",
        limits=(8, 10_000),
    )
    stride: int | None = declare(
        None,
        "The step between windows, and so the side of a cell. By default, one tile.",
        metavar="PX",
        limits=(1, 10_000),
    )


@dataclass(frozen=True, kw_only=True)
class LabelOptions(SeededOptions):
    """The options of `label`."""

    model: str | os.PathLike[str] | None = declare(
        None, "Use this model's features and classes, in place of the backbone.", metavar="MODEL"
    )
    port: int = declare(
        0,
        "The port of this computer to serve on. 0 takes a free one.",
        metavar="N",
        limits=(0, 65535),
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions(JobOptions, SeededOptions):
    """The options of every command that trains."""

    minutes: float | None = declare(
        None,
        "How long the whole run takes. Without it, the amount of data decides.",
        metavar="M",
        limits=(0.001, 100_000),
        saved=True,
    )
    steps: int | None = declare(
        None,
        "Training steps, in place of minutes, for a run that can be repeated exactly.",
        metavar="N",
        limits=(1, math.inf),
        saved=True,
    )
    network: str | None = declare(
        None,
        "Your own layers for the network that is trained, such as 64c5-64c5-128f.",
        metavar="NOTATION",
        saved=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.minutes and self.steps:
            raise FewlabelError("Both minutes and steps are set. Give one of them.")


@dataclass(frozen=True, kw_only=True)
class Options(RunOptions):
    """The options of `fit` and `pretrain`."""

    init: str | os.PathLike[str] | None = declare(
        "auto",
        "What to start from. auto uses a pretrained backbone (downloaded once) beside a network "
        "trained on your images; none downloads nothing. Or give a fewlabel model's folder, or a "
        "timm model's hub name or folder.",
        metavar="MODEL",
        saved=True,
    )
    prefer: Preference = declare(
        "accuracy",
        "speed saves a small model, taught by the backbone, that predicts far faster and is less "
        "accurate.",
        scope=Scope.FIT,
        saved=True,
    )
    size: int | None = declare(
        None,
        "The side that images are resized to. Raise it if small details tell the classes apart.",
        metavar="PX",
        limits=(8, 1024),
        saved=True,
    )
    method: Method | None = declare(
        None,
        "How to pretrain: contrast suits most images, marks suits small defects in large ones, "
        "and surrogate is Exemplar-CNN's slower way.",
        saved=True,
    )
    flips: Flips | None = declare(
        None, "The mirrorings that never change an image's class, if you know them.", saved=True
    )
    turns: bool | None = declare(
        None, "Use it if rotating an image by 90 degrees never changes its class.", saved=True
    )
    colour: float | None = declare(
        None,
        "The strength of colour augmentation: 0 if exact colours tell the classes apart, 0.7 for "
        "photos in varied light.",
        metavar="S",
        limits=(0, 2),
        saved=True,
    )
    crop: float | None = declare(
        None,
        "The share of an image's side that is enough to tell its class: 0.5 for textures, 1 if "
        "all of it is needed.",
        metavar="SHARE",
        limits=(0.1, 1),
        scope=Scope.FIT,
        saved=True,
    )
    alpha: float = declare(
        0.05,
        "DisturbLabel's noise rate. Raise it if the network memorises its labels.",
        metavar="A",
        limits=(0, 1),
        scope=Scope.FIT,
        saved=True,
    )
    dropout: float = declare(
        0.2,
        "Dropout's rate on the features. Raise it if the network memorises its labels.",
        metavar="P",
        limits=(0, 0.9),
        scope=Scope.FIT,
        saved=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_init(self.init)
        object.__setattr__(self, "init", self.init or "auto")
        _check_one_network(self.starting_model, self.network)

    @property
    def starting_model(self) -> str | os.PathLike[str] | None:
        """The folder or hub name that `init` gives. None for auto and none."""
        return None if self.init in ("auto", "none") else self.init

    @property
    def hub_name(self) -> str | None:
        """`init`, if it names a model on the Hugging Face hub and not a folder."""
        name = self.init if isinstance(self.init, str) else ""
        named_so = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)
        return name if named_so and not Path(name).parent.exists() else None

    def export_user_choices(self) -> dict[str, Any]:
        """Return the training options that the user set, as JSON, without any path or device."""
        choices = {
            option.name: getattr(self, option.name)
            for option in list_declarations(self)
            if option.saved and getattr(self, option.name) != option.default
        }
        if self.starting_model and not self.hub_name:
            del choices["init"]
        return choices


@dataclass(frozen=True, kw_only=True)
class ExperimentOptions(RunOptions):
    """The options of `reproduce`."""

    experiment: Experiment = declare(REQUIRED, "One of those above.", metavar="EXPERIMENT")
    init: str | os.PathLike[str] | None = declare(
        None, "Exemplar-CNN: score this model's features, and train none.", metavar="MODEL"
    )
    validation: bool = declare(
        False, "For tuning: score on held-out training images, in place of the test images."
    )
    settings: PresetName | None = declare(None, "Exemplar-CNN: whose settings to use.")
    classes: int | None = declare(
        None, "Exemplar-CNN: how many surrogate classes.", metavar="N", limits=(2, 1_000_000)
    )
    samples: int | None = declare(
        None, "Exemplar-CNN: how many views of each class.", metavar="K", limits=(1, 1_000_000)
    )
    merge: bool = declare(False, "Exemplar-CNN: merge similar classes.")
    seeds: int | None = declare(
        None, "DisturbLabel: how many runs to average.", metavar="N", limits=(1, math.inf)
    )
    plain: bool = declare(False, "DisturbLabel: leave out a table's rows with augmentation.")

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_init(self.init)
        _check_one_network(self.init, self.network)
        unused = ["seeds"]
        if self.experiment.startswith("disturb"):
            one_seed = self.experiment.endswith(("curves", "ensemble", "projection"))
            unused = ["settings", "classes", "samples", "merge", "init", *["seeds"] * one_seed]
        elif self.experiment.endswith(("classes", "samples", "merging")):
            unused.append("init")
        if not re.fullmatch(r"disturb-(mnist|svhn|cifar\d+)", self.experiment):
            unused.append("plain")
        for name in unused:
            if getattr(self, name):
                raise FewlabelError(f"{self.experiment} has no use for {name}. Leave it out.")


def _check_init(init: object) -> None:
    if not isinstance(init, str | os.PathLike | None):
        raise FewlabelError(
            "init is a folder's path or a backbone's name. Save the model, and give its path."
        )


def _check_one_network(starting_model: object, network: str | None) -> None:
    if starting_model and network:
        raise FewlabelError(
            "Both init and network are set, but a starting model has its own. Give one of them."
        )
