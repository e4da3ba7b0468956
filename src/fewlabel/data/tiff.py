"""Open a TIFF, which may be a picture, or measurements with bands, depth and time."""

from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from fewlabel.data.images import Pixels
from fewlabel.data.planes import MOST_BANDS, check_size, flattened
from fewlabel.errors import FewlabelError

if TYPE_CHECKING:
    from tifffile import TiffPageSeries

_STACK_AXES = {"Z": "depth (Z)", "T": "time (T)", "I": "pages"}


def open_tiff(content: bytes, stack: str | None) -> Image.Image | Pixels:
    """A picture is left to Pillow, which knows how a viewer shows it."""
    from tifffile import PHOTOMETRIC, TiffFile

    with TiffFile(BytesIO(content)) as tiff:
        first, page = tiff.series[0], tiff.pages.first
        parts = [series for series in tiff.series if series.shape == first.shape]  # no previews
        check_size(page.imagewidth * page.imagelength, len(parts) * first.nbytes)
        if first.kind == "ome" and any(plane is None for plane in first.pages):
            raise FewlabelError("one file of an OME-TIFF set; save each image as a single file")

        plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        # Array and map writers mark any fourth band as alpha, though it holds measurements.
        transparent = any(page.extrasamples) and not (tiff.is_shaped or tiff.is_geotiff)
        turned = page.tags.valueof("Orientation", 1) != 1
        if (not plain or transparent or turned) and page.bitspersample <= 8 and len(first) == 1:
            return Image.open(BytesIO(content))
        if turned or page.photometric == PHOTOMETRIC.SEPARATED:
            raise FewlabelError("deep, and stored turned or in CMYK; save it upright, in RGB")

        axes = "I" + _named_axes(first, stack)
        stacked = {at: _STACK_AXES[axis] for at, axis in enumerate(axes) if axis in _STACK_AXES}
        shape = (len(parts), *first.shape)
        pixels = flattened(shape, stacked, stack, lambda: np.stack([p.asarray() for p in parts]))
        no_data = float(page.tags.valueof("GDAL_NODATA", 0))
        # Such a mark, unlike 0, would set the range of the whole data set.
        if (no_data < 0 or no_data >= 65535) and np.isclose(pixels, no_data, 1e-6).any():
            raise FewlabelError(f"some pixels are marked as no data ({no_data:g}); fill them in")
        if page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
            pixels = (2**page.bitspersample - 1) - pixels
        axes = "".join(axis for axis in axes if axis not in _STACK_AXES)
        return np.moveaxis(pixels, 0, 2) if axes in ("CYX", "SYX") else pixels


def _named_axes(series: "TiffPageSeries", stack: str | None) -> str:
    """A first axis without a name is one of pages, unless it can be the bands."""
    first, *rest = series.shape
    planar = first < min(rest) or len(set(rest)) == 1
    pages = len(rest) > 2 or (planar and (first > MOST_BANDS or stack))
    return f"I{series.axes[1:]}" if series.axes[0] == "Q" and pages else series.axes
