"""Open a TIFF, which may be a picture, or measurements with bands, depth and time."""

import logging
from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from fewlabel.data.images import Pixels
from fewlabel.data.planes import MOST_BANDS, check_size, flatten_stack, turn_upright
from fewlabel.errors import FewlabelError

if TYPE_CHECKING:
    from tifffile import TiffPageSeries

# By tifffile's letters. Any other axis but Y and X holds bands.
_STACK_AXES = {"Z": "depth (Z)", "T": "time (T)", "I": "pages", "V": "events (V)"} | {
    letter: f"stage positions ({letter})" for letter in "RPMJK"
}

# tifffile complains of valid tags, such as 32767 for int16. `_mask_no_data` reads the tag itself.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


def open_tiff(content: bytes, stack: str | None) -> Image.Image | Pixels:
    """Open a TIFF's main image, with the pixels that it tags as no data masked.

    A picture with a palette, CMYK or alpha is left to Pillow, which renders it as a viewer does.
    """
    from tifffile import PHOTOMETRIC, TiffFile

    with TiffFile(BytesIO(content)) as tiff:
        main = max(tiff.series, key=_rank_series)
        page = main.keyframe
        parts = [series for series in tiff.series if series.shape == main.shape]
        check_size(page.imagewidth * page.imagelength, len(parts) * main.nbytes)
        if main.kind == "ome" and any(plane is None for plane in main.pages):
            raise FewlabelError("one file of an OME-TIFF set; save each image as a single file")

        plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        # Array and map writers mark any fourth band as alpha, though it holds measurements.
        transparent = any(page.extrasamples) and not (tiff.is_shaped or tiff.is_geotiff)
        is_picture = (not plain or transparent) and page.bitspersample <= 8
        if is_picture and len(main) == 1 and not page.is_subifd:
            picture = Image.open(BytesIO(content))
            picture.seek(page.index)
            return picture.copy() if len(parts) == 1 else picture  # the copy has no other pages
        if page.photometric == PHOTOMETRIC.SEPARATED:
            raise FewlabelError("in CMYK, with 16 bits or several pages; save it in RGB")

        def read() -> Pixels:
            planes = np.stack([part.asarray() for part in parts])
            return _mask_no_data(planes, page.tags.valueof("GDAL_NODATA"))

        axes = "I" + _name_axes(main, stack)
        stacked = {at: _STACK_AXES[axis] for at, axis in enumerate(axes) if axis in _STACK_AXES}
        pixels = flatten_stack((len(parts), *main.shape), stacked, stack, read)
        white = 2**page.bitspersample - 1
        if page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
            pixels = (white - pixels).astype(pixels.dtype)
        if pixels.dtype == np.uint8 and white < 255:  # in 4 bits, 15 is white
            pixels = (pixels * (255 / white)).round().astype(np.uint8)
        if "".join(axis for axis in axes if axis not in _STACK_AXES) in ("CYX", "SYX"):
            pixels = np.moveaxis(pixels, 0, 2)
        return turn_upright(pixels, page.tags.valueof("Orientation", 1))


def _rank_series(series: "TiffPageSeries") -> tuple[bool, int]:
    """Rank the main image above thumbnails and previews, which not every writer flags."""
    page = series.keyframe
    return not page.is_reduced, page.imagewidth * page.imagelength


def _name_axes(series: "TiffPageSeries", stack: str | None) -> str:
    """Return the axes' letters. An unnamed first axis is pages, unless it can be the bands."""
    first, *rest = series.shape
    planar = first < min(rest) or len(set(rest)) == 1
    pages = len(rest) > 2 or (planar and (first > MOST_BANDS or stack))
    return f"I{series.axes[1:]}" if series.axes[0] == "Q" and pages else series.axes


def _mask_no_data(pixels: Pixels, tag: str | None) -> Pixels:
    """Mask the value that a GDAL_NODATA tag names."""
    value = float(str(tag or 0).replace(",", "."))
    # Neither 0 nor an 8-bit value can upset the scale, and both are often real as well.
    if value == 0 or pixels.dtype == np.uint8:
        return pixels
    missing = pixels == np.float64(value)
    if pixels.dtype.kind == "f":  # the tag is text, which may have fewer digits
        with np.errstate(over="ignore"):
            missing |= np.isclose(pixels, np.float64(value), 1e-5, 0) | np.isnan(pixels)
    return np.ma.masked_array(np.where(missing, 0, pixels), missing) if missing.any() else pixels
