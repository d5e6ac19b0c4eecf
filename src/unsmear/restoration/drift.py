"""How far the whole scene moved between two frames, measured on thumbnails. Bursts and video share it."""

from dataclasses import dataclass

import cv2
import numpy as np

from unsmear.media.picture import peak

_SIDE = 128  # a thumbnail has at most this many pixels, squared


def to_float(frame: np.ndarray) -> np.ndarray:
    """Samples of any depth as float32, with white at 1."""
    return np.multiply(frame, np.float32(1 / peak(frame.dtype)), dtype=np.float32)


def reduced_grey(frame: np.ndarray, factor: int) -> np.ndarray:
    """(H, W, 1 or 3) samples to float32 grey, each pixel the mean of a `factor` × `factor` block."""
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if frame.shape[2] == 3 else frame[..., 0]
    height, width = grey.shape
    whole_blocks = cv2.copyMakeBorder(grey, 0, -height % factor, 0, -width % factor, cv2.BORDER_REPLICATE)
    return cv2.resize(to_float(whole_blocks), None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)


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


@dataclass(frozen=True)
class Match:
    shift: np.ndarray  # (x, y) in the frames' pixels: what one has at p, the other has at p + shift
    likeness: float  # the correlation of their structure where they overlap, from -1 to 1
    shown: float  # the share of the first one's structure that the other has in view
    gain: float  # how much brighter the other is


class Thumbnail:
    """A frame's coarse structure, which turbulence and noise barely touch."""

    def __init__(self, frame: np.ndarray) -> None:
        self.factor = int(np.ceil(np.sqrt(frame.shape[0] * frame.shape[1]) / _SIDE))
        grey = reduced_grey(frame, self.factor)
        self.light = smooth(grey, 4)
        self.structure = smooth(grey, 0.8) - self.light
        self.contrast = float(self.structure.std())
        # Zeros all round stand in for a window, which would hide a planet near the edge.
        padded = np.zeros([cv2.getOptimalDFTSize(2 * side) for side in grey.shape], np.float32)
        padded[: grey.shape[0], : grey.shape[1]] = self.structure
        self.spectrum = cv2.dft(padded)

    def find_in(self, other: "Thumbnail") -> Match:
        shift = _peak(
            cv2.idft(cv2.mulSpectrums(other.spectrum, self.spectrum, 0, conjB=True), flags=cv2.DFT_REAL_OUTPUT)
        )
        theirs, ours = overlap(other.light.shape, np.rint(shift).astype(int), self.light.shape)
        seen = _dot(self.structure[ours], self.structure[ours])
        both = np.sqrt(seen * _dot(other.structure[theirs], other.structure[theirs]))
        return Match(
            shift * self.factor,
            likeness=_dot(self.structure[ours], other.structure[theirs]) / both,
            shown=seen / _dot(self.structure, self.structure),
            gain=_dot(self.light[ours], other.light[theirs]) / _dot(self.light[ours], self.light[ours]),
        )

    def is_isolated(self) -> bool:
        """Whether the structure keeps clear of the edges, as a planet's does."""
        energy = self.structure**2
        rim = np.concatenate([energy[:2].ravel(), energy[-2:].ravel(), energy[:, :2].ravel(), energy[:, -2:].ravel()])
        return bool(rim.mean() < 0.1 * energy.mean())


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.einsum("ij,ij->i", a, b).sum(dtype=np.float64)) + 1e-20  # two flat frames are alike


def _peak(correlation: np.ndarray) -> np.ndarray:
    """The (x, y) of a circular correlation's maximum, refined by a parabola along each axis."""
    x, y = cv2.minMaxLoc(correlation)[3]
    found = []
    for line, at in ((correlation[y], x), (correlation[:, x], y)):
        before, top, after = line.take([at - 1, at, at + 1], mode="wrap").tolist()
        fraction = (after - before) / (2 * (2 * top - before - after) + 1e-30)
        found.append((at + len(line) // 2) % len(line) - len(line) // 2 + fraction)
    return np.array(found)
