"""Random crops of pictures on disk. What fits is kept in memory, and the rest is read when it is needed."""

import math
from pathlib import Path

import cv2
import numpy as np

from unsmear.data.layouts import Pair
from unsmear.errors import UnsmearError
from unsmear.media import convert
from unsmear.media.picture import check_unit_range
from unsmear.media.read import read_picture

_DULL = 0.04  # a crop whose green deviates less than this is redrawn: it teaches little


class Crops:
    """Crops are (side, side, 3) uint16, whatever the files hold. A picture that is too small is mirrored outwards."""

    def __init__(self, cache_bytes: int) -> None:
        self._cache: dict[Path, np.ndarray] = {}
        self._room = cache_bytes

    def sharp(self, path: Path, side: int, zoom: tuple[float, float], rng: np.random.Generator) -> np.ndarray:
        """A crop of the picture resized by a factor that is log-uniform within `zoom`."""
        picture = self.read(path)
        factor = math.exp(rng.uniform(*np.log(zoom)))
        span = min(round(side / factor), max(side, min(picture.shape[:2])))
        for _ in range(3):
            [crop] = _cut([picture], span, rng)
            if crop[::8, ::8, 1].std() > _DULL * np.iinfo(crop.dtype).max:
                break
        if span != side:
            crop = cv2.resize(crop, (side, side), interpolation=cv2.INTER_AREA if span > side else cv2.INTER_CUBIC)
        return deepened(crop)

    def pair(self, pair: Pair, side: int, rng: np.random.Generator) -> np.ndarray:
        """One window of the blurred and the sharp picture, as (side, side, 6)."""
        blurred, sharp = self.read(pair.blur), self.read(pair.sharp)
        if blurred.shape != sharp.shape:
            raise UnsmearError(f"{pair.blur} and {pair.sharp} differ in size")
        return np.concatenate([deepened(crop) for crop in _cut([blurred, sharp], side, rng)], 2)

    def read(self, path: Path) -> np.ndarray:
        """The whole picture as (H, W, 3) uint8 or uint16."""
        if path in self._cache:
            return self._cache[path]
        try:
            picture = convert.without_inks(read_picture(path))
            check_unit_range(picture.pixels)
        except UnsmearError as error:
            raise UnsmearError(f"{path}: {error}") from error
        picture = convert.on_white(convert.with_straight_alpha(picture))
        pixels = (convert.with_depth(picture, np.uint16) if picture.pixels.dtype.kind == "f" else picture).pixels
        pixels = np.broadcast_to(pixels, (*pixels.shape[:2], 3))
        if pixels.nbytes <= self._room:  # pictures are drawn evenly, so evicting one for another would gain nothing
            self._cache[path] = pixels
            self._room -= pixels.nbytes
        return pixels


def deepened(crop: np.ndarray) -> np.ndarray:
    return crop * np.uint16(257) if crop.dtype == np.uint8 else crop


def turned(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Any of the eight flips and turns of (H, W, C)."""
    down, across, transpose = rng.random(3) < 0.5
    crop = crop[:: -1 if down else 1, :: -1 if across else 1]
    return crop.swapaxes(0, 1) if transpose else crop


def _cut(pictures: list[np.ndarray], side: int, rng: np.random.Generator) -> list[np.ndarray]:
    top, left = (rng.integers(max(0, length - side) + 1) for length in pictures[0].shape[:2])
    crops = [picture[top : top + side, left : left + side] for picture in pictures]
    return [np.pad(crop, [(0, side - crop.shape[0]), (0, side - crop.shape[1]), (0, 0)], "symmetric") for crop in crops]
