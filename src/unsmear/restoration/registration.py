"""Bending a frame onto a reference. Bursts and video share it.

The flow is measured on a guide: the frame in grey at half size. Only the final resampling is at full size.
"""

from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor

from unsmear.physics.flow import grey_flow
from unsmear.restoration.arrays import clear_of, overlap, reduced_grey, smooth

STEP = 2  # frame pixels to a guide pixel
# From (t³, t², t, 1) to the weights of four pixels, t past the second: Keys's kernel with OpenCV's a of −¾.
_CUBIC = np.array([[-3, 5, -5, 3], [6, -9, 6, -3], [-3, 0, 3, 0], [0, 4, 0, 0]]) / 4


def interleaved(frame: Tensor) -> np.ndarray:
    return cv2.merge(list(frame.numpy())).reshape(*frame.shape[1:], -1)


def planes(image: np.ndarray) -> Tensor:
    planar = np.empty(np.roll(image.shape, 1), image.dtype)
    cv2.split(image, list(planar))
    return torch.from_numpy(planar)


def guide_of(frame: np.ndarray) -> np.ndarray:
    return reduced_grey(frame, STEP)


def cut(image: np.ndarray, corner: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The window of `shape` at the whole-pixel `corner` (x, y). Beyond the image, its edges repeat."""
    if not corner.any() and image.shape[:2] == shape[:2]:
        return image
    corner = corner.clip((1 - shape[1], 1 - shape[0]), (image.shape[1] - 1, image.shape[0] - 1))
    inside, (rows, columns) = overlap(image.shape, corner, shape)
    margins = rows.start, shape[0] - rows.stop, columns.start, shape[1] - columns.stop
    return cv2.copyMakeBorder(image[inside], *margins, cv2.BORDER_REPLICATE).reshape(*shape[:2], *image.shape[2:])


def moved(plane: np.ndarray, start: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`cut`, at a fraction of a pixel, bilinearly."""
    shift = np.column_stack([np.eye(2), start])
    return cv2.warpAffine(
        plane, shift, shape[::-1], None, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
    )


def moved_planes(image: Tensor, start: np.ndarray, shape: tuple[int, ...] | None = None) -> Tensor:
    """The same bicubically, for a (C, H, W) CPU tensor. By default the window is as large as the image."""
    (height, width), whole = shape or image.shape[1:], np.floor(start).astype(int)
    # One pair of kernels serves every pixel, which takes a third of a warp's time.
    across, down = np.vander(start - whole, 4) @ _CUBIC
    windows = (cut(plane, whole - 1, (height + 3, width + 3)) for plane in image.numpy())
    return torch.from_numpy(np.stack([cv2.sepFilter2D(x, -1, across, down, anchor=(0, 0))[:-3, :-3] for x in windows]))


def coverage(image_shape: tuple[int, ...], corner: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """On the guide of a window: 1 where `cut` found real pixels, fading to almost 0 where they end."""
    inside = overlap(image_shape, corner, shape)[1]
    ramps = []
    for span, length in zip(inside, shape[:2], strict=True):
        at = np.arange(0, length, STEP, dtype=np.float32)
        depth = np.minimum(at - span.start if span.start else np.inf, span.stop - at if span.stop < length else np.inf)
        ramps.append(np.broadcast_to(np.clip(depth / 8, 1e-3, 1), at.shape).astype(np.float32))
    return np.outer(*ramps)


def coverage_around(hidden: np.ndarray) -> np.ndarray:
    """The same on a frame's guide, where its (H, W) uint8 mask hides the scene."""
    clear = clear_of(hidden, STEP).astype(np.uint8)
    return np.clip(cv2.distanceTransform(clear, cv2.DIST_L2, 3) * (STEP / 8), 1e-3, 1)


def filled(guide: np.ndarray, cover: np.ndarray, behind: np.ndarray) -> np.ndarray:
    """The guide, with `behind` where it has no real pixels: repeated edges would drag the flow beside them."""
    return np.where(cover > 0.01, guide, behind)


def bend(image: np.ndarray, flow: np.ndarray, interpolation: int = cv2.INTER_CUBIC) -> np.ndarray:
    """out(p) = image(p + flow(p)), for a float image and a flow of its size."""
    places = flow + _grid(*flow.shape[:2])
    return cv2.remap(image, places, None, interpolation, borderMode=cv2.BORDER_REPLICATE).reshape(image.shape)  # type: ignore[call-overload]


def enlarged(field: np.ndarray, shape: tuple[int, ...], factor: int = STEP) -> np.ndarray:
    """A field that was measured on a guide, at the frame's size."""
    return cv2.resize(field, None, fx=factor, fy=factor)[: shape[0], : shape[1]]


def detail(guide: np.ndarray) -> np.ndarray:
    """The band of frequencies that tells a lucky frame from a blurred one, above noise."""
    return smooth(guide, 0.8) - smooth(guide, 2)


class Reference:
    """The guide that frames are bent onto."""

    def __init__(self, guide: np.ndarray) -> None:
        self.guide = guide
        low, high = cv2.minMaxLoc(guide)[:2]
        self._gain = 235 / max(high - low, 1e-12)  # dark linear data must fill the 8 bits that the search takes
        self._offset = 10 - low * self._gain
        self._levels = self._to_levels(guide)
        self._search = _search(stride=4, refinements=2)

    def flow_to(self, guide: np.ndarray) -> np.ndarray:
        """The flow, in guide pixels, that bends `guide` onto this one."""
        return grey_flow(self._search, self._levels, self._to_levels(guide))

    def quick_flow_to(self, guide: np.ndarray) -> np.ndarray:
        """The same at half the cost. Smoothing does nearly as well as refinement, unless the warp is steep."""
        return smooth(grey_flow(_search(stride=4, refinements=0), self._levels, self._to_levels(guide)), 0.8)

    def flow_between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The same for any two guides of this scene, but rougher and at a quarter of the cost."""
        return grey_flow(_search(stride=6, refinements=0), self._to_levels(first), self._to_levels(second))

    def _to_levels(self, guide: np.ndarray) -> np.ndarray:
        return (guide * self._gain + (self._offset + 0.5)).clip(0, 255).astype(np.uint8)


def _search(stride: int, refinements: int) -> cv2.DISOpticalFlow:
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0)  # a guide is at half size already
    search.setPatchStride(stride)
    search.setGradientDescentIterations(8)
    search.setVariationalRefinementIterations(refinements)
    return search


@lru_cache(4)
def _grid(height: int, width: int) -> np.ndarray:
    return np.stack(np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)), -1)
