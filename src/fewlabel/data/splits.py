"""Recognise the names of training, validation and test splits."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

Purpose = Literal["train", "test"]
Kind = Literal["train", "validation", "test", "unknown"]
Parts = tuple[str, ...]  # a path below some top folder
_Tree = dict[str, "_Tree"]

# `evaluate` scores the first of these that there is.
HELD_OUT: tuple[Kind, ...] = ("test", "validation", "unknown")

_SPELLINGS: dict[Kind, str] = {
    "test": "test|tests|testing|holdout|heldout",
    "validation": "val|valid|validate|validation|dev|eval|evaluation",
    "train": "train|training|trainval",
}
_FILLER = "(?:data)?sets?|data|images?|imgs?|files|split|seg"
_UNLABELED = "unlabell?ed|(?:no|without)labels?|no[tn]labell?ed|unannotated"


@dataclass(frozen=True, slots=True)
class Split:
    """The split that an image is in. `place` is the folder, rows or array that says so.

    It is empty for training images that are such only because others are held out.
    """

    kind: Kind
    place: str


@dataclass(frozen=True)
class SplitName:
    """A name with a split's word in it. `rest` is its other words: `cats`, in `cats_test`."""

    kind: Kind
    rest: str


def split_words(name: str) -> list[str]:
    """Cut a name into its words, without numbers: `TestSet_2` has `Test` and `Set`."""
    joined = re.sub(r"(?i)(h[oe]ld)[\W_]?out", r"\1out", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", joined))


@lru_cache(4096)
def parse_split(name: str) -> SplitName | None:
    """Find the split that a name mentions. Of `train_test`, the held-out one counts."""
    words = [word for word in split_words(name) if not re.fullmatch(_FILLER, word, re.IGNORECASE)]
    if re.fullmatch(r"train(ing)?val(id|idation)?", "".join(words), re.IGNORECASE):
        return SplitName("train", "")
    for kind, spellings in _SPELLINGS.items():
        pattern = re.compile(f"(?:{spellings})(?:{_FILLER})?", re.IGNORECASE)
        rest = [word for word in words if not pattern.fullmatch(word)]
        if len(rest) < len(words):
            return SplitName(kind, "_".join(rest))
    return None


def parse_plain_split(name: str) -> Kind | None:
    """Find the split that a name means and nothing else: `val2017` does, `test_tube` does not."""
    found = parse_split(name)
    return found.kind if found and not found.rest else None


def parse_split_value(value: str) -> Kind | None:
    """Read a cell of a split column. What is not known to mean training is `unknown`."""
    found = parse_split(value)
    if not value or means_unlabeled(value):
        return None
    # `not_train` mentions training, and does not mean it.
    return found.kind if found and not (found.kind == "train" and found.rest) else "unknown"


@lru_cache(4096)
def means_unlabeled(name: str) -> bool:
    """Tell whether a name is one such as `unlabeled`, `_unlabelled` or `No Label`."""
    return bool(re.fullmatch(f"(?:{_UNLABELED})(?:{_FILLER})?", "".join(split_words(name)).lower()))


def find_split_folders(folders: Iterable[Parts]) -> dict[Parts, Kind]:
    """Find the folders, at any depth, that are splits and not classes."""
    tree: _Tree = {}
    for parts in folders:
        node = tree
        for name in parts:
            node = node.setdefault(name, {})
    found: dict[Parts, Kind] = {}
    pending: list[tuple[Parts, _Tree]] = [((), tree)]
    for parts, node in pending:
        kinds = _classify_siblings(node)
        if found.get(parts) in HELD_OUT:  # here `train` can only be a class
            kinds = {name: kind for name, kind in kinds.items() if kind != "train"}
        found |= {(*parts, name): kind for name, kind in kinds.items()}
        pending += [((*parts, name), child) for name, child in node.items() if child]
    return found


def find_deciding_folder(folder: Parts, splits: Mapping[Parts, Kind]) -> Parts | None:
    """Find the split folder that decides for `folder`: the first held-out one on its path."""
    above = [folder[:end] for end in range(1, len(folder) + 1) if folder[:end] in splits]
    return min(above, key=lambda parts: splits[parts] == "train", default=None)


def _classify_siblings(children: _Tree) -> dict[str, Kind]:
    """Decide which of one folder's subfolders are splits.

    `test` always is one. `train`, `valid`, `cats_test` and `test_tube` could be classes, so they
    are judged by the folders beside and inside them.
    """
    named = {name: found for name in children if (found := parse_split(name))}
    others = [name for name in children if name not in named and not means_unlabeled(name)]
    training = [name for name in named if named[name].kind == "train"]

    def is_held_out(name: str) -> bool:
        rest, inside = named[name].rest, children[name].keys()
        if name.casefold() == "valid":
            if any("valid" in other.casefold() for other in others):
                return False
            if len(named) > 1:
                return True
        elif not rest or any(named[other].rest == rest for other in training):
            return True
        if inside and (inside <= set(others) or inside == children.get(rest, {}).keys()):
            return True  # it repeats the classes beside it, or those in its namesake
        is_like_a_class = any(not inside or inside & children[other].keys() for other in others)
        return not is_like_a_class and any(
            len(children[other]) > 1 if named[other].rest else children[other] or not others
            for other in training
        )

    held_out = [name for name in named if name not in training and is_held_out(name)]

    def is_training(name: str) -> bool:
        rest = named[name].rest
        if rest:
            is_paired = any(named[other].rest == rest for other in held_out)
            is_alone = len(named) == 1 and not others
            return is_paired or bool(children[name] and (held_out or is_alone))
        if children[name]:
            return bool(held_out) or not others or name.casefold() != "train"
        return not others and (bool(held_out) or len(named) == 1)

    return {name: named[name].kind for name in (*held_out, *filter(is_training, training))}
