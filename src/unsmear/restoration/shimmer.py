"""Stilling the shimmer of turbulence in video, with a window of frames that slides along each shot.

Each frame is bent onto the mean geometry of its window, then averaged with the bent neighbours that agree with it.
Where they do not, something really moves, and the frame is shown as it came.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, groupby, pairwise, repeat

import cv2
import numpy as np
import torch
from torch import Tensor

from unsmear.restoration.arrays import overlap, reduced_grey, smooth, widened
from unsmear.restoration.drift import Thumbnail
from unsmear.restoration.luck import Luck
from unsmear.restoration.overlay import Strokes, finest_detail
from unsmear.restoration.registration import (
    STEP,
    Reference,
    bend,
    coverage,
    cut,
    detail,
    enlarged,
    filled,
    guide_of,
    interleaved,
    moved,
    moved_planes,
    planes,
)
from unsmear.streams import in_parallel

_Views = tuple[Thumbnail, np.ndarray, np.ndarray, np.ndarray]

REACH = 8  # neighbours on each side of a frame
_CELL = 4  # pixels to a side of the cells in which frames are compared
_CELLS_AT_ONCE = 2**14  # their pixels stay in the cache
_CUT = 0.35  # the likeness of two successive frames, below which a new shot begins
_SHAKE = 0.01  # the most that a frame is moved to steady the camera, as a share of its longer side
# How far a neighbour may differ and still count: a multiple of the usual difference, and a share of local contrast.
_USUAL, _CONTRAST = 5, 0.5
_LEVELS = (1.5 / 255, 16 / 255)  # bounds on the first of these
_REPEATED = 0.3  # of the usual change; a frame that is shown twice says nothing of the shimmer
_SMEAR = 0.5  # pixels that a thing may have moved in a neighbour that counts in full
_FAVOUR = 4  # less than in a stack, where samples tell how much the frames vary
_BAR = 0.03  # of the brightest
_TREMBLE = 0.17  # pixels, from which a clip counts as shimmering


@dataclass(frozen=True)
class _Tracked:
    shot: int
    image: np.ndarray  # (H, W, C)
    guide: np.ndarray
    finest: np.ndarray
    position: np.ndarray  # (x, y): how far the scene has moved across the frame since the shot began


@dataclass(frozen=True)
class _Bent:
    """A frame in the scene's mean geometry, on a canvas that overhangs it and lies on whole cells of the scene."""

    source: np.ndarray
    shake: np.ndarray  # the whole pixels from there to where a steady camera would have had it
    clock: np.ndarray | None  # the source's mask of a burnt-in one
    image: Tensor  # (C, H, W)
    cells: np.ndarray
    weight: np.ndarray  # of each cell
    step: np.ndarray | None  # the flow of each cell to the next frame, in pixels
    contrast: np.ndarray  # around each cell, in the window's mean
    corner: np.ndarray  # the canvas's, in cells of the scene
    inset: np.ndarray  # where on the canvas the output begins, in pixels


def still_shimmer(frames: Iterable[Tensor], threads: int = 1, strength: float = 1) -> Iterator[Tensor]:
    """Float32 (C, H, W) CPU frames to as many of the same, lazily.

    It reads 2 × `REACH` frames ahead. Each of its three stages may work on `threads` more, with the same result.
    `strength` is also the share of the shake that is undone: blending two positions would be a double exposure.
    """
    for _, shot in groupby(_track(in_parallel(_views, frames, threads)), lambda frame: frame.shot):
        bent = in_parallel(lambda window: _register(*window, strength), _windows(shot), threads)
        yield from in_parallel(lambda window: _merge(*window, strength), _windows(bent), threads)


def shimmers(frames: Sequence[Tensor]) -> bool:
    """Whether most of the scene trembles over three successive frames, each part in its own way."""
    guides = [guide_of(interleaved(frame)) for frame in frames]
    x, y, width, height = cv2.boundingRect((guides[1] > _BAR * guides[1].max()).astype(np.uint8))
    if not width:
        return False
    before, guide, after = (each[y : y + height, x : x + width] for each in guides)  # a bar's edge never trembles
    reference = Reference(guide)
    jerk = (reference.flow_to(before) + reference.flow_to(after)) * STEP  # steady motion cancels
    jerk = smooth(jerk, 1) - smooth(jerk, 6)  # and so does the camera's shake
    energy = smooth(detail(guide) ** 2, 2)
    at_edges = np.hypot(*cv2.split(jerk))[energy >= np.quantile(energy, 0.85)]
    return bool(np.quantile(at_edges, 0.3) > _TREMBLE)


def _views(frame: Tensor) -> _Views:
    image = interleaved(frame)
    grey = reduced_grey(image, 1)[..., None]
    return Thumbnail(grey), image, guide_of(grey), finest_detail(grey)


def _track(frames: Iterable[_Views]) -> Iterator[_Tracked]:
    """Follow the camera against a key frame, since errors from each frame to the next would add up."""
    key = previous = None
    shot, key_likeness, key_position, position = 0, 0.0, np.zeros(2), np.zeros(2)
    for thumbnail, image, guide, finest in frames:
        key, previous = key or thumbnail, previous or thumbnail
        match = key.find_in(thumbnail)
        if key is previous or match.shown < 0.8 or match.likeness < 0.8 * key_likeness:
            match = previous.find_in(thumbnail)
            key, key_likeness, key_position = previous, match.likeness, position
        position = key_position + match.shift
        if thumbnail is key or match.likeness < _CUT or match.shown < _CUT:  # the first frame begins a shot too
            shot, key, position = shot + 1, thumbnail, np.zeros(2)
        previous = thumbnail
        yield _Tracked(shot, image, guide, finest, position)


def _windows[T](items: Iterable[T]) -> Iterator[tuple[T, dict[int, T]]]:
    """Each item, and those within reach by their distance from it, itself included."""
    window: deque[T | None] = deque([None] * 2 * REACH, 2 * REACH + 1)
    for item in chain(items, repeat(None, REACH)):
        window.append(item)
        if (centre := window[REACH]) is not None:
            yield centre, {at - REACH: near for at, near in enumerate(window) if near is not None}


def _nearness(distance: int) -> float:
    """A triangle, so that a frame enters and leaves the window without a step."""
    return 1 - abs(distance) / (REACH + 1)


def _steady_position(frame: _Tracked, window: dict[int, _Tracked]) -> np.ndarray:
    """A line through the window's positions. A slope that could be shimmer is taken for none."""
    weights = np.array([_nearness(distance) for distance in window])
    weights /= weights.sum()
    times, positions = np.array(list(window)), np.array([near.position for near in window.values()])
    middle, mean = weights @ times, weights @ positions
    spread = weights @ (times - middle) ** 2 + 1e-9
    slope = (weights * (times - middle)) @ positions / spread
    scatter = weights @ (positions - mean - np.outer(times - middle, slope)) ** 2
    slope *= slope**2 / (slope**2 + scatter / spread + 0.01)
    most = 2 + _SHAKE * max(frame.image.shape)
    # A camera that is steady on one side of this frame does not shake: a pan starts or stops on the other.
    pans = np.ptp(positions, axis=0) > 2 * most  # a slow sway is straight on one side too
    for side in (times <= 0, times >= 0):
        if side.sum() > REACH // 2:
            line = np.vander(times[side], 2)
            wobble = positions[side] - line @ np.linalg.lstsq(line, positions[side])[0]
            straight = 30 * wobble.std(0) < np.ptp(positions, axis=0)  # a slow pan, unlike a sway
            most = np.where(pans | straight, np.minimum(most, 0.3 + 3 * wobble.std(0)), most)
    return np.clip(mean - slope * middle, frame.position - most, frame.position + most)


def _register(frame: _Tracked, window: dict[int, _Tracked], strength: float) -> _Bent:
    steady = strength * _steady_position(frame, window) + (1 - strength) * frame.position
    corner = np.rint(-steady / _CELL).astype(int) - 1
    shape = tuple((-(-side // _CELL) + 2) * _CELL for side in frame.image.shape[:2])
    total, seen = np.zeros((2, shape[0] // STEP, shape[1] // STEP), np.float32)
    guides = {}
    for distance, near in window.items():
        start = corner * _CELL + near.position
        weight = coverage(near.image.shape, np.rint(start).astype(int), shape) * _nearness(distance)
        guides[distance] = moved(near.guide, start / STEP, total.shape)
        cv2.accumulateProduct(guides[distance], weight, total)
        seen += weight
    reference = Reference(total / seen)

    start = np.rint(corner * _CELL + frame.position).astype(int)
    image, cover = cut(frame.image, start, shape), coverage(frame.image.shape, start, shape)
    guide = filled(guide_of(image), cover, reference.guide)
    flow = reference.quick_flow_to(guide)
    bent = bend(image, enlarged(flow * STEP, shape))
    mean = _cells(reference.guide, _CELL // STEP)
    return _Bent(
        source=frame.image,
        shake=np.rint(frame.position - steady).astype(int),
        clock=Strokes(frame.finest, [near.finest for distance, near in window.items() if abs(distance) > 1]).clock(),
        image=planes(bent),
        cells=_cells(bent, _CELL),
        weight=_cells(cover * Luck(reference.guide, _FAVOUR)(bend(guide, flow)), _CELL // STEP),
        step=_cells(reference.flow_between(guides[0], guides[1]), _CELL // STEP) * STEP if 1 in guides else None,
        contrast=np.sqrt(smooth((mean - smooth(mean, 1.5)) ** 2, 1.5)),
        corner=corner,
        inset=-steady - corner * _CELL,
    )


def _merge(frame: _Bent, window: dict[int, _Bent], strength: float) -> Tensor:
    cells = frame.weight.shape
    seen = {distance: cut(near.cells, frame.corner - near.corner, cells) for distance, near in window.items()}
    tolerance = _tolerance(list(seen.values()), frame.contrast)
    speed = _speed(frame, window)

    weights = np.zeros((len(window), *cells), np.float32)
    agreed, offered = np.zeros((2, *cells), np.float32)
    for weight, (distance, near) in zip(weights, window.items(), strict=True):
        theirs, ours = overlap(cells, frame.corner - near.corner, cells)
        # Spread by a cell, since the fringe of a moving thing is faint.
        excess = cv2.dilate(_difference(seen[distance], frame.cells) / tolerance, np.ones((3, 3)))
        excess = np.maximum(excess, speed * (abs(distance) / _SMEAR))
        agreement = np.clip(2 - excess[ours], 0, 1) * _nearness(distance)
        agreed[ours] += agreement
        offered[ours] += _nearness(distance)
        weight[ours] = agreement * near.weight[theirs]

    size = frame.source.shape[:2]
    merged = moved_planes(_weighted_mean(frame, list(window.values()), weights), frame.inset, size)
    # Bending distorts a moving thing, since the mean does not show it. So it is taken from the source.
    support = (agreed - 1) / np.maximum(offered - 1, 1e-3)
    at_rest = _at_full_size(np.clip(support / 0.25 - 0.6, 0, 1) * strength).numpy()
    at_rest = cut(at_rest, np.rint(frame.inset).astype(int), size)
    stilled = planes(cut(frame.source, frame.shake, size)).lerp_(merged, torch.from_numpy(at_rest))
    # So is a clock, whose digits would blend, and wherever a neighbour has a stroke of it.
    if clocks := [near.clock for near in window.values() if near.clock is not None]:
        share = smooth(widened(np.bitwise_or.reduce(clocks), 4).astype(np.float32), 1)
        stilled.lerp_(planes(frame.source), torch.from_numpy(share))
    return stilled.clamp_(0, 1)


def _weighted_mean(frame: _Bent, neighbours: list[_Bent], weights: np.ndarray) -> Tensor:
    """On the frame's canvas, by a weight for each of its cells and each neighbour."""
    mean, rows = torch.zeros_like(frame.image), max(1, _CELLS_AT_ONCE // weights.shape[2])
    for top in range(0, weights.shape[1], rows):
        above = min(top, 1)  # enlarging needs a row on either side
        band, around = mean[:, top * _CELL : (top + rows) * _CELL], weights[:, top - above : top + rows + 1]
        shape = band.shape[1] // _CELL, weights.shape[2]
        for near, weight in zip(neighbours, around, strict=True):
            theirs, ours = overlap(near.weight.shape, frame.corner - near.corner + (0, top), shape)
            full = _at_full_size(weight)[above * _CELL :]
            _within(band, ours).addcmul_(_within(near.image, theirs), _within(full, ours))
        band /= _at_full_size(around.sum(0))[above * _CELL :][: band.shape[1]]
    return mean


def _tolerance(cells: list[np.ndarray], contrast: np.ndarray) -> np.ndarray:
    """How far each cell may differ between frames by noise and leftover shimmer alone."""
    changes = [cv2.norm(a, b, cv2.NORM_L1) for a, b in pairwise(cells)]
    least = _REPEATED * np.quantile(changes or [0], 0.8)
    pairs = [pair for pair, change in zip(pairwise(cells), changes, strict=True) if change >= least]
    steps = [_difference(a, b) for a, b in pairs[::2]] or [np.zeros_like(contrast)]
    usual = smooth(np.sort(np.stack(steps, -1))[..., len(steps) // 3].copy(), 1.5)  # a passing thing spoils only a few
    return np.clip(_USUAL * usual, *_LEVELS) + _CONTRAST * contrast


def _speed(frame: _Bent, window: dict[int, _Bent]) -> np.ndarray:
    """Of each cell, in pixels a frame. The steps of shimmer cancel, and those of real motion add up.

    This finds the fine texture inside a moving thing, which whole cells are too coarse to show.
    """
    mean, square, count = np.zeros((*frame.weight.shape, 2), np.float32), np.zeros_like(frame.weight), 1e-6
    for distance, near in window.items():
        if near.step is not None:
            step = cut(near.step, frame.corner - near.corner, frame.weight.shape)
            mean += step * _nearness(distance)
            square += (step[..., 0] ** 2 + step[..., 1] ** 2) * _nearness(distance)
            count += _nearness(distance)
    speed = np.hypot(*cv2.split(mean)) / count  # the last bit of cv2.magnitude varies from run to run
    scatter = np.sqrt(np.maximum(square / count - speed**2, 0))
    return np.maximum(speed - 0.4 * scatter - 0.05, 0)


def _cells(image: np.ndarray, factor: int) -> np.ndarray:
    return smooth(cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA), 0.6)


def _within(image: Tensor, cells: tuple[slice, ...]) -> Tensor:
    rows, columns = (slice(span.start * _CELL, span.stop * _CELL) for span in cells)
    return image[..., rows, columns]


def _at_full_size(cells: np.ndarray) -> Tensor:
    return torch.from_numpy(cv2.resize(cells, None, fx=_CELL, fy=_CELL))


def _difference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return reduce(cv2.max, cv2.split(cv2.absdiff(a, b)))
