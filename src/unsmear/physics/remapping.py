"""An exposure on the CPU where no gradient is needed. OpenCV's `remap` is several times as fast as `grid_sample`."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from unsmear.physics.bands import on_threads

_CHANNELS = 4  # a pixel then fills one vector register, and costs less than one of three
_LONGEST_SIDE = 32766  # OpenCV's limit
_PIXELS = 2**14  # of a band: it stays in the cache, and OpenCV starts no threads, which a forked loader must not
_BILINEAR_OFFSETS = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP


class Layer(NamedTuple):
    """At instant t, pixel p sees the picture at p − trail[t]·displacement(p) − tremor[t]."""

    picture: Tensor  # (B, C, H, W); one in front is multiplied by its matte, which is one more channel
    displacement: Tensor  # (B, 2, H, W)
    trail: Tensor  # complex (B, instants)
    tremor: Tensor


def can_remap(layers: Sequence[Layer]) -> bool:
    scene = layers[0].picture
    fits = scene.is_cpu and scene.dtype == torch.float32 and max(scene.shape[2:]) <= _LONGEST_SIDE
    return fits and not any(is_traced(x) for layer in layers for x in layer)


def is_traced(values: Tensor) -> bool:
    """Whether the compiler, autograd in either direction, or `torch.func` must see what is done with them."""
    if torch.compiler.is_compiling():
        return True
    if (values.requires_grad and torch.is_grad_enabled()) or unpack_dual(values).tangent is not None:
        return True
    return torch.func.debug_unwrap(values, recurse=False) is not values


def remapped_mean(layers: Sequence[Layer]) -> Tensor:
    """The mean over the instants, for a batch of one. The layers are listed from back to front. Borders reflect."""
    mean = np.empty(layers[0].picture.shape, np.float32)
    _, channels, height, width = mean.shape
    rows = max(1, _PIXELS // width)
    for first in range(0, channels, _CHANNELS):
        chosen = slice(first, min(first + _CHANNELS, channels))
        sources = [_Source(layer, chosen, in_front=depth > 0) for depth, layer in enumerate(layers)]
        on_threads(partial(_fill_band, mean[0, chosen], sources, rows), range(0, height, rows))
    return torch.from_numpy(mean)


class _Source:
    """Up to four channels of a layer."""

    def __init__(self, layer: Layer, channels: slice, *, in_front: bool) -> None:
        planes, self.displacement, trail, tremor = (
            each.numpy(force=True)[0] for each in (layer.picture, layer.displacement.float(), *layer[2:])
        )
        self.depth = 1 if len(planes[channels]) == 1 else _CHANNELS
        self.colours = self._interleaved(planes[channels])
        self.clearness = self._interleaved(1 - planes[-1:]) if in_front else None
        self.instants = list(zip(trail.tolist(), tremor.tolist(), strict=True))

    def _interleaved(self, planes: np.ndarray) -> np.ndarray:
        return cv2.merge([*planes, *[planes[-1]] * (self.depth - len(planes))])


def _fill_band(mean: np.ndarray, sources: Sequence[_Source], rows: int, top: int) -> None:
    band, count = mean[:, top : top + rows], len(sources[0].instants)
    displacements = [np.ascontiguousarray(each.displacement[:, top : top + rows]) for each in sources]
    total, seen, sampled = np.empty((3, *band.shape[1:], sources[0].depth), np.float32)
    right, down = np.empty((2, *band.shape[1:]), np.float32)
    for instant in range(count):
        view = seen if instant else total
        for source, (x, y) in zip(sources, displacements, strict=True):
            trail, tremor = source.instants[instant]
            cv2.addWeighted(x, -trail.real, y, trail.imag, -tremor.real, right)
            cv2.addWeighted(x, -trail.imag, y, -trail.real, top - tremor.imag, down)
            if source.clearness is None:
                cv2.remap(source.colours, right, down, _BILINEAR_OFFSETS, view, cv2.BORDER_REFLECT)
            else:
                view *= cv2.remap(source.clearness, right, down, _BILINEAR_OFFSETS, sampled, cv2.BORDER_REFLECT)
                view += cv2.remap(source.colours, right, down, _BILINEAR_OFFSETS, sampled, cv2.BORDER_REFLECT)
        if instant:
            total += seen
    for plane, summed in zip(band, cv2.split(total), strict=False):
        np.divide(summed.reshape(plane.shape), count, out=plane)
