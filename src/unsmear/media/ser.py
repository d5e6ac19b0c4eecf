"""SER, the uncompressed video of planetary cameras (specification version 3), as recorders really write it."""

import struct
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from unsmear.errors import UnsmearError
from unsmear.media.mosaic import demosaic
from unsmear.media.picture import check_size, peak

ByteOrder = Literal["little", "big"]

_HEADER = 178
_TIMESTAMP = 8
_MONO, _RGB, _BGR = 0, 100, 101
_BAYER = {8: "rggb", 9: "grbg", 10: "gbrg", 11: "bggr"}
_COMPLEMENTARY = {8 + code: pattern for code, pattern in _BAYER.items()}  # cyan, yellow and magenta for R, G and B
_FROM_CYAN_YELLOW_MAGENTA = np.array([[-1, 1, 1], [1, 1, -1], [1, -1, 1]], np.float32)
_SAMPLED_FRAMES = 32


class Ser:
    """A capture's frames by number, as (H, W, 1 or 3) uint8 or uint16 that is scaled to fill its type."""

    def __init__(self, path: Path, byte_order: ByteOrder | None = None) -> None:
        self.path = path
        with path.open("rb") as file:
            header = file.read(_HEADER)
        if len(header) < _HEADER:
            raise UnsmearError("it is too short to be a SER capture")
        self._colour, flag, width, height, self._bits, stated = struct.unpack_from("<6I", header, 18)
        known = self._colour in (_MONO, _RGB, _BGR, *_BAYER, *_COMPLEMENTARY)
        if not (known and width and height and 1 <= self._bits <= 16):
            raise UnsmearError("it is not a SER capture, or its header is damaged")
        check_size(width, height)
        self._shape = height, width, 3 if self._colour in (_RGB, _BGR) else 1
        self._samples = height * width * self._shape[2]
        stored = path.stat().st_size - _HEADER

        size = 1 if self._bits <= 8 else 2
        # The file's length is surer than the stated depth. Half the length, with no trailer, may be half a file.
        lengths = {each: [stated * (each * self._samples + trailer) for trailer in (0, _TIMESTAMP)] for each in (1, 2)}
        if stored not in lengths[size] and stored in (lengths[2] if size == 1 else lengths[1][1:]):
            size = 3 - size
            self._bits = 8 * size
        # The specification says that 1 is little-endian. Every recorder does the opposite.
        big = byte_order == "big" if byte_order else flag == 1
        self._dtype = np.dtype(f"{'>' if big else '<'}u{size}")

        whole = stored // (self._samples * size)
        self.length = min(whole, stated or whole)  # a recorder that crashed leaves the count at 0
        self.fault = f"it is truncated: {whole} of its {stated} frames can be read" if whole < stated else None
        self.uncounted = whole - stated if stated and stored not in lengths[size] and whole > stated else 0
        if not self.length:
            raise UnsmearError(self.fault or "it holds no frames")
        sampled = np.unique(np.linspace(0, self.length - 1, _SAMPLED_FRAMES).astype(int))
        # The samples may be high-aligned, or deeper than stated. One frame that was garbled on its way says neither.
        if 8 * size > self._bits and np.mean([self._stored(index).max() >= 2**self._bits for index in sampled]) >= 0.25:
            self._bits = 8 * size
        middle = self._stored(self.length // 2)
        self.looks_swapped = size == 2 and _roughness(middle.byteswap()) < _roughness(middle) / 4

    def frame(self, index: int) -> np.ndarray:
        samples = self._stored(index)
        white = peak(samples.dtype)
        if 2**self._bits - 1 < white:
            samples = np.rint(samples * np.float32(white / (2**self._bits - 1))).clip(0, white).astype(samples.dtype)
        if self._colour in _BAYER:
            return demosaic(samples, _BAYER[self._colour])
        if self._colour in _COMPLEMENTARY:
            return cv2.transform(demosaic(samples, _COMPLEMENTARY[self._colour]), _FROM_CYAN_YELLOW_MAGENTA)
        return samples[..., ::-1] if self._colour == _BGR else samples

    def _stored(self, index: int) -> np.ndarray:
        # Read, not mapped: a mapping would leave every frame in the process's memory.
        offset = _HEADER + int(index) * self._samples * self._dtype.itemsize
        samples = np.fromfile(self.path, self._dtype, self._samples, offset=offset)
        return samples.astype(self._dtype.newbyteorder("="), copy=False).reshape(self._shape)


def _roughness(samples: np.ndarray) -> float:
    """Steps between pixels of one Bayer colour, over the picture's spread."""
    values = samples.astype(np.float32)
    return float(np.abs(values[:, 2:] - values[:, :-2]).sum() / (values.std() + 1e-6))
