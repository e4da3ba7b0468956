"""What a user can set for `fit` and `pretrain`. None leaves the choice to fewlabel."""

import math
import os
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, get_args

from fewlabel.errors import FewlabelError

Method = Literal["contrast", "surrogate"]
Flips = Literal["none", "horizontal", "vertical", "both"]

_RANGES: dict[str, tuple[type, float, float]] = {
    "minutes": (float, 0.001, 1e5),
    "steps": (int, 1, math.inf),
    "seed": (int, 0, math.inf),
    "size": (int, 8, 1024),
    "colour": (float, 0, 2),
    "alpha": (float, 0, 1),
    "dropout": (float, 0, 0.9),
}
_CHOICES = {"method": get_args(Method), "flips": get_args(Flips), "turns": (True, False)}


@dataclass(frozen=True, kw_only=True)
class Options:
    """docs/commands.md says what each does."""

    minutes: float | None = None
    steps: int | None = None
    seed: int = 0
    size: int | None = None
    device: str = "auto"
    init: str | os.PathLike[str] | None = None
    network: str | None = None
    method: Method = "contrast"
    flips: Flips | None = None
    turns: bool | None = None
    colour: float | None = None
    alpha: float = 0.1
    dropout: float = 0.2

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None and getattr(Options, name) is None:
                continue
            if name in _RANGES:
                object.__setattr__(self, name, _number(name, value))
            elif name in _CHOICES and value not in _CHOICES[name]:
                raise FewlabelError(f"{name} is {value!r}, but must be one of {_CHOICES[name]}.")
        if self.minutes and self.steps:
            raise FewlabelError("Both minutes and steps are set. Give one of them.")
        if self.init and self.network:
            raise FewlabelError("Both init and network are set, but init brings its own network.")


def _number(name: str, value: object) -> float:
    """`value` as a plain number: NumPy's, which a grid search passes, cannot be saved as JSON."""
    kind, low, high = _RANGES[name]
    if isinstance(value, Integral if kind is int else Real) and low <= kind(value) <= high:
        return kind(value)
    number = "a whole number" if kind is int else "a number"
    limits = f"from {low} to {high:g}" if high < math.inf else f"of at least {low}"
    raise FewlabelError(f"{name} is {value!r}, but must be {number} {limits}.")
