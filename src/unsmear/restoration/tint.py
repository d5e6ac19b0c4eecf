"""White balance that drifts through a burst. Weights that vary from place to place would paint it as blotches."""

import cv2
import numpy as np

_CELLS = 24  # to a side
_LIMITS = (0.75, 1.33)
_EMPTY = 0.1  # of the strongest channel; behind a red filter, the others hold only noise
_NEGLIGIBLE = 0.004  # a level at white


class Tint:
    """Gives registered float (H, W, C) frames the first one's tint, and their stack the mean of all."""

    def __init__(self) -> None:
        self._first: np.ndarray | None = None
        self._sum, self._count = np.zeros(3), 0

    def evened(self, frame: np.ndarray) -> np.ndarray:
        if frame.shape[2] == 1:
            return frame
        step = max(1, min(frame.shape[:2]) // (4 * _CELLS))
        cells = cv2.resize(frame[::step, ::step], (_CELLS, _CELLS), interpolation=cv2.INTER_AREA).reshape(-1, 3)
        self._first = cells if self._first is None else self._first
        brightness = self._first.sum(1)
        bright = brightness >= min(brightness.mean(), brightness.max())  # a planet, and not its sky
        # The median ignores a red car that passes.
        gains = np.median(cells[bright].clip(1e-12) / self._first[bright].clip(1e-12), 0).clip(*_LIMITS)
        levels = self._first[bright].mean(0)
        gains = np.where(levels > _EMPTY * levels.max(), gains, gains[levels.argmax()])
        tint = gains / np.median(gains)
        self._sum, self._count = self._sum + tint, self._count + 1
        return _tinted(frame, 1 / tint)

    def restored(self, still: np.ndarray) -> np.ndarray:
        return _tinted(still, self._sum / self._count) if self._count else still


def _tinted(image: np.ndarray, gains: np.ndarray) -> np.ndarray:
    return cv2.transform(image, np.diag(gains)) if np.abs(gains - 1).max() > _NEGLIGIBLE else image
