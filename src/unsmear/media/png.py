"""PNG. Pillow cuts 16-bit colour to 8 bits, so libpng codes the samples and the chunks are carried here."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL.PngImagePlugin import putchunk

from unsmear.errors import UnsmearError
from unsmear.media.exif import PREFIX
from unsmear.media.picture import METRES_PER_INCH, Metadata, Picture, check_single, check_size, from_palette

_HEADER = 33  # the signature and IHDR
_XMP = b"XML:com.adobe.xmp\0"
COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI")


def read(path: Path) -> Picture:
    with path.open("rb") as file:
        header = file.read(_HEADER)
        check_size(*struct.unpack_from(">II", header, 16))
        data = header + file.read()
    metadata, records, losses = Metadata("PNG"), [], []
    for name, body in _chunks(data):
        try:
            if name == b"acTL":
                check_single(int.from_bytes(body[:4]))
            elif name == b"iCCP":
                metadata = replace(metadata, icc=_inflate(body.partition(b"\0")[2][1:]))
            elif name == b"eXIf":
                metadata = replace(metadata, exif=body.removeprefix(PREFIX))
            elif name == b"iTXt" and body.startswith(_XMP):
                text = body[len(_XMP) + 2 :].split(b"\0", 2)[2]
                metadata = replace(metadata, xmp=_inflate(text) if body[len(_XMP)] else text)
            elif name == b"pHYs" and body[8] == 1:
                across, down = struct.unpack_from(">II", body)
                metadata = replace(metadata, dpi=(across * METRES_PER_INCH, down * METRES_PER_INCH))
            elif name in COLOUR_CHUNKS or name[3:].islower():  # lower case: safe to copy
                records.append((name, body))
        except (IndexError, zlib.error):  # as in a viewer, the samples do not depend on it
            losses.append(f"its {name.decode()} chunk is damaged and was left out")
    metadata = replace(metadata, records=tuple(records), losses=tuple(losses))
    import imagecodecs  # only when needed: training on JPEGs does without it

    picture = Picture.from_array(imagecodecs.png_decode(data), metadata)
    depth, palette = header[24], header[25] == 3
    return from_palette(picture) if palette or depth < 8 else picture


def write(file: BinaryIO, samples: np.ndarray, metadata: Metadata) -> None:
    import imagecodecs

    # Run-length coding after Paeth's filter packs photographs as tightly as zlib's default, several times faster.
    data = imagecodecs.png_encode(
        samples, 1, strategy=imagecodecs.PNG.STRATEGY.RLE, filter=imagecodecs.PNG.FILTER.PAETH
    )
    file.write(data[:_HEADER])
    if metadata.icc:
        putchunk(file, b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.icc))
    if metadata.exif:
        putchunk(file, b"eXIf", metadata.exif)
    if metadata.xmp:
        putchunk(file, b"iTXt", _XMP + b"\0\0\0\0" + metadata.xmp)
    if metadata.dpi:
        putchunk(file, b"pHYs", struct.pack(">IIB", *(round(dots / METRES_PER_INCH) for dots in metadata.dpi), 1))
    for name, body in metadata.records:
        putchunk(file, name, body)
    file.write(memoryview(data)[_HEADER:])


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Every chunk's name and body, but for the samples."""
    start = _HEADER
    while start + 12 <= len(data):
        length, name = struct.unpack_from(">I4s", data, start)
        if name == b"IEND":
            return
        if name != b"IDAT":
            yield name, data[start + 8 : start + 8 + length]
        start += length + 12
    raise UnsmearError("the file is truncated")


def _inflate(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    text = inflater.decompress(data, 2**27)
    if inflater.unconsumed_tail:
        raise UnsmearError("its metadata is larger than 128 MB")
    return text
