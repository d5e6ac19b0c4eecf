"""Small steps on frames and masks as NumPy arrays, which bursts and video share."""

import cv2
import numpy as np

from unsmear.media.picture import peak


def to_float(frame: np.ndarray) -> np.ndarray:
    """Samples of any depth as float32, with white at 1."""
    return np.multiply(frame, np.float32(1 / peak(frame.dtype)), dtype=np.float32)


def reduced_grey(frame: np.ndarray, factor: int) -> np.ndarray:
    """(H, W, 1 or 3) samples to float32 grey, each pixel the mean of a `factor` × `factor` block."""
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if frame.shape[2] == 3 else frame[..., 0]
    if grey.dtype != np.float32:
        grey = to_float(grey)
    below, beside = (-side % factor for side in grey.shape)
    if below or beside:
        grey = cv2.copyMakeBorder(grey, 0, below, 0, beside, cv2.BORDER_REPLICATE)
    return cv2.resize(grey, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)


def smooth(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (2 * int(2.5 * sigma + 0.5) + 1,) * 2, sigma)


def overlap(shape: tuple[int, ...], corner: np.ndarray, window: tuple[int, ...]) -> tuple[tuple[slice, ...], ...]:
    """What a `window`, laid at the whole-pixel `corner` (x, y) of a frame, shares with it: as slices of each."""
    in_frame, in_window = [], []
    for start, side, length in zip(corner[::-1].tolist(), shape[:2], window[:2], strict=True):
        low = max(start, 0)
        high = max(low, min(start + length, side))
        in_frame.append(slice(low, high))
        in_window.append(slice(low - start, high - start))
    return tuple(in_frame), tuple(in_window)


def widened(mask: np.ndarray, reach: int) -> np.ndarray:
    return cv2.dilate(mask, np.ones((2 * reach + 1,) * 2, np.uint8))


def clear_of(hidden: np.ndarray, factor: int) -> np.ndarray:
    """Whether each `factor` × `factor` block is wholly outside an (H, W) uint8 mask."""
    return reduced_grey(hidden[..., None] * np.uint8(255), factor) == 0
