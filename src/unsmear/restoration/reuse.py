"""Stilled frames are nearly alike, so the result of one serves the next few, except where things move."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.restoration.arrays import reduced_grey, smooth
from unsmear.restoration.registration import STEP, Reference, detail, enlarged, guide_of, interleaved, moved_planes
from unsmear.restoration.still import Restorer

_SERVES = 4  # frames, its own included
_CELL = 8  # pixels at the working size, roughly
_CONTEXT = 3  # cells that the model must see around those that it restores
_CALL = 100  # cells that take as long as calling the network does
_WORTHWHILE = 0.6  # of the cost of a whole frame
_NOISE, _CONTRAST = 2 / 255, 0.35  # how far a cell may differ: a level, less in the dark, plus a share of its contrast


class _Box(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    @property
    def area(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)

    def grown(self, margin: int, within: tuple[int, ...]) -> "_Box":
        top, left = max(0, self.top - margin), max(0, self.left - margin)
        return _Box(top, left, min(within[0], self.bottom + margin), min(within[1], self.right + margin))

    def of(self, planes: Tensor, cell: int) -> Tensor:
        return planes[..., self.top * cell : self.bottom * cell, self.left * cell : self.right * cell]


class _Key:
    """A frame that was restored whole."""

    def __init__(self, frame: Tensor, restorer: Restorer) -> None:
        assert restorer.choice
        self._frame, self._restorer = frame, restorer
        self._cell = _CELL * max(1, round(1 / restorer.choice.scale))
        self._reference = Reference(guide_of(interleaved(frame)))
        self.result = restorer(frame[None])[0].contiguous()

    def serve(self, frame: Tensor) -> Tensor | None:
        """A later frame's result, or None if too much of it is new."""
        guide = guide_of(interleaved(frame))
        start = self._start_of(guide)
        difference = moved_planes(self._frame, start).neg_().add_(frame)
        new = _new_cells(difference, guide, self._cell)
        boxes = _cover(new, _Box(0, 0, *new.shape))
        if _cost(boxes, new.shape) > _WORTHWHILE * new.size:
            return None
        # A fade must come through, and so must one stroke of a changing timestamp, but not the difference in noise.
        light = torch.from_numpy(np.stack([smooth(plane, self._cell / _CELL) for plane in difference.numpy()]))
        plain = (difference - light).abs_().div_(2 * _NOISE).sub_(1).clamp_(0, 1)
        result = moved_planes(self.result, start).add_(light.lerp_(difference, plain)).clamp_(0, 1)
        fresh = torch.empty_like(frame)
        share = torch.from_numpy(enlarged(new.astype(np.float32), frame.shape[1:], self._cell))
        for box in boxes:
            around = box.grown(_CONTEXT, new.shape)
            around.of(fresh, self._cell).copy_(self._restorer(around.of(frame, self._cell)[None])[0])
            old, restored, weight = (box.of(each, self._cell) for each in (result, fresh, share))
            old.lerp_(restored, (2 * weight - 1).clamp_(min=0))
        return result

    def _start_of(self, guide: np.ndarray) -> np.ndarray:
        """Where a later frame begins in this one, as (x, y), going by most of its edges."""
        flow = self._reference.flow_between(guide, self._reference.guide)[::4, ::4]
        energy = smooth(detail(guide)[::4, ::4] ** 2, 1)
        return np.median(flow[energy >= np.quantile(energy, 0.7)], 0) * STEP


def restore_sparingly(frames: Iterable[Tensor], restorer: Restorer) -> Iterator[tuple[Tensor, Tensor]]:
    """Each float32 (C, H, W) CPU frame with its result, lazily. `restorer` must be `held`."""
    key, served = None, 0
    for frame in frames:
        if not key or served == _SERVES or (result := key.serve(frame)) is None:
            key, served = _Key(frame, restorer), 0
            result = key.result
        served += 1
        yield frame, result


def _new_cells(difference: Tensor, guide: np.ndarray, cell: int) -> np.ndarray:
    """1 in and beside the cells that differ by more than leftover shimmer and noise would."""
    # Averaging over the whole of a large cell would hide a small thing.
    parts = F.avg_pool2d(difference.square().amax(0, keepdim=True), _CELL, ceil_mode=True)
    unlike = F.max_pool2d(parts, cell // _CELL, ceil_mode=True)[0].sqrt().numpy()
    mean, square = (reduced_grey(each[..., None], cell // STEP) for each in (guide, guide**2))
    allowed = _NOISE * min(1, 2 * guide.max()) + _CONTRAST * smooth(np.sqrt(np.abs(square - mean**2)), 1)
    return cv2.dilate((unlike > allowed).astype(np.uint8), np.ones((3, 3)))


def _cover(new: np.ndarray, within: _Box) -> list[_Box]:
    """Cheap boxes over the marked cells: one around them all, or those of each half."""
    x, y, width, height = cv2.boundingRect(new[within.top : within.bottom, within.left : within.right])
    if not width:
        return []
    box = _Box(within.top + y, within.left + x, within.top + y + height, within.left + x + width)
    if max(width, height) <= 2 * _CONTEXT:
        return [box]
    if width > height:
        halves = box._replace(right=box.left + width // 2), box._replace(left=box.left + width // 2)
    else:
        halves = box._replace(bottom=box.top + height // 2), box._replace(top=box.top + height // 2)
    split = [part for half in halves for part in _cover(new, half)]
    return min([box], split, key=lambda boxes: _cost(boxes, new.shape))


def _cost(boxes: list[_Box], shape: tuple[int, ...]) -> int:
    return sum(box.grown(_CONTEXT, shape).area + _CALL for box in boxes)
