"""EXIF orientation, and EXIF's passage between TIFF tags and the block that other formats embed."""

import re
from collections.abc import Mapping
from dataclasses import replace
from io import BytesIO
from typing import Any

import numpy as np
from PIL.ExifTags import IFD, Base

from unsmear.media import directory
from unsmear.media.directory import RATIONAL, SHORT, Tags, numbers
from unsmear.media.picture import Metadata, Picture

PREFIX = b"Exif\0\0"

# The main directory's tags that describe the photograph, and not how its samples are stored.
DESCRIPTIVE = frozenset(
    {Base.ImageDescription, Base.Make, Base.Model, Base.Orientation, Base.Software, Base.DateTime, Base.Artist}
    | {Base.Copyright, Base.XResolution, Base.YResolution, Base.ResolutionUnit, Base.Rating, Base.RatingPercent}
    | {Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject, IFD.Exif, IFD.GPSInfo}
    | {Base.DocumentName, Base.HostComputer}
)
UPRIGHT: Tags = {Base.Orientation: numbers(SHORT, 1)}
_ADOBE_PRIMARIES = (0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
# EXIF 2.32, figure 12: (transpose, then mirror rows, mirror columns) makes stored samples upright.
_TURNS = {1: "", 2: "x", 3: "xy", 4: "y", 5: "t", 6: "tx", 7: "txy", 8: "ty"}
_UNDO = {6: 8, 8: 6}  # every other turn undoes itself
_AXES: tuple[tuple[int, int], ...] = (
    (Base.XResolution, Base.YResolution),
    (Base.ExifImageWidth, Base.ExifImageHeight),
)


def upright(stored: np.ndarray, orientation: int) -> np.ndarray:
    turn = _TURNS[orientation]
    samples = stored.swapaxes(0, 1) if "t" in turn else stored
    return samples[:: -1 if "y" in turn else 1, :: -1 if "x" in turn else 1]


def as_stored(samples: np.ndarray, orientation: int) -> np.ndarray:
    return upright(samples, _UNDO.get(orientation, orientation))


def as_shown(stored: Picture) -> Picture:
    """A picture that was just decoded, turned as its EXIF says."""
    turn = _orientation(stored.metadata.exif)
    alpha = None if stored.alpha is None else upright(stored.alpha, turn)
    return Picture(upright(stored.pixels, turn), alpha, replace(stored.metadata, orientation=turn))


def block_of(info: Mapping[Any, Any]) -> bytes:
    """From a decoder's `info`."""
    return (info.get("exif") or b"").removeprefix(PREFIX)


def parse(block: bytes) -> Tags:
    """The tags that hold for any copy of the photograph."""
    return directory.read(BytesIO(block), DESCRIPTIVE)


def serialise(tags: Tags) -> bytes:
    return directory.pack(tags) if tags else b""


def _orientation(block: bytes) -> int:
    _, data = directory.read(BytesIO(block), {Base.Orientation}).get(Base.Orientation, (SHORT, b"\1"))
    assert isinstance(data, bytes)
    return data[0] if data[0] in _TURNS else 1


def without_maker_note(tags: Tags) -> Tags:
    if not isinstance(own := tags.get(IFD.Exif), dict):
        return tags
    return tags | {IFD.Exif: {code: value for code, value in own.items() if code != Base.MakerNote}}


def without_previews(block: bytes) -> bytes:
    """Without the thumbnail, and the maker note, which may hold a larger one."""
    return serialise(without_maker_note(parse(block)))


def without_turn(metadata: Metadata) -> Metadata:
    """The metadata for samples that are stored upright."""
    if metadata.orientation == 1:
        return metadata
    tags, dpi = parse(metadata.exif) | UPRIGHT, metadata.dpi
    if "t" in _TURNS[metadata.orientation]:
        tags, dpi = _transposed(tags), dpi and (dpi[1], dpi[0])
    return replace(metadata, orientation=1, exif=serialise(tags), xmp=upright_xmp(metadata.xmp), dpi=dpi)


def upright_xmp(xmp: bytes) -> bytes:
    return re.sub(rb"(tiff:Orientation(?:=[\"']|>))[2-8]", rb"\g<1>1", xmp)


def says_adobe_rgb(block: bytes) -> bool:
    """Cameras embed no profile for it: DCF 2.0 has them state its primaries instead."""
    stated = directory.read(BytesIO(block), {Base.PrimaryChromaticities}).get(Base.PrimaryChromaticities)
    if not isinstance(stated, tuple) or stated[0] != RATIONAL or len(stated[1]) != 8 * len(_ADOBE_PRIMARIES):
        return False
    over, under = np.frombuffer(stated[1], "<u4").reshape(-1, 2).T
    return np.allclose(over / under.clip(1), _ADOBE_PRIMARIES, atol=0.002)


def _transposed(tags: Tags) -> Tags:
    """Sizes and resolutions describe the samples as they are stored."""
    other = dict(_AXES) | {down: across for across, down in _AXES}
    return {
        other.get(code, code): _transposed(value) if code == IFD.Exif and isinstance(value, dict) else value
        for code, value in tags.items()
    }
