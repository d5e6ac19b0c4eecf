"""What stays put in a burst's frames while the scene drifts behind it: marks, bars and an eyepiece's field stop."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from unsmear.restoration.drift import Thumbnail, smooth
from unsmear.restoration.overlay import find_marks, widened

_DARK = 0.15  # of the scene's bright parts
_SOFT_EDGE = 4  # thumbnail pixels
_LEAST_VIEW = 0.15  # of the frame
_DRIFT = 3  # pixels
_NOT_CHANCE, _ALIKE = 0.2, 0.5  # likenesses


class Sample(NamedTuple):
    thumbnail: Thumbnail
    detail: np.ndarray  # `finest_detail`


def find_fixtures(typical: Sample, others: Sequence[Sample]) -> np.ndarray | None:
    """(H, W) uint8 that is 1 on them. None if there are none, or if nothing drifts and so they do no harm."""
    if len(others) < 2:
        return None
    thumbnails = [each.thumbnail for each in (typical, *others)]
    marks = find_marks(typical.detail, [each.detail for each in others])
    marks = None if marks is None else widened(marks, 3)
    # A sharp scene from a tripod is all marks, and then a car would be what drifts.
    if marks is not None and _area(thumbnails[0].without(marks)) < marks.sum() and not _drifts(*thumbnails):
        marks = None
    thumbnails = [each.without(marks) for each in thumbnails]
    behind_marks = marks is not None and _drifts(*thumbnails)
    if (surround := _surround(thumbnails, typical.detail.shape)) is not None:
        factor = typical.thumbnail.factor
        both = widened(surround, _SOFT_EDGE * factor) | (0 if marks is None else marks)
        # A bar's own edge is a mark. A planet's sky has none, and must not be taken for a bar.
        edge = widened(surround, 1) > surround
        is_barred = marks is not None and behind_marks and widened(marks, factor)[edge].mean() > 0.5
        if is_barred or _hides_drift(both, *thumbnails):
            return both
    return marks if behind_marks else None


def _drifts(typical: Thumbnail, *others: Thumbnail) -> bool:
    matches = [typical.find_in(other) for other in others]
    return _many([match.likeness > _NOT_CHANCE and np.hypot(*match.shift) > _DRIFT for match in matches])


def _many(votes: Sequence[bool]) -> bool:
    return sum(votes) >= max(2, 0.3 * len(votes))


def _hides_drift(fixtures: np.ndarray, typical: Thumbnail, *others: Thumbnail) -> bool:
    """Whether the rest of the view matches well in many frames, but not where the whole view does."""
    scene, misled = typical.without(fixtures), []
    for other in others:
        behind = other.without(fixtures)
        best, obvious = scene.find_in(behind), scene.match(behind, typical.find_in(other).shift)
        misled.append(best.likeness > max(_ALIKE, obvious.likeness + 0.25))
    return _many(misled)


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


def _area(thumbnail: Thumbnail) -> float:
    """Over how many of the frame's pixels its structure is spread."""
    energy = smooth(thumbnail.structure**2, 2).astype(float)
    return thumbnail.factor**2 * energy.sum() ** 2 / (np.sum(energy**2) + 1e-60)
