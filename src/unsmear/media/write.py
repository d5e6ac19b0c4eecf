"""A picture to any writable format, with an account of what the format could not hold."""

from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from unsmear.errors import UnsmearError, UsageError
from unsmear.media import convert, exif, pillow, png, tiff
from unsmear.media.drafts import atomic
from unsmear.media.files import WRITABLE
from unsmear.media.picture import METRES_PER_INCH, Picture

_LONGEST_SIDE = {"JPEG": 65500, "WEBP": 16383}


def format_of(path: Path) -> str:
    if path.suffix.lower() not in WRITABLE:
        raise UsageError(f"cannot write {path.name}: name a .jpg, .png, .tif, .webp or .bmp file")
    return WRITABLE[path.suffix.lower()]


def write_picture(picture: Picture, path: Path, *, format: str | None = None, quality: int | None = None) -> list[str]:
    """Write atomically, by default in the format that `path` names. Returns what was lost, a sentence each."""
    format = format or format_of(path)
    with atomic(path) as draft, draft.open("wb") as file:
        return encode(picture, file, format, quality)


def encode(picture: Picture, file: BinaryIO, format: str, quality: int | None = None) -> list[str]:
    if max(picture.pixels.shape[:2]) > _LONGEST_SIDE.get(format, np.inf):
        raise UnsmearError(f"{format} holds at most {_LONGEST_SIDE[format]} pixels a side")
    picture, losses = _fit(picture, format)
    metadata, colours = picture.metadata, picture.pixels.shape[2]
    samples = exif.as_stored(picture.array(), metadata.orientation)
    if format == "BMP" and samples.shape[2] == 2:
        samples = samples[..., [0, 0, 0, 1]]
    if format in ("PNG", "BMP"):  # their encoders check even the stride of an axis of length 1
        samples = samples.ravel().reshape(samples.shape)
    match format:
        case "JPEG":
            losses += pillow.write_jpeg(file, pillow.to_image(samples, cmyk=colours == 4), metadata, quality)
        case "WEBP":
            pillow.write_webp(file, pillow.to_image(samples), metadata, quality)
        case "PNG":
            png.write(file, samples, metadata)
        case "TIFF":
            tiff.write(file, samples, metadata, colours)
        case "BMP":  # Pillow would write alpha where readers ignore it
            import imagecodecs

            ppm = round(metadata.dpi[0] / METRES_PER_INCH) if metadata.dpi else None
            file.write(imagecodecs.bmp_encode(samples, ppm=ppm))
    return losses


def _fit(picture: Picture, format: str) -> tuple[Picture, list[str]]:
    metadata = picture.metadata
    losses = list(metadata.losses)
    if format != metadata.format:
        if metadata.records:
            losses.append(f"notes that only {metadata.format} holds were left out")
        if not metadata.icc and picture.pixels.shape[2] == 3 and exif.says_adobe_rgb(metadata.exif):
            import imagecodecs

            metadata = replace(metadata, icc=imagecodecs.cms_profile("adobergb"))
        # Not every viewer honours orientation in every format, so a converted picture is stored upright.
        picture = replace(picture, metadata=replace(exif.without_turn(metadata), records=()))
    if format == "TIFF":
        return picture, losses
    if metadata.spare_channel:
        losses.append(f"{format} has no place for its extra channel")
    if picture.pixels.dtype.kind == "f" and (picture.pixels.min() < 0 or picture.pixels.max() > 1):
        losses.append("its values outside 0 to 1 were clipped")
    picture = convert.with_straight_alpha(picture)
    if picture.pixels.shape[2] == 4 and (format != "JPEG" or picture.alpha is not None):
        picture = convert.without_inks(picture)
        losses.append(f"{format} cannot hold this CMYK, so it became 8-bit RGB")
    deepest = np.uint16 if format == "PNG" else np.uint8
    if not np.can_cast(picture.pixels.dtype, deepest):
        depth = "floating-point" if picture.pixels.dtype.kind == "f" else "16-bit"
        losses.append(f"its {depth} samples became {format}'s {np.iinfo(deepest).bits} bits")
        picture = convert.with_depth(picture, deepest)
    if format == "JPEG":
        if not convert.is_opaque(picture):
            losses.append("JPEG has no transparency, so it was laid on white")
        picture = convert.on_white(picture)
        if len(exif.PREFIX + picture.metadata.exif) > pillow.JPEG_SEGMENT:
            upright = exif.without_turn(picture.metadata)  # in case even the rest does not fit
            shorter = exif.without_previews(upright.exif)
            picture = replace(picture, metadata=replace(upright, exif=shorter))
            losses.append("its EXIF is too long for JPEG, so any maker note and thumbnail were left out")
    if format == "WEBP" and picture.pixels.shape[2] == 1:
        losses.append("WebP has no grey, so it became RGB")
        if metadata.icc[16:20] == b"GRAY":  # viewers ignore a grey profile on RGB samples
            picture = convert.as_srgb(picture)
    if format == "WEBP" and metadata.dpi and not metadata.exif:
        losses.append("WebP has no place for its resolution")
    if format == "BMP" and (metadata.icc or metadata.exif or metadata.xmp):
        losses.append("BMP has no place for its ICC profile, EXIF or XMP")
    return picture, losses
