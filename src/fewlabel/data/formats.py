"""Open an image file with the library that reads its format without loss."""

import math
import os
import re
from contextlib import suppress
from functools import cache
from io import BytesIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from fewlabel.data.images import Pixels
from fewlabel.data.planes import check_size, turn_upright
from fewlabel.data.tiff import open_tiff
from fewlabel.errors import FewlabelError

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG2000_CODESTREAM = b"\xff\x4f\xff\x51"
_JPEG2000_STARTS = (b"\0\0\0\x0cjP  ", _JPEG2000_CODESTREAM)
_PNG_DEPTH_AT = 24
# 8-bit grey or RGB and not interlaced, with the width and height as groups.
_PLAIN_PNG = re.compile(rb"\x89PNG\r\n\x1a\n\0\0\0\rIHDR(.{4})(.{4})\x08[\0\2]\0\0\0", re.DOTALL)
_PLAIN_CHUNKS = {b"IHDR", b"IDAT", b"pHYs", b"tIME"}  # none turns it, or makes it transparent


def open_file(file: str | bytes, stack: str | None) -> Image.Image | Pixels:
    """Open a path or a file's content, as a PIL image that is not yet decoded, or as an array."""
    content = _read_file(file) if isinstance(file, str) else file
    if not content:
        raise FewlabelError("the file is empty")
    if (header := _PLAIN_PNG.match(content)) and _has_plain_chunks(content):
        check_size(int.from_bytes(header[1]) * int.from_bytes(header[2]), 0)
        with suppress(imagecodecs.PngError):  # Pillow forgives more, and says better what is wrong
            return imagecodecs.png_decode(content)  # twice as fast on a small image
    if content.startswith(_TIFF_STARTS):
        return open_tiff(content, stack)
    if content.startswith(_JPEG2000_STARTS):
        return _open_jpeg2000(content)
    # HEIC and AVIF share a container, whose first box lists its brands. Pillow itself reads AVIF.
    brands = content[8 : int.from_bytes(content[:4])] if content[4:8] == b"ftyp" else b""
    if brands and b"avi" not in brands:
        _register_heif()
    # Once registered, the HEIC plugin would claim some AVIF files, which it cannot decode.
    image = Image.open(BytesIO(content), formats=["AVIF"] if b"avi" in brands else None)
    check_size(image.width * image.height, 0)
    if image.format == "PNG" and content[_PNG_DEPTH_AT] == 16 and not count_frames(image):
        return turn_upright(_decode_deep_png(content), get_orientation(image))
    if image.format == "PPM" and image.mode == "I":
        return np.asarray(image).astype(np.uint16)
    if image.format == "PPM" and image.mode == "RGB" and len(content) >= 6 * math.prod(image.size):
        raise FewlabelError("a PPM of 16 bits or in text; save it as PNG or TIFF")
    return image


def count_frames(image: Image.Image) -> int:
    """Count the frames of an animation. A still image gives 0."""
    # A camera's JPEG or HEIC may carry previews and depth maps, which are not frames.
    moves = image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False)
    return getattr(image, "n_frames", 0) if moves else 0


def get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, which is 1 for an upright image."""
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _read_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        check_size(0, os.fstat(file.fileno()).st_size)
        return file.read()


def _has_plain_chunks(png: bytes) -> bool:
    at = 8
    while (name := png[at + 4 : at + 8]) in _PLAIN_CHUNKS:
        at += 12 + int.from_bytes(png[at : at + 4])
    return name == b"IEND"


@cache
def _register_heif() -> None:
    try:
        import pillow_heif
    except ModuleNotFoundError as error:
        raise FewlabelError("HEIC needs fewlabel's extra `heic`: pip install '.[heic]'") from error
    pillow_heif.register_heif_opener()


def _decode_deep_png(content: bytes) -> Pixels:
    """Decode a 16-bit PNG over white. Pillow would cut its colour to 8 bits."""
    pixels = np.atleast_3d(imagecodecs.png_decode(content))
    if pixels.shape[2] in (1, 3):
        return pixels
    opacity = pixels[..., -1:] / 65535
    return (pixels[..., :-1] * opacity + 65535 * (1 - opacity)).round().astype(np.uint16)


def _open_jpeg2000(content: bytes) -> Image.Image | Pixels:
    """Open a JPEG 2000. Pillow would cut several bands to 8 bits, and take a fourth for alpha."""
    boxes, _, stream = content.partition(_JPEG2000_CODESTREAM)
    right, bottom, left, top = np.frombuffer(stream, ">u4", count=4, offset=4).tolist()
    bands, bits = int.from_bytes(stream[36:38]), 1 + stream[38] % 128
    area = (right - left) * (bottom - top)
    check_size(area, area * bands * math.ceil(bits / 8))
    with suppress(UnidentifiedImageError):  # Pillow knows four bands at most
        image = Image.open(BytesIO(content))
        has_alpha = image.mode in ("LA", "RGBA") and b"cdef" in boxes  # the box that declares it
        if bands == 1 or (bits <= 8 and (has_alpha or image.mode in ("CMYK", "PA"))):
            return image
    return imagecodecs.jpeg2k_decode(content)
