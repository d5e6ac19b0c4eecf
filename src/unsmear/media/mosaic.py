"""A colour sensor's raw samples, which capture programs often save as if they were grey."""

from typing import Literal

import cv2
import numpy as np

from unsmear.errors import UnsmearError

Pattern = Literal["rggb", "grbg", "gbrg", "bggr"]  # the top left 2 × 2 pixels, row by row
PATTERNS = {
    "rggb": cv2.COLOR_BayerRGGB2RGB,
    "grbg": cv2.COLOR_BayerGRBG2RGB,
    "gbrg": cv2.COLOR_BayerGBRG2RGB,
    "bggr": cv2.COLOR_BayerBGGR2RGB,
}
_SURE = 8  # standard errors
_FAINTEST = 0.02  # of the brightness; some mono sensors have a fainter grid


def demosaic(samples: np.ndarray, pattern: str) -> np.ndarray:
    """Grey (H, W, 1 or 3) to colour."""
    if not _could_be_a_mosaic(samples):
        raise UnsmearError("a Bayer mosaic is grey, with 8 or 16 bits, and this is not: leave out --bayer")
    return cv2.cvtColor(np.ascontiguousarray(samples[..., 0]), PATTERNS[pattern])


def looks_like_a_mosaic(samples: np.ndarray) -> bool:
    """Green lies on one diagonal of every 2 × 2 pixels. In a grey picture, the two diagonals agree on average."""
    if not _could_be_a_mosaic(samples):
        return False
    height, width = (side // 2 * 2 for side in samples.shape[:2])
    a, b, c, d = (samples[y:height:2, x:width:2, 0].astype(np.float32) for y in (0, 1) for x in (0, 1))
    lean = a + d - b - c
    return bool(abs(lean.sum()) > max(_SURE * np.linalg.norm(lean), _FAINTEST * (a + b + c + d).sum() / 2))


def _could_be_a_mosaic(samples: np.ndarray) -> bool:
    """Many codecs store grey as three equal channels."""
    return samples.dtype.kind == "u" and bool((samples[..., 1:] == samples[..., :1]).all())
