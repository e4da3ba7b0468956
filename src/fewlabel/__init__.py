"""A folder of images and a few labels in, an accurate classifier out."""

import importlib
from typing import TYPE_CHECKING, Any

from fewlabel.errors import FewlabelError

if TYPE_CHECKING:
    from fewlabel import nn
    from fewlabel.api import Classifier, Embedder, label, load

__version__ = "0.4.0"
__all__ = ["Classifier", "Embedder", "FewlabelError", "label", "load", "nn"]


def __getattr__(name: str) -> Any:
    # PyTorch and scikit-learn take seconds to import, which `fewlabel --help` must not wait for.
    if name == "nn":
        return importlib.import_module("fewlabel.nn")
    if name in __all__:
        return getattr(importlib.import_module("fewlabel.api"), name)
    raise AttributeError(f"module 'fewlabel' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
