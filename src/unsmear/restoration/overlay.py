"""Marks that did not come through the air, such as a clock, a reticle or a hot pixel: sharp, and fixed in the frame."""

from collections.abc import Sequence

import cv2
import numpy as np

from unsmear.restoration.drift import reduced_grey, smooth

_SHARP = 20  # levels of 255
_CHANGE = 0.2  # of a mark's own strength; the faintest shimmer changes an edge by more
_FEWEST = 12  # steady pixels that make a caption


def finest_detail(frame: np.ndarray) -> np.ndarray:
    """(H, W) int8 levels, of (H, W, 1 or 3) samples."""
    grey = reduced_grey(frame, 1)
    return cv2.addWeighted(grey, 255, smooth(grey, 1), -255, 0, dtype=cv2.CV_8S)


def find_marks(detail: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray | None:
    """1 on the marks of a frame, as (H, W) uint8, from its `finest_detail` and that of other frames.

    A clock's last digits are never steady, so whatever is sharp beside many steady pixels counts too.
    """
    rows, columns = divmod(np.flatnonzero((detail > _SHARP) | (detail < -_SHARP)), detail.shape[1])
    if not len(rows) or len(others) < 2:
        return None
    own = detail[rows, columns].astype(np.float32)
    steady = np.mean([np.abs(other[rows, columns] - own) < _CHANGE * np.abs(own) for other in others], 0) >= 0.75

    side = max(12, max(detail.shape) // 40)  # about a letter
    shape = detail.shape[0] // side + 1, detail.shape[1] // side + 1
    cells = rows // side * shape[1] + columns // side

    def around(counted: np.ndarray, reach: int) -> np.ndarray:
        counts = np.bincount(cells, counted, shape[0] * shape[1]).reshape(shape)
        return cv2.boxFilter(counts, -1, (2 * reach + 1,) * 2, None, (-1, -1), False, cv2.BORDER_CONSTANT).flat[cells]

    sure = steady & (2 * around(steady * own**2, 1) > around(own**2, 1))
    if not (marked := sure | (around(sure, 3) >= _FEWEST)).any():
        return None
    marks = np.zeros(detail.shape, np.uint8)
    marks[rows[marked], columns[marked]] = 1
    return marks


def widened(mask: np.ndarray, reach: int) -> np.ndarray:
    return cv2.dilate(mask, np.ones((2 * reach + 1,) * 2, np.uint8))
