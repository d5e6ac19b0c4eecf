"""A TIFF's description, where tifffile, ImageJ and OME state the layout of the samples. Their readers believe it."""

import json
import math
import re

import numpy as np

_IMAGEJ_COUNTS = rb"\n(images|channels|slices|frames|hyperstack)=.*"
_TIFFFILE_SHAPE = rb'(?s)(?:\{.*"shape": ?\[|shape=\()([\d, ]+)[\])]'
_OME_TYPES = {"uint8": b"uint8", "uint16": b"uint16", "float32": b"float", "float64": b"double"}


def true_of(samples: np.ndarray, description: bytes) -> bytes:
    """The description, without what it would claim falsely of one picture of (H, W, C) `samples`."""
    if description.startswith(b"ImageJ="):
        return re.sub(_IMAGEJ_COUNTS, b"", description)
    if shape := re.match(_TIFFFILE_SHAPE, description):
        sides = [side for side in map(int, re.findall(rb"\d+", shape[1])) if side > 1]
        return description if sides == [side for side in samples.shape if side > 1] else _users_notes(description)
    if description.rstrip().endswith(b"OME>"):
        return description if _is_ome_of(samples, description) else b""
    return description


def _users_notes(description: bytes) -> bytes:
    if description.startswith(b"shape="):  # the earliest form holds nothing else
        return b""
    try:
        notes = json.loads(description)
    except ValueError:
        return description
    if "shape" not in notes:  # of something that the user describes
        return description
    kept = {key: value for key, value in notes.items() if key not in ("shape", "axes", "truncated")}
    return json.dumps(kept).encode() if kept else b""


def _is_ome_of(samples: np.ndarray, description: bytes) -> bool:
    sizes = re.findall(rb'\sSize([XYZCT])="(\d{1,9})"', description)
    same_size = (b"X", b"%d" % samples.shape[1]) in sizes and math.prod(int(n) for _, n in sizes) == samples.size
    return same_size and b' Type="%s"' % _OME_TYPES.get(samples.dtype.name, b"") in description
