"""Write a map as a GeoTIFF that lies on its scene, and measure areas on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.warp
import tifffile
from PIL import ImageColor

from fewlabel.data.images import Label
from fewlabel.mapping.scene import Scene
from fewlabel.report.charts import choose_colours

_BANDS = "class", "confidence (%)", "unfamiliar"
_EQUAL_AREA = "EPSG:6933"
_NEARLY = 0.01  # a projection that distorts area less than this is taken at its word, as in a GIS


@contextmanager
def create_map(file: Path, scene: Scene, classes: Sequence[Label]) -> Iterator[Any]:
    """Yield a rasterio dataset to write, whose no-data value is its type's largest."""
    dtype = np.uint8 if len(classes) < 256 else np.uint16
    height, width = scene.shape
    with rasterio.open(
        file,
        "w",
        driver="GTiff",
        height=height,
        width=width,
        count=len(_BANDS),
        dtype=dtype,
        nodata=np.iinfo(dtype).max,
        photometric="palette",
        interleave="band",
        tiled=True,
        compress="deflate",
        zlevel=1,
        bigtiff="if_safer",
        **scene.place,
    ) as dataset:
        dataset.descriptions = _BANDS
        dataset.update_tags(1, **{f"CLASS_{at}": str(name) for at, name in enumerate(classes)})
        yield dataset
    # GDAL reads the palette of a file with several bands, but does not write one.
    palette = np.zeros((3, np.iinfo(dtype).max + 1), np.uint16)
    palette[:, : len(classes)] = np.transpose(
        [*map(ImageColor.getrgb, choose_colours(len(classes)))]
    )
    with tifffile.TiffFile(file, mode="r+") as tiff:
        tiff.pages.first.tags["ColorMap"].overwrite((257 * palette).ravel().tolist())


def write_class_names(file: Path, classes: Sequence[Label]) -> None:
    """Write the side file from which QGIS takes the names for its legend."""
    root = ElementTree.Element("PAMDataset")
    band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
    names = ElementTree.SubElement(band, "CategoryNames")
    for label in classes:
        ElementTree.SubElement(names, "Category").text = str(label)
    ElementTree.ElementTree(root).write(file, encoding="utf-8")


def measure_pixel_areas(scene: Scene, rows: np.ndarray, column: float) -> np.ndarray | None:
    """Measure the square metres of ground in a pixel of each row. None if that is unknown."""
    crs, transform = scene.place.get("crs"), scene.place.get("transform")
    if not (crs and transform and (crs.is_projected or crs.is_geographic)):
        return None
    corners = np.c_[rows, rows + 1, rows].ravel(), np.tile([column, column, column + 1], len(rows))
    places = rasterio.transform.xy(transform, *corners, offset="ul")
    x, y = np.reshape(rasterio.warp.transform(crs, _EQUAL_AREA, *places), (2, -1, 3))
    x, y = x[:, 1:] - x[:, :1], y[:, 1:] - y[:, :1]
    areas = np.abs(x[:, 0] * y[:, 1] - x[:, 1] * y[:, 0])
    if crs.is_projected:
        nominal = abs(transform.determinant) * crs.linear_units_factor[1] ** 2
        areas[np.abs(areas / nominal - 1) < _NEARLY] = nominal
    return areas
