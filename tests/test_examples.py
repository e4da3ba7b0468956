import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted(Path(__file__).parents[1].glob("examples/*.py"))


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.stem)
def test_the_example_learns(script, capsys):
    runpy.run_path(script)
    assert float(capsys.readouterr().out.removeprefix("Accuracy:")) > 0.65
