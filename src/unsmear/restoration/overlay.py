"""Marks that did not come through the air, such as a clock, a reticle or a hot pixel: sharp, and fixed in the frame."""

from collections.abc import Sequence

import cv2
import numpy as np

from unsmear.restoration.arrays import reduced_grey, smooth

_SHARP = 20  # levels of 255
_FEWEST = 12  # steady pixels that make a caption


def finest_detail(frame: np.ndarray) -> np.ndarray:
    """(H, W) int8 levels, of (H, W, 1 or 3) samples."""
    grey = reduced_grey(frame, 1)
    return cv2.addWeighted(grey, 255, smooth(grey, 1), -255, 0, dtype=cv2.CV_8S)


class Strokes:
    """The sharp pixels of a frame, from its `finest_detail` and that of other frames. Masks are (H, W) uint8."""

    def __init__(self, detail: np.ndarray, others: Sequence[np.ndarray]) -> None:
        self._shape, side = detail.shape, max(12, max(detail.shape) // 40)  # about a letter
        self._places = np.flatnonzero((detail > _SHARP) | (detail < -_SHARP))
        rows, columns = divmod(self._places, detail.shape[1])
        self._grid = detail.shape[0] // side + 1, detail.shape[1] // side + 1
        self._cells = rows // side * self._grid[1] + columns // side

        own = detail.take(self._places).astype(np.float32)
        self._strength = np.abs(own)
        held, exact, lost = np.zeros((3, len(own)), int)
        for other in others:
            remains = other.take(self._places) / own
            held += np.abs(remains - 1) < 0.2
            exact += np.abs(remains - 1) < 0.1
            lost += remains < 0.2
        steady = held >= max(2, 0.75 * len(others))
        self._steady = steady & (2 * self._around(steady * own**2, 1, 1) > self._around(own**2, 1, 1))
        # Mild shimmer changes most edges a little. A clock's strokes stay exactly, or go.
        self._in_print = self._around(exact * own**2, 0, 3) > 0.6 * len(others) * self._around(own**2, 0, 3)
        self._vanishes = lost >= 2

    def marks(self) -> np.ndarray | None:
        """All that is steady, and the changing digits beside it. A sharp scene in still air is marks throughout."""
        return self._mask(self._steady | self._digits())

    def clock(self) -> np.ndarray | None:
        """Only changing digits, and the rest of their line."""
        digits = self._digits()
        return self._mask(digits | (self._steady & (self._around(digits, 1, 8) > 0)))

    def _digits(self) -> np.ndarray:
        """Strokes that come and go, in line with many steady ones, and as strong as those."""
        steady = self._around(self._steady, 0, 3)
        strong = self._strength * steady > 0.8 * self._around(self._steady * self._strength, 0, 3)
        sure = self._vanishes & self._in_print & strong & (steady >= _FEWEST)
        sure &= self._around(sure, 1, 0) >= 3
        return self._vanishes & (self._around(sure, 1, 2) > 0)  # the last ones have few steady neighbours

    def _around(self, values: np.ndarray, down: int, across: int) -> np.ndarray:
        """For each pixel, the sum over the cells within reach."""
        sums = np.bincount(self._cells, values, self._grid[0] * self._grid[1]).reshape(self._grid).astype(float)
        size = 2 * across + 1, 2 * down + 1
        return cv2.boxFilter(sums, -1, size, normalize=False, borderType=cv2.BORDER_CONSTANT).take(self._cells)

    def _mask(self, chosen: np.ndarray) -> np.ndarray | None:
        if not chosen.any():
            return None
        mask = np.zeros(self._shape, np.uint8)
        mask.put(self._places[chosen], 1)
        return mask
