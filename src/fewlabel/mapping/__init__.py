"""Classify a large scene window by window, into a map."""

import importlib.util

from fewlabel.errors import FewlabelError

if not importlib.util.find_spec("rasterio"):
    raise FewlabelError("Maps need fewlabel's extra `geo`: pip install '.[geo]'")
