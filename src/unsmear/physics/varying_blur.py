"""Convolution by tiles, with a kernel that may change across the picture."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, pairwise, starmap

import torch
from torch import Tensor

from unsmear.physics.bands import joined


@dataclass(frozen=True)
class Cells:
    """One axis of a picture, cut into equal cells with a kernel anchored at each boundary."""

    length: int  # of the picture, in pixels
    spacing: int  # the most pixels between anchors
    reach: int  # of a kernel from its centre, in pixels

    @property
    def count(self) -> int:
        return math.ceil(self.length / self.spacing)

    @property
    def size(self) -> int:
        return math.ceil(self.length / self.count)

    @property
    def tile(self) -> int:
        """The length of the FFT: a cell with the kernel's reach on both sides, rounded up to small prime factors."""
        return next(n for n in count(8 * math.ceil((self.size + 2 * self.reach) / 8), 8) if pow(210, n, n) == 0)

    def anchors(self, device: torch.device) -> Tensor:
        """Their positions, where pixel i is centred on i."""
        return torch.arange(self.count + 1, device=device) * self.size - 0.5

    def mirrored(self, device: torch.device) -> Tensor:
        """The picture's pixel for each place that the tiles cover."""
        index = torch.arange((self.count - 1) * self.size + self.tile, device=device) - self.reach
        index = index % (2 * self.length)
        return torch.minimum(index, 2 * self.length - 1 - index)

    def ramp(self, like: Tensor) -> Tensor:
        """The weight of the far anchor at each pixel of a cell."""
        return (torch.arange(self.size, device=like.device, dtype=like.dtype) + 0.5) / self.size


def frequencies(rows: Cells, columns: Cells, device: torch.device) -> tuple[Tensor, Tensor]:
    """The frequencies (fy, fx), in cycles per pixel, at which `blur` wants its transfer functions."""
    return torch.fft.fftfreq(rows.tile, device=device), torch.fft.rfftfreq(columns.tile, device=device)


def blur(light: Tensor, transfers: Iterable[Tensor], rows: Cells, columns: Cells) -> Tensor:
    """Blur (B, C, H, W), giving each pixel the bilinear blend of the four kernels around it. Borders are mirrored.

    `transfers` yields one (B, columns.count + 1, len(fy), len(fx)) for each row of anchors. Only two rows are held at
    a time, so the work stays in cache and the kernels of a large picture never have to fit in memory together.
    """
    return joined(blurred_bands(light, transfers, rows, columns), rows.length)


def blurred_bands(light: Tensor, transfers: Iterable[Tensor], rows: Cells, columns: Cells) -> Iterator[Tensor]:
    """The same, one row of cells at a time."""
    downward, rightward = rows.ramp(light)[:, None, None], columns.ramp(light)

    def edge(spectra: Tensor, *corners: Tensor) -> Tensor:
        """Cells under the kernels of one vertical edge. Blending halfway through the inverse FFT saves work."""
        top, bottom = (
            torch.view_as_real(torch.fft.ifft(spectra * corner[:, None], dim=-2).narrow(-2, rows.reach, rows.size))
            for corner in corners
        )
        tiles = torch.fft.irfft(torch.view_as_complex(top.lerp(bottom, downward)), columns.tile)
        return tiles.narrow(-1, columns.reach, columns.size)

    for (height, spectra), (above, below) in zip(_spectra(light, rows, columns), pairwise(transfers), strict=True):
        left, right = edge(spectra, above[:, :-1], below[:, :-1]), edge(spectra, above[:, 1:], below[:, 1:])
        yield _side_by_side(left.lerp(right, rightward), height, columns.length)


def blur_evenly(light: Tensor, transfer: Tensor, rows: Cells, columns: Cells) -> Tensor:
    """`blur` with one (B, len(fy), len(fx)) transfer function for the whole of each picture."""

    def band(height: int, spectra: Tensor) -> Tensor:
        tiles = torch.fft.irfft2(spectra * transfer[:, None, None], (rows.tile, columns.tile))
        cells = tiles.narrow(-2, rows.reach, rows.size).narrow(-1, columns.reach, columns.size)
        return _side_by_side(cells, height, columns.length)

    return joined(starmap(band, _spectra(light, rows, columns)), rows.length)


def _spectra(light: Tensor, rows: Cells, columns: Cells) -> Iterator[tuple[int, Tensor]]:
    """For each row of cells, how much of the picture's height is left, and its tiles' (B, C, cells, fy, fx) spectra."""
    across = columns.mirrored(light.device)
    bands = rows.mirrored(light.device).unfold(0, rows.tile, rows.size)
    for left, band in zip(range(rows.length, 0, -rows.size), bands, strict=True):
        padded = light.index_select(2, band).flatten(0, 2).index_select(1, across).unflatten(0, (*light.shape[:2], -1))
        yield left, torch.fft.rfft2(padded.unfold(3, columns.tile, columns.size).transpose(2, 3))


def _side_by_side(cells: Tensor, height: int, width: int) -> Tensor:
    return cells.transpose(2, 3).flatten(3)[..., :height, :width]
