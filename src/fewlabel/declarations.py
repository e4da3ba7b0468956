"""Declare an option once, as a dataclass field with its default, limits and help text."""

import math
from dataclasses import MISSING, Field, dataclass, field, fields
from enum import IntEnum
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from fewlabel.errors import FewlabelError

REQUIRED: Any = MISSING


class Scope(IntEnum):
    """Which commands take an option. Each scope is narrower than the one before."""

    IMAGES = 0  # every command that reads images
    LABELS = 1  # those that read labels too
    FIT = 2  # only `fit`


@dataclass(frozen=True)
class Declaration:
    """What the commands, the checks and the manual know of an option."""

    name: str
    type: Any
    default: Any
    help: str
    metavar: str | None
    limits: tuple[float, float] | None
    scope: Scope
    saved: bool

    @property
    def value_type(self) -> Any:
        """The type without None; of a union, its first member."""
        if get_origin(self.type) in (Union, UnionType):
            return next(member for member in get_args(self.type) if member is not NoneType)
        return self.type

    @property
    def choices(self) -> tuple[Any, ...]:
        if self.value_type is bool:
            return (True, False)
        return get_args(self.value_type) if get_origin(self.value_type) is Literal else ()

    def describe_limits(self) -> str:
        assert self.limits
        low, high = self.limits
        return f"from {low:,} to {high:,}" if high < math.inf else f"of at least {low}"

    def validate(self, value: Any) -> Any:
        """Check a value, and return it as a plain one: NumPy's cannot be saved as JSON."""
        if value is None and self.default is None:
            return None
        if self.choices:
            if value in self.choices:
                return self.choices[self.choices.index(value)]
            raise FewlabelError(f"{self.name} is {value!r}, but must be one of {self.choices}.")
        if self.limits:
            whole, (low, high) = self.value_type is int, self.limits
            if isinstance(value, Integral if whole else Real) and low <= float(value) <= high:
                return self.value_type(value)
            number = f"{'a whole number' if whole else 'a number'} {self.describe_limits()}"
            raise FewlabelError(f"{self.name} is {value!r}, but must be {number}.")
        return value


def declare(
    default: Any,
    help: str,
    *,
    metavar: str | None = None,
    limits: tuple[float, float] | None = None,
    scope: Scope = Scope.IMAGES,
    saved: bool = False,
) -> Any:
    """Make the dataclass field for an option. A `Literal` annotation gives its choices.

    Args:
        default: Its value when it is not given, or `REQUIRED`.
        help: When to use it, in words that suit both the command and Python.
        metavar: What stands for its value in `--help`.
        limits: The lowest and the highest value of a number.
        scope: Which commands take it.
        saved: Whether a model records it. Never for a path, or a name from the user's data.
    """
    metadata = {"help": help, "metavar": metavar, "limits": limits, "scope": scope, "saved": saved}
    return field(default=default, metadata=metadata)


def list_declarations(options_class: Any, scope: Scope = Scope.FIT) -> list[Declaration]:
    """List the options of a dataclass that a command of this scope takes."""
    members: tuple[Field[Any], ...] = fields(options_class)
    declared = (Declaration(m.name, m.type, m.default, **m.metadata) for m in members)
    return [option for option in declared if option.scope <= scope]
