"""Any supported file to an upright picture."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL.BmpImagePlugin import BmpImageFile
from PIL.WebPImagePlugin import WebPImageFile

from unsmear.errors import UnsmearError
from unsmear.media import camera, exif, pillow, png, tiff
from unsmear.media.damage import decoding
from unsmear.media.files import RAW_SUFFIXES
from unsmear.media.picture import Picture, check_finite

_READERS: dict[bytes, Callable[[Path], Picture]] = {
    rb"\xff\xd8\xff": partial(pillow.read, reader=pillow.open_jpeg),
    rb"\x89PNG": png.read,
    rb"II[*+]\0|MM\0[*+]": tiff.read,
    rb"RIFF....WEBP": partial(pillow.read, reader=WebPImageFile),
    rb"BM": partial(pillow.read, reader=BmpImageFile),
    rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)": camera.read_heif,
}
_OTHERS = {
    rb"LUCAM-RECORD": "a SER capture: use `unsmear stack`",
    rb"GIF8": "a GIF: convert it to PNG, or use `unsmear stack` if it moves",
    rb"....ftypavi[fs]": "an AVIF picture: convert it to PNG or TIFF",
    rb"\xff\x0a|....JXL ": "a JPEG XL picture: convert it to PNG or TIFF",
    rb"....ftyp(isom|mp4|qt|M4V|3g)|\x1aE\xdf\xa3|RIFF....AVI ": "a video: give it an extension such as .mp4",
    rb"\x06\x0e\+4|FLV|\x00\x00\x01\xba|0&\xb2u": "an MXF, FLV, MPEG-PS or WMV video: convert it to MP4 or MKV",
    rb"SIMPLE  =": "a FITS file: convert it to TIFF",
    rb"": "not a JPEG, PNG, TIFF, WebP, BMP, HEIC or camera RAW picture",
}


def read_picture(path: Path) -> Picture:
    """Read by content, whatever the extension says. Any failure is an `UnsmearError` that gives its cause."""
    with decoding():
        picture = _reader(path)(path)
        check_finite(picture.pixels)
        return exif.as_shown(picture)


def _reader(path: Path) -> Callable[[Path], Picture]:
    with path.open("rb") as file:
        start = file.read(12)
    if not start:
        raise UnsmearError("the file is empty")
    reader = next((reader for signature, reader in _READERS.items() if re.match(signature, start, re.DOTALL)), None)
    if path.suffix.lower() in RAW_SUFFIXES and reader in (tiff.read, None):  # most RAW files begin as TIFF does
        return camera.read_raw
    if reader is None:
        what = next(what for signature, what in _OTHERS.items() if re.match(signature, start, re.DOTALL))
        raise UnsmearError(f"it is {what}")
    return reader
