"""Imports go only downward, and only fit/encoders/ knows the particular encoders."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import fewlabel
from fewlabel.fit.encoders import ENCODERS

ROOT = Path(fewlabel.__file__).parent
# From the top. A part may import itself, and those that come after it.
LAYERS = [
    "__main__", "cli", "demo", "papers", "__init__", "api", "nn", "labeling", "mapping",
    "report", "fit", "inference", "objectives", "engine", "models", "augment", "data",
    "config", "declarations", "outputs", "progress", "errors",
]  # fmt: skip


def list_imports(file):
    """List the full name of all that a file imports, also inside functions."""
    package = ".".join(file.relative_to(ROOT.parent).parent.parts)
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_imports_go_only_downward():
    parts = {file: Path(file.relative_to(ROOT).parts[0]).stem for file in ROOT.rglob("*.py")}
    assert set(parts.values()) == set(LAYERS)
    upward = [
        f"{file.relative_to(ROOT)} imports {name}"
        for file, part in parts.items()
        for name in list_imports(file)
        if name.startswith("fewlabel.")
        and name.split(".")[1] not in ("__version__", *LAYERS[LAYERS.index(part) :])
    ]
    assert upward == []


def test_reading_images_needs_no_torch():
    names = {name for file in ROOT.glob("data/*.py") for name in list_imports(file)}
    assert "torch" not in {name.split(".")[0] for name in names}


def test_the_rest_of_fit_knows_no_particular_encoder():
    modules = tuple(f"fewlabel.fit.encoders.{file.stem}" for file in ROOT.glob("fit/encoders/*.py"))
    modules = tuple(name for name in modules if not name.endswith(".base"))
    words = {"marks", "Backbone", "DefectDetector", "Network"}
    words |= {word for kind in ENCODERS for word in (kind.name, kind.__name__)}
    files = [*ROOT.glob("fit/*.py")]
    assert ROOT / "fit" / "pipeline.py" in files
    for file in files:
        assert not [name for name in list_imports(file) if name.startswith(modules)], file
        nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        used = {value for node in nodes for value in vars(node).values() if isinstance(value, str)}
        assert not used & words, file
