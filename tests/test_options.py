"""The estimators and the manual's reference agree with the declarations in config.py."""

import inspect
import json
import math
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import typer

import fewlabel
from fewlabel.cli import app
from fewlabel.config import (
    ExperimentOptions,
    LabelOptions,
    MapOptions,
    Options,
    Reading,
    SimilarOptions,
    SuggestOptions,
)
from fewlabel.declarations import Scope, list_declarations

REFERENCE = Path(__file__).parents[1] / "docs" / "reference.md"
COMMANDS = typer.main.get_command(app).commands
PARAMETERS = [o for o in list_declarations(Options) if o.name not in ("resume", "overwrite")]


def make_reference_rows():
    """One row for each option, with the commands that take it."""
    classes = Options, LabelOptions, MapOptions, SimilarOptions, SuggestOptions, ExperimentOptions
    limits = {o.help: o.limits for kind in classes for o in list_declarations(kind) if o.limits}
    commands = defaultdict(list)
    for name, command in COMMANDS.items():
        for option in command.params:
            if option.param_type_name != "option":
                continue
            flags = [f"{flag} {option.metavar or ''}".strip() for flag in option.opts]
            flags = ", ".join(f"`{flag}`" for flag in flags + option.secondary_opts)
            shown = option.get_help_record(typer.Context(command))[0]
            choices = re.findall(r"(?<=[<|])[\w-]+(?=[|>])", shown) if "|" in shown else []
            values = [", ".join(f"`{choice}`" for choice in choices)]
            if option.help in limits:
                low, high = limits[option.help]
                values.append(f"{low:,} to {high:,}" if high < math.inf else f"from {low}")
            if option.required:
                values.append("required")
            elif option.default is not None and option.default is not False:
                values.append(f"default `{option.default}`")
            commands[flags, "; ".join(filter(None, values)), option.help].append(name)
    return [
        f"| {flags} | {', '.join(names)} | {values} | {text} |"
        for (flags, values, text), names in commands.items()
    ]


def test_the_reference_has_every_command_and_option():
    text = REFERENCE.read_text(encoding="utf-8")
    rows, expected = {*re.findall(r"(?m)^\| `--.*", text)}, {*make_reference_rows()}
    assert rows == expected, "\n".join(["Add:", *expected - rows, "Remove:", *rows - expected])
    assert set(re.findall(r"(?m)^\| `([a-z]+)[ `]", text)) == set(COMMANDS)


@pytest.mark.parametrize("estimator", [fewlabel.Classifier, fewlabel.Embedder])
def test_the_estimators_have_the_declared_parameters(estimator):
    declared = {option.name: option.default for option in PARAMETERS}
    assert estimator().get_params() == declared | {"verbose": True}
    given = {name: object() for name in [*declared, "verbose"]}
    assert estimator(**given).get_params() == given


def test_the_docstring_has_the_declared_texts():
    text = " ".join(inspect.getdoc(fewlabel.Classifier).split())
    assert [line for o in PARAMETERS if (line := f"{o.name}: {o.help}") not in text] == []


def test_reading_options_reach_the_commands_that_read_such_input():
    scopes = dict.fromkeys(["pretrain", "predict", "embed", "preview"], Scope.IMAGES)
    scopes |= {"evaluate": Scope.LABELS, "suggest": Scope.LABELS, "fit": Scope.FIT}
    reading = {option.name for option in list_declarations(Reading)}
    for name, scope in scopes.items():
        taken = {option.name for option in COMMANDS[name].params} & reading
        assert taken == {option.name for option in list_declarations(Reading, scope)}


def test_a_network_goes_with_auto_or_none_but_no_starting_model():
    assert Options(init=None).init == Options().init == "auto"
    for word in ("auto", "none"):
        assert Options(init=word, network="8c3").starting_model is None
    assert Options(init=Path("none")).starting_model == Path("none")
    with pytest.raises(fewlabel.FewlabelError, match="Both init and network"):
        Options(init="model", network="8c3")


def test_the_users_choices_are_json_without_paths_or_device(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models" / "first").mkdir(parents=True)
    local = {"device": "cpu", "resume": True, "overwrite": True, "path_column": "file"}
    for init in (tmp_path, "models/first", "first"):
        options = Options(init=init, steps=np.int64(3), turns=np.False_, colour=0, **local)
        saved = json.loads(json.dumps(options.export_user_choices()))
        assert saved == {"steps": 3, "turns": False, "colour": 0}
    assert Options().export_user_choices() == {}
    for init in ("none", "timm/resnet18.a1_in1k"):
        assert Options(init=init).export_user_choices() == {"init": init}
