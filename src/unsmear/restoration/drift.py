"""How far the whole scene moved between two frames, measured on thumbnails. Bursts and video share it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

import cv2
import numpy as np

from unsmear.restoration.arrays import clear_of, overlap, reduced_grey, smooth

_SIDE = 128  # a thumbnail has at most this many pixels, squared
_RIVAL, _MOST_RIVALS = 0.7, 200  # a share of the highest peak, and a count
_AT_REST = 0.25  # thumbnail pixels; a pan seldom ends so near a whole number of windows
_DOWN, _ACROSS = np.mgrid[-1:2, -1:2].reshape(2, 9, 1)
_EVEN = 0.01  # the variance of light, over its mean squared, that tells gain from offset only by half


@dataclass(frozen=True)
class Match:
    shift: np.ndarray  # (x, y) in the frames' pixels: what one has at p, the other has at p + shift
    likeness: float  # the correlation of their structure where they overlap, from -1 to 1
    shown: float  # the share of the first one's structure that the other has in view
    gain: float  # how much brighter the other is
    offset: float = 0  # added after the gain


class Thumbnail:
    """A frame's coarse structure, which turbulence and noise barely touch."""

    def __init__(self, frame: np.ndarray) -> None:
        self.factor = int(np.ceil(np.sqrt(frame.shape[0] * frame.shape[1]) / _SIDE))
        self.grey = reduced_grey(frame, self.factor)
        self._describe(np.ones_like(self.grey), smooth(self.grey, 0.8), smooth(self.grey, 4))

    def without(self, hidden: np.ndarray | None) -> "Thumbnail":
        """The same, blind to where the frame's (H, W) uint8 mask is 1."""
        if hidden is None:
            return self
        clear, blind = clear_of(hidden, self.factor).astype("f"), copy(self)
        blind._describe(clear, *(clear * smooth(self.grey * clear, x) / (smooth(clear, x) + 1e-9) for x in (0.8, 4)))
        return blind

    def _describe(self, clear: np.ndarray, fine: np.ndarray, light: np.ndarray) -> None:
        self.clear, self.light, self.structure = clear, light, fine - light
        self.contrast, self._energy = float(self.structure.std()), _dot(self.structure, self.structure)
        # Zeros all round stand in for a window, which would hide a planet near the edge.
        padded = np.zeros([cv2.getOptimalDFTSize(2 * side) for side in light.shape], np.float32)
        padded[: light.shape[0], : light.shape[1]] = self.structure
        self.spectrum = cv2.dft(padded)

    def find_in(self, other: "Thumbnail") -> Match:
        spectrum = cv2.mulSpectrums(other.spectrum, self.spectrum, 0, conjB=True)
        shift, *rivals = (peak * self.factor for peak in _high_peaks(cv2.idft(spectrum, flags=cv2.DFT_REAL_OUTPUT)))
        # In a fence or a row of windows, the highest peak merely has most overlap. A double star is no fence.
        if rivals and np.abs(shift).max() > _AT_REST * self.factor and not self.is_isolated():
            own, *misfits = (self._misfit(other, each) for each in (shift, *rivals))
            if 2 * min(misfits) < own < np.inf and self._fits_better(other, rival := rivals[np.argmin(misfits)], shift):
                shift = rival
        return self.match(other, shift)

    def _fits_better(self, other: "Thumbnail", rival: np.ndarray, shift: np.ndarray) -> bool:
        """On what the rival has in view, lest it win by leaving out a car; in detail too, lest it follow a shadow."""
        theirs, ours, shared = self._shared(other, rival)
        one, two = copy(self), copy(other)
        one.clear, two.clear = np.zeros_like(self.clear), np.zeros_like(other.clear)
        one.clear[ours] = two.clear[theirs] = shared
        if not 2 * one._misfit(two, rival) < one._misfit(two, shift) < np.inf:
            return False
        new, old = one._roughness(two, rival), one._roughness(two, shift)
        return bool(new.mean() < old.mean() and np.median(new) < 1.5 * np.median(old) + 1e-12)  # and in most places

    def _roughness(self, other: "Thumbnail", shift: np.ndarray) -> np.ndarray:
        """Of the ratio of the two lights, which a shadow or a lens's dark corners change only gradually."""
        theirs, ours, shared = self._shared(other, shift)
        own, found = self.light[ours], other.light[theirs]
        return cv2.Laplacian((found - own) / (np.abs(found + own) + 1e-9), -1)[_inside(shared, 6) > 0] ** 2

    def _misfit(self, other: "Thumbnail", shift: np.ndarray) -> float:
        """Of the broad light, which seldom repeats, away from the edges, where its smoothing differs."""
        theirs, ours, shared = self._shared(other, shift)
        if shared.sum() < 0.3 * self.clear.sum() or not (shared := _inside(shared, 6)).any():
            return np.inf
        own, found = self.light[ours] * shared, other.light[theirs] * shared
        rest = found - own * (_dot(own, found) / _dot(own, own))
        return _dot(rest, rest) / _dot(shared, shared)

    def match(self, other: "Thumbnail", shift: np.ndarray) -> Match:
        theirs, ours, shared = self._shared(other, shift)
        own, found, light = self.structure[ours] * shared, other.structure[theirs] * shared, self.light[ours] * shared
        in_view = _dot(own, own)
        return Match(
            shift,
            likeness=_dot(own, found) / np.sqrt(in_view * _dot(found, found)),
            shown=in_view / self._energy,
            gain=_dot(light, other.light[theirs]) / _dot(light, light),
        )

    def with_offset(self, other: "Thumbnail", match: Match) -> Match:
        """A cloud dims a planet and not the sky's black level. In a full scene, a shadow would mislead this fit."""
        theirs, ours, shared = self._shared(other, match.shift)
        lights = self.light[ours], other.light[theirs]
        own_mean, their_mean = (_dot(shared, light) / (_dot(shared, shared) * (1 + _EVEN)) for light in lights)
        varying = shared * (lights[0] - own_mean)
        gain = _dot(varying, lights[1]) / _dot(varying, lights[0])
        return replace(match, gain=gain, offset=their_mean - gain * own_mean)

    def _shared(self, other: "Thumbnail", shift: np.ndarray) -> tuple[tuple[slice, ...], tuple[slice, ...], np.ndarray]:
        """Where the two overlap, in each, and which of those pixels both show."""
        theirs, ours = overlap(other.light.shape, np.rint(shift / self.factor).astype(int), self.light.shape)
        return theirs, ours, self.clear[ours] * other.clear[theirs]

    def is_isolated(self) -> bool:
        """Whether the structure keeps clear of the edges, as a planet's does."""
        rim, energy = self.clear - _inside(self.clear, 2), self.structure**2
        return _dot(energy, rim) / _dot(rim, rim) < 0.1 * _dot(energy, self.clear) / _dot(self.clear, self.clear)


def _inside(mask: np.ndarray, margin: int) -> np.ndarray:
    return cv2.erode(mask, np.ones((2 * margin + 1,) * 2), borderType=cv2.BORDER_CONSTANT, borderValue=(0,))


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.einsum("ij,ij->i", a, b).sum(dtype=np.float64)) + 1e-20  # two flat frames are alike


def _high_peaks(correlation: np.ndarray) -> list[np.ndarray]:
    """The highest, then those that come near it, unless they are too many to mean anything."""
    _, top, _, place = cv2.minMaxLoc(correlation)
    rows, columns = np.divmod(np.flatnonzero(correlation > _RIVAL * top), correlation.shape[1])
    around = correlation[(rows + _DOWN) % len(correlation), (columns + _ACROSS) % correlation.shape[1]].max(0)
    summit = (correlation[rows, columns] == around) & (around < top)
    rivals = zip(columns[summit], rows[summit], strict=True) if summit.sum() < _MOST_RIVALS else ()
    return [peak_of(correlation, each) for each in (place, *rivals)]


def peak_of(correlation: np.ndarray, place: Sequence[int] | None = None) -> np.ndarray:
    """The (x, y) of a circular correlation's maximum, or of the one at `place`, refined by parabolas."""
    x, y = place or cv2.minMaxLoc(correlation)[3]
    found = []
    for line, at in ((correlation[y], x), (correlation[:, x], y)):
        before, top, after = line.take([at - 1, at, at + 1], mode="wrap").tolist()
        fraction = (after - before) / (2 * (2 * top - before - after) + 1e-30)
        found.append((at + len(line) // 2) % len(line) - len(line) // 2 + fraction)
    return np.array(found)
