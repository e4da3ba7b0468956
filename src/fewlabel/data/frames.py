"""Take images from pandas tables, Parquet files and PyTorch datasets."""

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
from fewlabel.data.arrays import image_source, label_of
from fewlabel.data.images import Entry, Source
from fewlabel.data.listing import check_unpacked_size
from fewlabel.data.records import Records, candidates
from fewlabel.errors import FewlabelError


def read_frame(frame: Any, reading: Reading, *, labeled: bool) -> list[Entry]:
    """A pandas table. Its paths are relative to the current folder."""
    cells = frame.astype(object).where(frame.notna(), None).to_numpy()
    header = [str(column) for column in frame.columns]
    return Records("table", Path(), header, dict(enumerate(cells))).entries(
        reading, labeled=labeled
    )


def read_parquet(file: Path, reading: Reading, *, labeled: bool) -> list[Entry]:
    """A table of paths, or of images with numbered classes as the Hugging Face hub stores them."""
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError as error:
        raise FewlabelError(
            f"Reading {file} needs pyarrow. Install fewlabel's extra `parquet`, or pyarrow itself."
        ) from error
    try:
        about = parquet.read_metadata(file)
        size = sum(about.row_group(part).total_byte_size for part in range(about.num_row_groups))
        check_unpacked_size(file, size, "Split it, and give the folder.")
        table = parquet.read_table(file)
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
    return Records(str(file), file.parent, [*columns], rows).entries(reading, labeled=labeled)


def read_dataset(dataset: Any, reading: Reading, *, labeled: bool) -> list[Entry]:
    """A dataset with a length. Its images are fetched again when decoded, and so never all held."""
    entries, names = [], _class_names(dataset, reading)
    for index in range(len(dataset)):
        entry = Entry(b"", "")
        if labeled:
            with suppress(OSError):  # a bad file, which the decoder will name
                entry = example(dataset[index], index, reading, labeled=True)
        label = names.get(entry.label) if names and isinstance(entry.label, int) else entry.label
        source = partial(_image_at, dataset, index, reading)
        entries.append(replace(entry, source=source, name=f"images[{index}]", label=label))
    return entries


def _class_names(dataset: Any, reading: Reading) -> dict[int, str]:
    """Where torchvision or the hub has names, the numbers may differ from one split to the next."""
    while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # a Subset
        dataset = dataset.dataset
    features = getattr(dataset, "features", None)
    if isinstance(features, Mapping):
        columns = candidates([*features], "label", reading)
        names = getattr([*features.values()][columns[0]], "names", []) if columns else []
    else:
        names = (
            [] if getattr(dataset, "target_transform", None) else getattr(dataset, "classes", [])
        )
    return dict(enumerate(map(str, names))) if isinstance(names, list | tuple) else {}


def example(item: Any, index: int, reading: Reading, *, labeled: bool) -> Entry:
    """What a dataset or a list gives: an image, a pair of image and label, or a row as a dict."""
    if isinstance(item, Mapping):
        row = Records("images", Path(), [*map(str, item)], {index: [*item.values()]})
        return row.entries(reading, labeled=labeled)[0]
    label = None
    if isinstance(item, tuple | list) and item and _is_image(item[0]) and not _is_planes(item):
        item, label = item[0], label_of(item[1]) if labeled and item[1:] else None
    if isinstance(item, str | os.PathLike):
        return Entry(os.fspath(item), str(Path(item)), label)
    return Entry(image_source(item), f"images[{index}]", label)


def _image_at(dataset: Any, index: int, reading: Reading) -> Source:
    return example(dataset[index], index, reading, labeled=False).source


def _is_planes(item: Sequence[Any]) -> bool:
    return len(item) > 1 and getattr(item[1], "ndim", 0) == 2


def _is_image(value: object) -> bool:
    is_array = hasattr(value, "__array__") and np.asarray(value).ndim >= 2
    return is_array or isinstance(value, Image.Image | str | os.PathLike)
