"""Make a command's options from their declarations in config.py."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any

from typer import Option

from fewlabel.config import CommandOptions, Reading
from fewlabel.declarations import REQUIRED, Declaration, Scope, list_declarations

Command = Callable[..., None]


def add_options(
    options_class: type[Reading],
    scope: Scope = Scope.IMAGES,
    *,
    only: Collection[str] | None = None,
    without: Collection[str] = (),
) -> Callable[[Command], Command]:
    """Give a command the class's options, and pass it them as its parameter `options`.

    A parameter of the command with an option's name stands in for that option.
    """
    general = [option.name for option in list_declarations(CommandOptions)]
    declared = {
        option.name: option
        for option in sorted(
            list_declarations(options_class, scope), key=lambda option: option.name in general
        )
        if option.name not in without and (only is None or option.name in only)
    }

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters

        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            options = options_class(**{name: arguments[name] for name in declared})
            command(**{name: arguments[name] for name in own if name != "options"}, options=options)

        parameters = []
        for name, parameter in own.items():
            if name == "options":
                parameters += [_make_parameter(o) for o in declared.values() if o.name not in own]
            else:
                parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _make_parameter(option: Declaration) -> inspect.Parameter:
    # A switch that is off by default needs no --no- twin.
    flags = ["--" + option.name.replace("_", "-")] if option.default is False else []
    value_type = option.value_type | None if option.default is None else option.value_type
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if option.default is REQUIRED else option.default,
        annotation=Annotated[value_type, Option(*flags, metavar=option.metavar, help=option.help)],
    )
