"""Running a network on pictures of any size, in bounded memory and without seams."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from unsmear.errors import UnsmearError
from unsmear.models.devices import fastest_precision

Network = Callable[[Tensor], Tensor]
Progress = Callable[[float], None]  # called with each share of the work as it is done; the shares add up to 1

_GRID = 32  # tiles start on the networks' coarsest grid, so that a tile is computed as the whole would be
_RIM = 32  # pixels beside a cut that saw too little around them, and are thrown away
_FADE = 32  # pixels over which one tile gives way to the next
_OVERLAP = 2 * _RIM + _FADE
_SMALLEST = 256


def ignore(share: float) -> None:
    """The progress callback for a caller who does not watch."""


@dataclass
class Tiler:
    device: torch.device
    side: int = 0  # a call to the network takes at most side² pixels; 0 suits the device

    def __post_init__(self) -> None:
        self.side = self.side or (1024 if self.device.type == "cpu" else 2048)

    @torch.no_grad()
    def __call__(self, network: Network, planes: Tensor, progress: Progress = ignore) -> Tensor:
        """Apply a network from (B, C, H, W) to (B, C', H, W). The result is on the device of `planes`.

        Conditions and noise go in as further channels, so that they are cut with the picture.
        """
        reported = 0.0

        def reach(done: float) -> None:  # a second attempt must not count its tiles again
            nonlocal reported
            progress(max(0, done - reported))
            reported = max(done, reported)

        while True:
            try:
                return self._run(network, planes, reach)
            except RuntimeError as error:
                if "out of memory" not in str(error):  # MPS raises no class of its own for this
                    raise
                if self.side <= _SMALLEST:
                    raise UnsmearError(f"{self.device} is out of memory even for small tiles: use the CPU") from error
            self.side = max(_SMALLEST, self.side * 2 // 3)

    def _run(self, network: Network, planes: Tensor, reach: Callable[[float], None]) -> Tensor:
        count, _, height, width = planes.shape
        rows, columns = _layout(height, width, self.side)
        together = max(1, self.side**2 // (height * width))
        tiles = list(product(range(0, count, together), rows, columns))
        result = None
        for done, (first, down, across) in enumerate(tiles, 1):
            batch = slice(first, first + together)
            with fastest_precision(self.device):
                tile = network(planes[batch, :, down, across].to(self.device, memory_format=torch.channels_last))
            tile = tile.to(planes)
            if len(tiles) == 1:
                result = tile
            else:
                if result is None:
                    result = planes.new_zeros(count, height, width, tile.shape[1]).permute(0, 3, 1, 2)
                # The rims below and to the right are left for later tiles; `_lay_over` hides the other two.
                kept = ..., slice(-_RIM if down.stop < height else None), slice(-_RIM if across.stop < width else None)
                _lay_over(result[batch, :, down, across][kept], tile[kept], above=down.start > 0, left=across.start > 0)
            reach(done / len(tiles))
        assert result is not None
        return result


def _layout(height: int, width: int, side: int) -> tuple[list[slice], list[slice]]:
    """Rows and columns of near-equal tiles. A picture that is narrow one way gets tiles that are long the other."""
    if height * width <= side**2:
        return [slice(0, height)], [slice(0, width)]
    if height > width:
        return _layout(width, height, side)[::-1]
    rows = _spans(height, side)
    return rows, _spans(width, side**2 // rows[0].stop)


def _spans(length: int, longest: int) -> list[slice]:
    if length <= longest:
        return [slice(0, length)]
    count = math.ceil((length - _OVERLAP) / ((longest - _OVERLAP) // _GRID * _GRID))
    stride = math.ceil((length - _OVERLAP) / count / _GRID) * _GRID
    return [slice(start, min(length, start + stride + _OVERLAP)) for start in range(0, length - _OVERLAP, stride)]


def _lay_over(below: Tensor, tile: Tensor, *, above: bool, left: bool) -> None:
    """Write a tile, fading it in over the tiles that were laid before it, above and to the left."""
    ramp = ((torch.arange(_RIM + _FADE, device=tile.device) - _RIM + 0.5) / _FADE).clamp(min=0).to(tile.dtype)
    if above:
        tile[..., : len(ramp), :] = below[..., : len(ramp), :].lerp(tile[..., : len(ramp), :], ramp[:, None])
    if left:
        tile[..., : len(ramp)] = below[..., : len(ramp)].lerp(tile[..., : len(ramp)], ramp)
    below.copy_(tile)
