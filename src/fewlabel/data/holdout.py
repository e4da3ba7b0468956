"""Decide which images are trained on, and which are scored.

The readers only mark each image's split. Every way in ends here, and nothing else drops an image
for its split.
"""

from collections.abc import Sequence

from fewlabel.data.copies import find_copies
from fewlabel.data.images import Entry, natural_key, spelling_key
from fewlabel.data.splits import HELD_OUT
from fewlabel.errors import FewlabelError, format_count, format_list
from fewlabel.progress import Reporter


def is_held_out(entry: Entry) -> bool:
    """Tell whether an image is in any split other than the training one."""
    return entry.split is not None and entry.split.kind != "train"


def select_for_training(
    entries: list[Entry], extra: list[Entry], reporter: Reporter
) -> tuple[list[Entry], list[Entry]]:
    """Remove from both lists each image that either holds out, and every copy of such an image."""
    held_out = [entry for entry in entries + extra if is_held_out(entry)]
    if not held_out:
        return entries, extra
    places = format_list(dict.fromkeys(entry.split.place for entry in held_out if entry.split))
    if all(map(is_held_out, entries)):
        raise FewlabelError(
            f"No image is left to train on: all are held out, in {places}. Name the training "
            "split `train`, or give its folder alone. If a table's column is not about splits, "
            "add --split-column none (in Python, split_column=)."
        )
    # Beside a split named `train`, leaving out `test` is no surprise.
    named = {entry.split.kind for entry in entries + held_out if entry.split and entry.split.place}
    tell = reporter.say if "train" in named and "unknown" not in named else reporter.warn
    count = len({(entry.name, entry.split) for entry in held_out})
    tell(
        f"Left out {format_count(count, 'image')} in {places}: only the training split is "
        "trained on. To train on another, rename it."
    )
    kept = [entry for entry in entries + extra if not is_held_out(entry)]
    if copies := find_copies(kept, held_out):
        reporter.warn(
            f"Left out {format_count(len(copies), 'more image')}, the same as held-out ones: "
            f"{format_list(entry.name for entry in copies)}."
        )
    usable = set(kept).difference(copies)
    if usable.isdisjoint(entries):
        raise FewlabelError(
            f"No image is left to train on: each is the same as one held out in {places}."
        )
    _warn_of_shared_groups([entry for entry in kept if entry in usable], held_out, reporter)
    return [e for e in entries if e in usable], [e for e in extra if e in usable]


def select_for_scoring(entries: list[Entry], reporter: Reporter) -> list[Entry]:
    """Keep the test split, or else the validation split, and the images that are in no split."""
    splits = {e.split.kind: e.split for e in entries if e.split}
    labeled = {e.split.kind if e.split else None for e in entries if e.label is not None}
    choices = [kind for kind in (*HELD_OUT, None) if kind in labeled]
    choices += [kind for kind in HELD_OUT if kind in splits]
    if not choices:
        if "train" in splits:
            reporter.warn(
                f"There is no test split, so these are training images: {splits['train'].place}."
            )
        return entries
    scored = [e for e in entries if e.split is None or e.split.kind == choices[0]]
    if places := dict.fromkeys(entry.split.place for entry in scored if entry.split):
        reporter.say(f"Scoring the held-out images in {format_list(places)}.")
    training = [e for e in entries if e.split and e.split.kind == "train"]
    _warn_of_shared_groups(training, scored, reporter)
    return scored


def _warn_of_shared_groups(
    training: Sequence[Entry], held_out: Sequence[Entry], reporter: Reporter
) -> None:
    trained = {spelling_key(entry.group) for entry in training if entry.group is not None}
    groups = {spelling_key(e.group): str(e.group) for e in held_out if e.group is not None}
    if shared := sorted((groups[key] for key in groups.keys() & trained), key=natural_key):
        reporter.warn(
            f"The training and the held-out images share {format_count(len(shared), 'group')}: "
            f"{format_list(shared, most=20)}. That flatters the scores. Put all images of a "
            "patient or other group in one split."
        )
