"""Any supported file to an upright picture."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.WebPImagePlugin import WebPImageFile

from unsmear.errors import UnsmearError, cause
from unsmear.media import camera, exif, pillow, png, tiff
from unsmear.media.files import RAW_SUFFIXES
from unsmear.media.picture import Picture

_READERS: dict[bytes, Callable[[Path], Picture]] = {
    rb"\xff\xd8\xff": partial(pillow.read, reader=JpegImageFile),
    rb"\x89PNG": png.read,
    rb"II[*+]\0|MM\0[*+]": tiff.read,
    rb"RIFF....WEBP": partial(pillow.read, reader=WebPImageFile),
    rb"BM": partial(pillow.read, reader=BmpImageFile),
    rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)": camera.read_heif,
}


def read_picture(path: Path) -> Picture:
    """Read by content, whatever the extension says. Any failure is an `UnsmearError` that gives its cause."""
    try:
        picture = _reader(path)(path)
    except UnsmearError as error:
        raise UnsmearError(cause(error)) from error
    except Exception as error:  # each codec has its own exceptions for damaged data
        system = isinstance(error, MemoryError) or getattr(error, "errno", None)
        raise UnsmearError(cause(error) if system else f"the file is damaged: {cause(error)}") from error
    if picture.pixels.dtype.kind == "f" and not np.isfinite(picture.pixels).all():
        raise UnsmearError("it holds NaN or infinite values")
    turn = exif.orientation_of(picture.metadata.exif)
    alpha = None if picture.alpha is None else exif.upright(picture.alpha, turn)
    return Picture(exif.upright(picture.pixels, turn), alpha, replace(picture.metadata, orientation=turn))


def _reader(path: Path) -> Callable[[Path], Picture]:
    with path.open("rb") as file:
        start = file.read(12)
    if not start:
        raise UnsmearError("the file is empty")
    if path.suffix.lower() in RAW_SUFFIXES:  # most RAW files begin as TIFF does
        return camera.read_raw
    for signature, reader in _READERS.items():
        if re.match(signature, start, re.DOTALL):
            return reader
    raise UnsmearError("it is not a JPEG, PNG, TIFF, WebP, BMP, HEIC or camera RAW picture")
