"""What phones pack into a JPEG or HEIC beside the picture, and no output carries."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# The XMP properties that point to a gain map, a depth map, a film or more XMP, elsewhere in the same file.
_EXTRA = rb"(?:hdrgm:\w+|G?Container:Directory|G?Camera:(?:MotionPhoto|MicroVideo)\w*|xmpNote:HasExtendedXMP)"
_POINTERS = re.compile(rb"""\s%b=(["']).*?\1|<(%b)[\s>].*?</\2>""" % (_EXTRA, _EXTRA), re.DOTALL)
_LOSS = "its embedded extras (preview, depth, film, HDR gain map or extended XMP) were left out"


def without_extras(path: Path, info: Mapping[Any, Any]) -> tuple[bytes, tuple[str, ...]]:
    """The XMP in a decoder's `info` without its pointers to them, and the loss to report if there were any."""
    xmp, pointers = _POINTERS.subn(b"", info.get("xmp") or b"")
    others = "mp" in info or info.get("depth_images") or info.get("aux")
    return xmp, (_LOSS,) if pointers or others or _has_samsung_film(path) else ()


def _has_samsung_film(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 4))
        return file.read() == b"SEFT" and b"MotionPhoto_Data" in path.read_bytes()
