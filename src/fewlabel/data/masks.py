"""Recognise segmentation masks among the images of a folder."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fewlabel.data.decode import decode
from fewlabel.data.listing import Listing
from fewlabel.data.splits import Parts
from fewlabel.errors import FewlabelError, format_count, format_list
from fewlabel.progress import Reporter

_WORDS = "masks?|gt|ground[-_ ]?truths?|seg|segmentations?|labels?|annotations?"
_AFFIX = re.compile(rf"^(?:{_WORDS})[-_. ]|[-_. ]?(?:cp_)?(?:{_WORDS})(?:[-_]?\d{{1,2}})?$")
_MASK_FOLDER = re.compile(rf"(?:.*[-_ ])?(?:{_WORDS})(?:[-_ ].*|class|object)?", re.IGNORECASE)
_TRUTH_FOLDER = re.compile(r"ground[-_ ]?truths?|gt", re.IGNORECASE)
_IMAGE_FOLDER = re.compile(r"(?:.*[-_ ]|jpeg)?(?:images?|imgs?)", re.IGNORECASE)
_PAIRS_SAMPLED = 5
# A mask has a few values, apart from its edges. A photograph has many.
_FEW_VALUES, _LEAST_SHARE = 8, 0.85

Images = Mapping[Parts, str | bytes]


def drop_masks(listing: Listing, reporter: Reporter) -> Listing:
    """Remove the masks from a listing, and name them."""
    masks = find_masks(listing.images)
    if not masks:
        return listing
    names = format_list("/".join(parts) for parts in listing.images if parts in masks)
    count = format_count(len(masks), "mask")
    reporter.warn(f"Left out {count} of other images in {listing.root}: {names}.")
    return replace(listing, images={p: x for p, x in listing.images.items() if p not in masks})


def find_masks(images: Images) -> set[Parts]:
    """Find the files that are another image's mask, by their names and if need be their pixels."""
    folders: dict[Parts, list[str]] = defaultdict(list)
    for parts in images:
        folders[parts[:-1]].append(parts[-1])
    masks = {*_find_in_mask_folders(folders, images)}
    twins: dict[str, list[tuple[Parts, Parts]]] = defaultdict(list)
    for folder, names in folders.items():
        stems = [name.rpartition(".")[0].lower() for name in names]
        named = dict(zip(stems, names, strict=True))
        if re.search(_WORDS, "/".join(stems)):
            masks |= {
                (*folder, name)
                for name, stem in zip(names, stems, strict=True)
                if (bare := _AFFIX.sub("", stem)) != stem and _has_image(bare, named)
            }
        if len(named) < len(names):  # such as 1.jpg and 1.png, of which either could be the mask
            for name, stem in zip(names, stems, strict=True):
                if name != named[stem]:
                    for one, other in ((name, named[stem]), (named[stem], name)):
                        twins[one[len(stem) :].lower()].append(((*folder, one), (*folder, other)))
    for pairs in twins.values():
        if _look_like_masks(pairs, images):
            masks |= {mask for mask, _ in pairs}
    return masks if len(masks) < len(images) else set()


def _has_image(stem: str, named: Mapping[str, str]) -> bool:
    return any(stem + ending in named for ending in ("", "_img", "_image", "_sat", "_raw"))


def _find_in_mask_folders(folders: Mapping[Parts, list[str]], images: Images) -> Iterator[Parts]:
    """A folder `mask` may be a class, as beside `no_mask`, so its name alone is not enough."""
    suspects: dict[Parts, list[Parts]] = defaultdict(list)
    for folder, names in folders.items():
        ends = [end for end, name in enumerate(folder, 1) if _MASK_FOLDER.fullmatch(name)]
        if ends:
            suspects[folder[: ends[-1]]] += [(*folder, name) for name in names]
    for top, files in suspects.items():
        parent, depth = top[:-1], len(top) - 1
        beside = {
            _reduce_name(parts): parts
            for parts in images
            if parts[:depth] == parent and parts[: depth + 1] != top
        }
        pairs = [(file, beside[stem]) for file in files if (stem := _reduce_name(file)) in beside]
        if _TRUTH_FOLDER.fullmatch(top[-1]) and pairs:
            yield from files
        elif 2 * len(pairs) > len(files):
            partner = pairs[0][1]
            is_plain = len(partner) == depth + 1 or _IMAGE_FOLDER.fullmatch(partner[depth])
            if is_plain or _look_like_masks(pairs, images):
                yield from files
        elif top[-1].lower().startswith("ground") and "truth" in top[-1].lower() and beside:
            yield from files


def _reduce_name(parts: Parts) -> str:
    return _AFFIX.sub("", parts[-1].rpartition(".")[0].lower())


def _look_like_masks(pairs: Sequence[tuple[Parts, Parts]], images: Images) -> bool:
    """Tell whether, in a sample of pairs, the first files are flat and the second are not."""
    sample = pairs[:: len(pairs) // _PAIRS_SAMPLED + 1]
    try:
        shares = [[_measure_flatness(images[parts]) for parts in pair] for pair in sample]
    except FewlabelError:
        return False
    masks, others = np.median(shares, axis=0)
    return bool(others < _LEAST_SHARE <= masks)


def _measure_flatness(source: str | bytes) -> float:
    """Measure the share of the pixels that have one of the commonest values."""
    counts = np.unique(decode(source, 512, "max", squeeze=False), return_counts=True)[1]
    return float(np.sort(counts)[-_FEW_VALUES:].sum() / counts.sum())
