"""Take images from pandas tables, Parquet files and PyTorch datasets."""

import io
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fewlabel.config import Reading
from fewlabel.data.arrays import make_source
from fewlabel.data.columns import find_columns
from fewlabel.data.images import Entry, Source
from fewlabel.data.labels import convert_label
from fewlabel.data.listing import Listing, check_unpacked_size
from fewlabel.data.matching import Speller
from fewlabel.data.records import Records
from fewlabel.data.splits import Split, parse_split
from fewlabel.errors import FewlabelError


def read_frame(frame: Any, reading: Reading, *, labeled: bool) -> list[Entry]:
    """Read a pandas table. Its paths are relative to the current folder."""
    cells = frame.astype(object).where(frame.notna(), None).to_numpy()
    header = [str(column) for column in frame.columns]
    return Records("table", None, header, dict(enumerate(cells))).make_entries(
        reading, labeled=labeled
    )


def read_dicts(
    rows: Sequence[Mapping[Any, Any]], reading: Reading, *, labeled: bool
) -> list[Entry]:
    """Read a list of dicts as one table."""
    records = Records.from_dicts("images", None, dict(enumerate(rows)))
    return records.make_entries(reading, labeled=labeled)


def read_shards(listing: Listing, reading: Reading, *, labeled: bool) -> list[Entry]:
    """Read a folder's Parquet files as one table. A name such as `x-test.parquet` is a split."""
    entries = []
    for parts in listing.others:
        if parts[-1].lower().endswith(".parquet"):
            file = listing.root.joinpath(*parts)
            rows = read_parquet(file, reading, listing.contents.get(parts), labeled=labeled)
            kinds = [found.kind for name in parts if (found := parse_split(name))]
            if kinds:
                split = Split(min(kinds, key=lambda kind: kind == "train"), str(file))
                for row in rows:
                    row.split = row.split if row.split and split.kind == "train" else split
            entries += rows
    return entries


def read_parquet(
    file: Path, reading: Reading, content: bytes | None = None, *, labeled: bool
) -> list[Entry]:
    """Read a table of paths, or of images and numbered classes as the Hugging Face hub has."""
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError as error:
        raise FewlabelError(
            f"Reading {file} needs pyarrow. Install fewlabel's extra `parquet`, or pyarrow itself."
        ) from error
    source = file if content is None else io.BytesIO(content)
    try:
        about = parquet.read_metadata(source)
        size = sum(about.row_group(part).total_byte_size for part in range(about.num_row_groups))
        check_unpacked_size(file, size, "Split it, and give the folder.")
        table = parquet.read_table(source)
    except pyarrow.ArrowException as error:
        raise FewlabelError(f"{file} is not a valid Parquet file ({error}).") from error

    columns = table.to_pydict()
    hub = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    for name, feature in hub.get("info", {}).get("features", {}).items():
        if name in columns and isinstance(feature, dict) and "names" in feature:
            classes = dict(enumerate(feature["names"]))  # the hub gives -1 for no label
            columns[name] = [classes.get(index) for index in columns[name]]
    held = [field.name for field in table.schema if "bytes: " in str(field.type)]
    if len(held) == 1 and not reading.path_column:
        reading = replace(reading, path_column=held[0])
    rows = dict(enumerate(zip(*columns.values(), strict=True)))
    return Records(str(file), file.parent, [*columns], rows).make_entries(reading, labeled=labeled)


def read_dataset(dataset: Any, reading: Reading, *, labeled: bool) -> list[Entry]:
    """Read a dataset with a length. Its images are fetched when decoded, so never all held."""
    entries, names = [], _find_class_names(dataset, reading)
    features = getattr(dataset, "features", None)
    has_splits = isinstance(features, Mapping) and find_columns([*features], "split", reading)
    for index in range(len(dataset)):
        entry = Entry(b"", "")
        if labeled or has_splits:
            with suppress(OSError):  # a bad file, which the decoder will name
                entry = read_item(dataset[index], index, reading, labeled=labeled)
        label = names.get(entry.label) if names and isinstance(entry.label, int) else entry.label
        source = partial(_fetch_image, dataset, index, reading)
        entries.append(replace(entry, source=source, name=f"images[{index}]", label=label))
    return entries


def _find_class_names(dataset: Any, reading: Reading) -> dict[int, str]:
    """Find the names that torchvision or the hub keeps, since numbers differ between splits."""
    while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # a Subset
        dataset = dataset.dataset
    features = getattr(dataset, "features", None)
    if isinstance(features, Mapping):
        columns = find_columns([*features], "label", reading)
        names = getattr([*features.values()][columns[0]], "names", []) if columns else []
    else:
        names = (
            [] if getattr(dataset, "target_transform", None) else getattr(dataset, "classes", [])
        )
    return dict(enumerate(map(str, names))) if isinstance(names, list | tuple) else {}


def read_item(item: Any, index: int, reading: Reading, *, labeled: bool) -> Entry:
    """Read one item of a dataset or a list: an image, an image with its label, or a dict."""
    if isinstance(item, Mapping):
        row = Records.from_dicts("images", None, {index: item})
        return row.make_entries(reading, labeled=labeled)[0]
    label = None
    if isinstance(item, tuple | list) and item and _is_image(item[0]) and not _is_planes(item):
        item, label = item[0], convert_label(item[1]) if labeled and item[1:] else None
    if isinstance(item, str | os.PathLike):
        path = str(Speller().respell(Path(item)))
        return Entry(path, path, label)
    return Entry(make_source(item), f"images[{index}]", label)


def _fetch_image(dataset: Any, index: int, reading: Reading) -> Source:
    return read_item(dataset[index], index, reading, labeled=False).source


def _is_planes(item: Sequence[Any]) -> bool:
    return len(item) > 1 and getattr(item[1], "ndim", 0) == 2


def _is_image(value: object) -> bool:
    is_array = hasattr(value, "__array__") and np.asarray(value).ndim >= 2
    return is_array or isinstance(value, Image.Image | str | os.PathLike)
