"""Which images are for training, and which for scoring."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal

Purpose = Literal["train", "test"]

TRAIN = ("train", "training")
TEST = ("test", "testing")
VALIDATION = ("val", "validation", "valid")


@lru_cache(1024)
def split_name(name: str) -> str:
    """What `Test`, `test_set` and `seg_test` share. A class such as `test_tube` stays itself."""
    return re.sub(r"^seg_|[-_ ]?(set|data|images)$", "", name.casefold())


def for_scoring[Thing](
    things: Sequence[Thing], is_in: Callable[[Thing, tuple[str, ...]], bool]
) -> list[Thing]:
    """Those in a test split, or else those in a validation split."""
    splits = ([thing for thing in things if is_in(thing, names)] for names in (TEST, VALIDATION))
    return next(filter(None, splits), [])
