"""Open a large image, to read it in windows."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from fewlabel.data.decode import FULL_SIZE, decode
from fewlabel.data.images import Pixels
from fewlabel.data.outliers import Mask, is_no_data_code
from fewlabel.data.preprocessing import Preprocessing
from fewlabel.errors import FewlabelError

_MOST_VALUES_AT_ONCE = 2**26
_CACHE_BYTES = 2**27  # GDAL's own choice grows with the computer's memory


@dataclass(frozen=True)
class Scene:
    """An image of this `shape`, whose file is stored in blocks of `block_height` rows.

    `read` takes slices of rows and columns. It gives the pixels, (height, width, bands), and a mask
    of the values that are missing, or None. `place` has rasterio's arguments for where it lies.
    """

    shape: tuple[int, int]
    bands: int
    block_height: int
    read: Callable[[slice, slice], tuple[Pixels, Mask | None]]
    place: dict[str, Any] = field(default_factory=dict)


@contextmanager
def open_scene(file: Path, preprocessing: Preprocessing) -> Iterator[Scene]:
    """Open a file for a model. A plain image of moderate size is decoded as `predict` does it."""
    if not file.is_file():
        raise FewlabelError(f"No such file: {file}. Name one large image.")
    with ExitStack() as stack:
        stack.enter_context(
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)
        )
        stack.enter_context(rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES))
        try:
            dataset = stack.enter_context(rasterio.open(file))
        except RasterioError:
            dataset = None
        place = _read_place(dataset) if dataset else {}
        if dataset and (place or _must_be_read_in_windows(dataset)):
            yield _wrap_dataset(dataset, place, preprocessing.bands)
        else:
            yield _decode_whole(file, preprocessing)


def _read_place(dataset: Any) -> dict[str, Any]:
    points, crs = dataset.gcps
    place = {"rpcs": dataset.rpcs} if dataset.rpcs else {}
    if dataset.crs or not dataset.transform.is_identity:
        return place | {"crs": dataset.crs, "transform": dataset.transform}
    return place | ({"crs": crs or CRS(), "gcps": points} if points else {})


def _must_be_read_in_windows(dataset: Any) -> bool:
    is_large = dataset.width * dataset.height * dataset.count > _MOST_VALUES_AT_ONCE
    has_gaps = (
        dataset.nodata is not None
        or dataset.colorinterp[-1] == ColorInterp.alpha
        or np.dtype(dataset.dtypes[0]).kind != "u"
    )
    is_plain = dataset.colorinterp[0] != ColorInterp.palette and not dataset.subdatasets
    return is_large or (has_gaps and is_plain)


def _decode_whole(file: Path, preprocessing: Preprocessing) -> Scene:
    try:
        limit = preprocessing.outlier_limit or np.inf
        pixels = decode(
            str(file), FULL_SIZE, preprocessing.stack, squeeze=False, outlier_limit=limit
        )
    except FewlabelError as error:
        raise FewlabelError(f"Cannot read {file}: {error}.") from error
    height, width, bands = pixels.shape
    return Scene((height, width), bands, 1, lambda rows, columns: (pixels[rows, columns], None))


def _wrap_dataset(dataset: Any, place: dict[str, Any], model_bands: int) -> Scene:
    if dataset.colorinterp[0] == ColorInterp.palette or dataset.subdatasets:
        raise FewlabelError(
            f"{dataset.name} has a palette, or several pages. Save it as one page of plain bands."
        )
    # Writers mark any fourth band as alpha, so it is one only if the model has no use for it.
    has_alpha = dataset.colorinterp[-1] == ColorInterp.alpha and dataset.count != model_bands
    flags = dataset.mask_flag_enums[0]
    has_mask = MaskFlags.per_dataset in flags and (has_alpha or MaskFlags.alpha not in flags)
    indexes = dataset.indexes[: dataset.count - has_alpha]

    def read(rows: slice, columns: slice) -> tuple[Pixels, Mask | None]:
        window = Window.from_slices(rows, columns)
        pixels = np.empty((window.height, window.width, len(indexes)), dataset.dtypes[0])
        try:
            dataset.read(indexes, window=window, out=pixels.transpose(2, 0, 1))
            hidden = dataset.read_masks(1, window=window) == 0 if has_mask else None
        except RasterioError as error:
            raise FewlabelError(
                f"{dataset.name} is damaged ({error.__cause__ or error})."
            ) from error
        return pixels, _find_missing(pixels, dataset.nodata, hidden)

    return Scene(dataset.shape, len(indexes), dataset.block_shapes[0][0], read, place)


def _find_missing(pixels: Pixels, code: float | None, hidden: Mask | None) -> Mask | None:
    masks = [] if hidden is None else [np.broadcast_to(hidden[..., None], pixels.shape)]
    if pixels.dtype.kind != "u":
        masks.append(~np.isfinite(pixels) | ((pixels < 0) & is_no_data_code(pixels)))
    if code is not None and (coded := pixels == code).any():
        # A 0, or any 8-bit value, is often real in a single band.
        is_real_too = code == 0 or pixels.dtype == np.uint8
        masks.append(coded & coded.all(axis=2, keepdims=True) if is_real_too else coded)
    missing = np.logical_or.reduce(masks) if masks else None
    return missing if missing is not None and missing.any() else None
