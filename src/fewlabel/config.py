"""What a user can set for a run. None leaves the choice to fewlabel."""

import math
import os
import re
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, get_args

from fewlabel.errors import FewlabelError

Method = Literal["contrast", "surrogate", "marks"]
Flips = Literal["none", "horizontal", "vertical", "both"]
PresetName = Literal["best", "paper", "journal", "journal-medium", "journal-large"]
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

_RANGES: dict[str, tuple[type, float, float]] = {
    "minutes": (float, 0.001, 1e5),
    "steps": (int, 1, math.inf),
    "seed": (int, 0, math.inf),
    "seeds": (int, 1, math.inf),
    "count": (int, 1, 2000),
    "size": (int, 8, 1024),
    "colour": (float, 0, 2),
    "crop": (float, 0.1, 1),
    "alpha": (float, 0, 1),
    "dropout": (float, 0, 0.9),
    "classes": (int, 2, 1e6),
    "samples": (int, 1, 1e6),
}
_CHOICES = {
    "method": get_args(Method),
    "flips": get_args(Flips),
    "turns": (True, False),
    "settings": get_args(PresetName),
    "experiment": get_args(Experiment),
}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read tables and stacks. docs/inputs.md says what each does."""

    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    stack: str | None = None

    def __post_init__(self) -> None:
        """Check every option, also those that a subclass adds."""
        for name, value in vars(self).items():
            if value is None and getattr(type(self), name, "required") is None:
                continue
            if name in _RANGES:
                object.__setattr__(self, name, _number(name, value))
            elif name in _CHOICES and value not in _CHOICES[name]:
                raise FewlabelError(f"{name} is {value!r}, but must be one of {_CHOICES[name]}.")
        if self.stack is not None:
            object.__setattr__(self, "stack", str(self.stack))
            if not re.fullmatch("max|mean|[0-9]+", self.stack):
                raise FewlabelError(
                    f"stack is {self.stack!r}, but must be max, mean, or a plane's number from 0."
                )


DEFAULT_READING = Reading()


@dataclass(frozen=True, kw_only=True)
class SuggestOptions(Reading):
    count: int
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class RunOptions(Reading):
    """What every command that trains takes."""

    minutes: float | None = None
    steps: int | None = None
    seed: int = 0
    device: str = "auto"
    init: str | os.PathLike[str] | None = None
    network: str | None = None
    resume: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.init, str | os.PathLike | None):
            raise FewlabelError(
                "init is a folder's path or a backbone's name. Save the model, and give its path."
            )
        for one, other in (("minutes", "steps"), ("init", "network")):
            if getattr(self, one) and getattr(self, other):
                raise FewlabelError(f"Both {one} and {other} are set. Give one of them.")


@dataclass(frozen=True, kw_only=True)
class Options(RunOptions):
    """Of `fit` and `pretrain`. docs/commands.md says what each does."""

    size: int | None = None
    method: Method | None = None
    flips: Flips | None = None
    turns: bool | None = None
    colour: float | None = None
    crop: float | None = None
    alpha: float = 0.05
    dropout: float = 0.2


@dataclass(frozen=True, kw_only=True)
class ExperimentOptions(RunOptions):
    """Of `reproduce`. docs/papers.md says what each does."""

    experiment: Experiment
    seeds: int | None = None
    settings: PresetName | None = None
    classes: int | None = None
    samples: int | None = None
    merge: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        foreign = ["seeds"]
        if self.experiment.startswith("disturb"):
            one_seed = self.experiment.endswith(("curves", "ensemble", "projection"))
            foreign = ["settings", "classes", "samples", "merge", "init", *["seeds"] * one_seed]
        elif self.experiment.endswith(("classes", "samples", "merging")):
            foreign.append("init")
        for name in foreign:
            if getattr(self, name):
                raise FewlabelError(f"{self.experiment} has no use for {name}. Leave it out.")


def _number(name: str, value: object) -> float:
    """`value` as a plain number: NumPy's, which a grid search passes, cannot be saved as JSON."""
    kind, low, high = _RANGES[name]
    if isinstance(value, Integral if kind is int else Real) and low <= kind(value) <= high:
        return kind(value)
    number = "a whole number" if kind is int else "a number"
    limits = f"from {low} to {high:g}" if high < math.inf else f"of at least {low}"
    raise FewlabelError(f"{name} is {value!r}, but must be {number} {limits}.")
