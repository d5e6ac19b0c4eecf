"""A target alone in the sky, which may leave the view, or be too small for a thumbnail to place."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from unsmear.restoration.arrays import overlap
from unsmear.restoration.drift import Match, Thumbnail, peak_of
from unsmear.restoration.registration import STEP, cut

_ABOVE_THE_SKY = 4  # in contrast
_NOISE = 1  # the finest detail over the rest: 2.2 for white noise, 1.3 for a sensor's columns, about 0.5 for a scene
_FEATURE = 6  # standard deviations, which noise does not reach and a star does
_BLANK = 1 / 255  # a codec or a clipped black level leaves no grain
_COARSE = 8  # frame pixels to a thumbnail's; below it, the flow absorbs what a thumbnail gets wrong
_SMALL = 8  # thumbnail pixels


def showing_a_target(thumbnails: dict[int, Thumbnail]) -> dict[int, Thumbnail]:
    """Those with a target in view, if the rest show empty sky, whose fixed pattern could pass for a scene."""
    targets = {index: each for index, each in thumbnails.items() if each.is_isolated()}
    others = [each for index, each in thumbnails.items() if index not in targets]
    if not others or np.median([_graininess(each) for each in others]) < _NOISE:  # a faint scene, and a lamp in it
        return {}
    sky = np.median([each.contrast for each in others])
    plain = {index: each for index, each in targets.items() if each.contrast > _ABOVE_THE_SKY * sky}
    return plain if len(plain) > max(1, len(targets) / 2) else {}


def passing_targets(typical: Thumbnail, frames: Iterable[tuple[int, np.ndarray]]) -> list[int]:
    """The frames with a bright target in view. They are searched only if the typical one shows nothing, or grain."""
    peak = np.abs(typical.structure).max()
    if peak > _BLANK and (_graininess(typical) < _NOISE or peak > _FEATURE * typical.contrast):
        return []

    def is_lit(other: Thumbnail) -> bool:  # the Sun's granules are grain too, and an aircraft crosses them dark
        return other.structure.max() > _ABOVE_THE_SKY * peak and other.grey.max() > 2 * typical.grey.mean()

    return [index for index, frame in frames if is_lit(other := Thumbnail(frame)) and other.is_isolated()]


def _graininess(thumbnail: Thumbnail) -> float:
    return float((thumbnail.grey - thumbnail.light - thumbnail.structure).std()) / (thumbnail.contrast + 1e-20)


@dataclass(frozen=True)
class SmallTarget:
    patch: np.ndarray  # of the typical frame's guide
    corner: np.ndarray  # its (x, y) there
    reach: int  # guide pixels by which a thumbnail may misplace it

    @classmethod
    def find(cls, typical: Thumbnail, guide: np.ndarray, interest: np.ndarray) -> Self | None:
        if typical.factor <= _COARSE:
            return None
        x, y, width, height = cv2.boundingRect((interest > 0.1 * interest.max()).astype(np.uint8))
        if not 0 < max(width, height) * STEP < _SMALL * typical.factor:
            return None
        energy, corner = typical.structure**2, np.array([x, y])
        near = overlap(energy.shape, corner * STEP // typical.factor - 2, (_SMALL + 4, _SMALL + 4))[0]
        if energy[near].sum() < energy.sum() / 2:  # a lamp or a hot pixel in a fainter scene
            return None
        return cls(guide[y : y + height, x : x + width], corner, typical.factor // STEP)

    def refined(self, match: Match, guide: np.ndarray) -> Match:
        rough = np.rint(match.shift / STEP).astype(int)
        around = cut(guide, self.corner + rough - self.reach, tuple(side + 2 * self.reach for side in self.patch.shape))
        error = peak_of(np.fft.ifftshift(cv2.matchTemplate(around, self.patch, cv2.TM_CCOEFF)))
        return replace(match, shift=(rough + error) * STEP)
