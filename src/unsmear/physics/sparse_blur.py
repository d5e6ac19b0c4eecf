"""One thin kernel for a whole picture, on the CPU. OpenCV skips a small kernel's zeros, so it is applied in blocks."""

from collections import defaultdict
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from unsmear.physics.bands import on_threads

MOST_OFFSETS = 128  # with more, an FFT is faster
_BLOCK = 11  # OpenCV takes a larger kernel through its own FFT
_ROWS = 128  # of a band, which stays in the cache

_Blocks = dict[tuple[int, int], np.ndarray]  # by their top and left in the kernel


def mean_at(images: Tensor, offsets: Tensor) -> Tensor:
    """The mean of bilinear samples at complex `offsets` from each pixel of float32 (1, C, H, W). Borders reflect."""
    points = torch.view_as_real(offsets).numpy(force=True)[:, ::-1]
    before, after = -np.floor(points.min(0, initial=0)).astype(int), points.max(0, initial=0).astype(int) + 1
    blocks, mean = _blocks(points.astype(float) + before), np.zeros(images.shape, np.float32)
    for plane, result in zip(images.numpy(force=True)[0], mean[0], strict=True):
        padded = cv2.copyMakeBorder(plane, before[0], after[0], before[1], after[1], cv2.BORDER_REFLECT)
        on_threads(partial(_fill_band, result, padded, blocks), range(0, len(plane), _ROWS))
    return torch.from_numpy(mean)


def _blocks(points: np.ndarray) -> _Blocks:
    """The parts of the kernel that the (y, x) `points` touch."""
    blocks: _Blocks = defaultdict(lambda: np.zeros((_BLOCK, _BLOCK), np.float32))
    for y, x in points.tolist():
        for row, tall in (int(y), 1 - y % 1), (int(y) + 1, y % 1):
            for column, wide in (int(x), 1 - x % 1), (int(x) + 1, x % 1):
                down, across = row % _BLOCK, column % _BLOCK
                blocks[row - down, column - across][down, across] += tall * wide / len(points)
    return blocks


def _fill_band(mean: np.ndarray, padded: np.ndarray, blocks: _Blocks, top: int) -> None:
    band = mean[top : top + _ROWS]
    height, width = band.shape
    for (down, across), block in blocks.items():
        window = padded[top + down :, across:][: height + _BLOCK - 1, : width + _BLOCK - 1]
        band += cv2.filter2D(window, -1, block, anchor=(0, 0), borderType=cv2.BORDER_CONSTANT)[:height, :width]
