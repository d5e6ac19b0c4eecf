"""Pillow's images, and the formats that it reads whole: JPEG, WebP and BMP."""

import io
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile
from PIL.JpegImagePlugin import JpegImageFile

from unsmear.errors import UnsmearError
from unsmear.media.exif import PREFIX, block_of
from unsmear.media.extras import without_extras
from unsmear.media.picture import Metadata, Picture, check_single, check_size, from_palette

_JPEG_RECORDS = {"APP13": b"\xff\xed", "COM": b"\xff\xfe"}  # IPTC captions and comments
JPEG_SEGMENT = 65533  # the most bytes that one holds
_XMP_PREFIX = 29  # bytes
_JPEG_QUALITY = 95
_LIFTING_LIMIT = threading.Lock()


def from_image(image: Image.Image, metadata: Metadata | None = None) -> Picture:
    palette = image.mode in ("P", "PA", "1")
    if palette or image.mode not in ("L", "LA", "RGB", "RGBA", "CMYK", "F", "I", "I;16", "I;16L", "I;16B"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    elif "transparency" in image.info and image.mode in ("L", "RGB"):  # a key colour cannot survive changed colours
        image = image.convert(image.mode + "A")
    picture = Picture.from_array(np.asarray(image), metadata, cmyk=image.mode == "CMYK")
    return from_palette(picture) if palette else picture


def to_image(samples: np.ndarray, *, cmyk: bool = False) -> Image.Image:
    if cmyk:
        return Image.frombytes("CMYK", samples.shape[1::-1], samples.tobytes())
    return Image.fromarray(np.ascontiguousarray(samples[..., 0] if samples.shape[2] == 1 else samples))


def with_info(image: Image.Image, of: Image.Image) -> Image.Image:
    """`image` with the other's EXIF, profile and notes. A key colour has become alpha, or means nothing now."""
    image.info = {key: value for key, value in of.info.items() if key != "transparency"}
    return image


def open_jpeg(path: Path) -> JpegImageFile:
    """Pillow's limit on size is global, and below a phone's 200 megapixels. It is lifted for the header alone."""
    with _LIFTING_LIMIT:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return JpegImageFile(path)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def read(path: Path, reader: Callable[[Path], ImageFile.ImageFile]) -> Picture:
    """Takes the format's own reader, since `Image.open` would apply Pillow's lower limit on size."""
    with reader(path) as image:
        check_size(*image.size)
        check_single(getattr(image, "n_frames", 1))
        jpeg = image if isinstance(image, JpegImageFile) else None
        # Each 8×8 block takes at least one bit. libjpeg would fill in the missing ones with grey.
        if jpeg and path.stat().st_size * 8 < image.width * image.height / 64:
            raise UnsmearError(f"the file is too short for the {image.width}×{image.height} pixels that it claims")
        xmp, losses = without_extras(path, image.info)
        metadata = Metadata(
            image.format or "",
            icc=image.info.get("icc_profile") or b"",
            exif=block_of(image.info),
            xmp=xmp,
            dpi=image.info.get("dpi"),
            records=tuple(segment for segment in jpeg.applist if segment[0] in _JPEG_RECORDS) if jpeg else (),
            jpeg_tables=tuple(jpeg.quantization.values()) if jpeg else (),
            losses=losses,
        )
        return from_image(image, metadata)


def write_jpeg(file: BinaryIO, image: Image.Image, metadata: Metadata, quality: int | None) -> list[str]:
    """Returns what did not fit. By default, no frequency is quantised more coarsely than in the source."""
    tables = np.array(_standard_tables(quality or _JPEG_QUALITY))
    if metadata.jpeg_tables and not quality:
        source = np.array(metadata.jpeg_tables)
        tables = np.minimum(tables, [source[0], source[-2:].min(0) if len(source) > 2 else source[-1]]).clip(1)
    if image.mode == "CMYK":  # inks have no luma and chroma
        tables = tables.min(0, keepdims=True)
    blocks = {"exif": metadata.exif and PREFIX + metadata.exif, "xmp": metadata.xmp}
    fitting = {
        name: block for name, block in blocks.items() if len(block) <= JPEG_SEGMENT - _XMP_PREFIX * (name == "xmp")
    }
    image.save(
        coded := io.BytesIO(),  # given a real file, Pillow overlooks a last write that a full disk cut short
        "JPEG",
        qtables=tables.tolist(),
        subsampling="4:4:4",
        icc_profile=metadata.icc,
        dpi=metadata.dpi or (0, 0),
        extra=b"".join(_JPEG_RECORDS[name] + (len(body) + 2).to_bytes(2) + body for name, body in metadata.records),
        **fitting,
    )
    file.write(coded.getvalue())
    return [f"its {name.upper()} is too long for JPEG and was left out" for name in blocks.keys() - fitting.keys()]


def write_webp(file: BinaryIO, image: Image.Image, metadata: Metadata, quality: int | None) -> None:
    """Lossless by default, since a WebP file does not record the quality that it was made with."""
    effort = {"quality": quality} if quality else {"lossless": True, "method": 1, "quality": 25}
    image.save(file, "WEBP", exact=True, icc_profile=metadata.icc, exif=metadata.exif, xmp=metadata.xmp, **effort)


@cache
def _standard_tables(quality: int) -> list[list[int]]:
    Image.new("RGB", (1, 1)).save(sample := io.BytesIO(), "JPEG", quality=quality)
    sample.seek(0)
    return list(JpegImageFile(sample).quantization.values())
