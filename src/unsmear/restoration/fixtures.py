"""What stays put in a burst's frames while the scene drifts behind it: marks, bars and an eyepiece's field stop."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from unsmear.restoration.arrays import overlap, smooth, widened
from unsmear.restoration.drift import Thumbnail
from unsmear.restoration.overlay import Strokes

_DARK = 0.15  # of the scene's bright parts
_SOFT_EDGE = 4  # thumbnail pixels
_LEAST_VIEW = 0.15  # of the frame
_DRIFT = 3  # pixels
_STANDING = 0.02  # of the area that drifts


class Sample(NamedTuple):
    thumbnail: Thumbnail
    finest: np.ndarray  # detail


def find_fixtures(typical: Sample, others: Sequence[Sample]) -> np.ndarray | None:
    """(H, W) uint8 that is 1 on them. None if there are none, or if nothing drifts and so they do no harm."""
    thumbnails = [each.thumbnail for each in (typical, *others)]
    marks = Strokes(typical.finest, [each.finest for each in others]).marks()
    fixtures = marks = None if marks is None else widened(marks, 3)
    if (surround := _surround(thumbnails, typical.finest.shape)) is not None:
        factor = typical.thumbnail.factor
        both = widened(surround, _SOFT_EDGE * factor) | (0 if marks is None else marks)
        # A bar's own edge is a mark. A planet's sky has none, and must not be taken for a bar.
        is_barred = marks is not None and widened(marks, factor)[widened(surround, 1) > surround].mean() > 0.5
        if is_barred or _hides_drift(both, *(each.without(marks) for each in thumbnails)):
            fixtures = both
    if fixtures is None:
        return None
    # Land under clouds is sharp and steady too, but then more stands still than its sharp parts.
    standing, drifting = areas(*(each.without(fixtures) for each in thumbnails))
    return fixtures if standing < _STANDING * drifting else None


def areas(typical: Thumbnail, *others: Thumbnail) -> tuple[float, float]:
    """The shares of the frame that clearly stand still, and that clearly go with the drift that is found."""
    shifts = {other: shift for other in others if np.hypot(*(shift := typical.find_in(other).shift)) > _DRIFT}
    if not _many(len(shifts), len(others)):  # a knock to the tripod is no drift
        return 0, 0
    unmoved, moved = np.zeros((2, *typical.grey.shape), np.float32)
    for other, shift in shifts.items():
        theirs, ours = overlap(other.grey.shape, np.rint(shift / typical.factor).astype(int), typical.grey.shape)
        clear = typical.clear[ours] * other.clear[theirs]
        unmoved[ours] += clear * (typical.grey[ours] - other.grey[ours]) ** 2
        moved[ours] += clear * (typical.grey[ours] - other.grey[theirs]) ** 2
    unmoved, moved = smooth(unmoved, 1), smooth(moved, 1)
    return float(np.mean(moved > 8 * unmoved + 1e-6)), float(np.mean(unmoved > 2 * moved + 1e-6))


def _hides_drift(fixtures: np.ndarray, typical: Thumbnail, *others: Thumbnail) -> bool:
    """Whether the rest of the view matches well in many frames, but not where the whole view does."""
    scene, misled = typical.without(fixtures), []
    for other in others:
        behind = other.without(fixtures)
        best, obvious = scene.find_in(behind), scene.match(behind, typical.find_in(other).shift)
        misled.append(best.likeness > max(0.5, obvious.likeness + 0.25))
    return _many(sum(misled), len(others))


def _many(count: int, among: int) -> bool:
    return count >= max(2, 0.3 * among)


def _surround(thumbnails: Sequence[Thumbnail], shape: tuple[int, ...]) -> np.ndarray | None:
    """What lies outside the convex part of the frame that is ever lit."""
    brightest = np.max([each.grey for each in thumbnails], 0)
    lit = (brightest > _DARK * np.quantile(brightest, 0.9)).astype(np.uint8)
    if not _LEAST_VIEW < lit.mean() < 1:
        return None
    outside = cv2.fillConvexPoly(np.ones_like(lit), cv2.convexHull(cv2.findNonZero(lit)), (0,))
    if not outside.any():
        return None
    factor = thumbnails[0].factor
    return outside.repeat(factor, 0).repeat(factor, 1)[: shape[0], : shape[1]]
