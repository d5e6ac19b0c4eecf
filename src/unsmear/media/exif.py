"""EXIF orientation, and EXIF's passage between TIFF tags and the block that other formats embed."""

import re
import struct
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base

from unsmear.media.picture import Metadata

PREFIX = b"Exif\0\0"

# The main directory's tags that describe the photograph, and not how its samples are stored.
_DESCRIPTIVE = frozenset(
    {Base.ImageDescription, Base.Make, Base.Model, Base.Orientation, Base.Software, Base.DateTime, Base.Artist}
    | {Base.Copyright, Base.XResolution, Base.YResolution, Base.ResolutionUnit, Base.Rating, Base.RatingPercent}
    | {Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject, IFD.Exif, IFD.GPSInfo}
)
# EXIF 2.32, figure 12: (transpose, then mirror rows, mirror columns) makes stored samples upright.
_TURNS = {1: "", 2: "x", 3: "xy", 4: "y", 5: "t", 6: "tx", 7: "txy", 8: "ty"}
_UNDO = {6: 8, 8: 6}  # every other turn undoes itself


def upright(stored: np.ndarray, orientation: int) -> np.ndarray:
    turn = _TURNS[orientation]
    samples = stored.swapaxes(0, 1) if "t" in turn else stored
    return samples[:: -1 if "y" in turn else 1, :: -1 if "x" in turn else 1]


def as_stored(samples: np.ndarray, orientation: int) -> np.ndarray:
    return upright(samples, _UNDO.get(orientation, orientation))


def parse(block: bytes) -> Image.Exif:
    """A damaged block has no tags, as it has none for a viewer."""
    exif = Image.Exif()
    try:
        exif.load(block)
    except (SyntaxError, struct.error):
        return Image.Exif()
    return exif


def orientation_of(block: bytes) -> int:
    orientation = parse(block).get(Base.Orientation, 1)
    return int(orientation) if orientation in _TURNS else 1


def descriptive_tags(exif: Image.Exif) -> dict[int, Any]:
    """The tags that hold for any copy of the photograph, with their subdirectories read in."""
    tags = {tag: as_written(exif[tag]) for tag in exif if tag in _DESCRIPTIVE}
    for directory in tags.keys() & {IFD.Exif, IFD.GPSInfo}:
        tags[directory] = {tag: value for tag, value in exif.get_ifd(directory).items() if tag != IFD.Interop}
    return tags


def as_written(value: Any) -> Any:
    """Pillow reads text as Latin-1 and writes it as ASCII. As bytes, "© José" survives."""
    return value.encode("latin-1") if isinstance(value, str) else value


def serialise(tags: dict[int, Any]) -> bytes:
    exif = Image.Exif()
    exif.update(tags)
    return exif.tobytes().removeprefix(PREFIX) if tags else b""


def without_turn(metadata: Metadata) -> Metadata:
    """The metadata for samples that are stored upright."""
    if metadata.orientation == 1:
        return metadata
    exif = serialise(descriptive_tags(parse(metadata.exif)) | {Base.Orientation: 1})
    xmp = re.sub(rb"(tiff:Orientation(?:=[\"']|>))[2-8]", rb"\g<1>1", metadata.xmp)
    return replace(metadata, orientation=1, exif=exif, xmp=xmp)
