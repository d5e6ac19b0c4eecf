"""Working out which input range a deblurrer was trained on, by trying both on a picture whose truth is known."""

import torch
from torch import Tensor

from unsmear.models.deblurrers import INPUT_RANGES
from unsmear.models.tiler import Network
from unsmear.physics.motion import MotionBlur

_SIDE = 128
_DECISIVE = 1.0  # dB by which the right range must beat both the other one and the blurred picture


def probe_input_range(network: Network) -> str | None:
    """The name of the range in which the bare `network` clearly deblurs better, or None if there is none."""
    sharp = _dead_leaves()
    blurred = MotionBlur(length=7, angle=30, linear=False)(sharp)
    with torch.no_grad():
        scores = {name: _psnr(network(blurred - offset) + offset, sharp) for name, offset in INPUT_RANGES.items()}
    best, other = sorted(scores, key=scores.__getitem__, reverse=True)
    return best if scores[best] >= max(scores[other], _psnr(blurred, sharp)) + _DECISIVE else None


def _dead_leaves() -> Tensor:
    """Overlapping discs, which have a photograph's statistics. Dark and bright ones each expose one wrong range."""
    draws = torch.rand(160, 7, generator=torch.Generator().manual_seed(0))
    y, x = torch.meshgrid(torch.arange(_SIDE), torch.arange(_SIDE), indexing="ij")
    picture = torch.full((1, 3, _SIDE, _SIDE), 0.5)
    for rank, draw in enumerate(draws, 3):
        radius = 70 / rank**0.5 * (0.5 + draw[0])
        cover = ((radius - torch.hypot(x - draw[1] * _SIDE, y - draw[2] * _SIDE)) / 1.5 + 0.5).clamp(0, 1)
        picture = picture.lerp((0.85 * draw[3] + 0.15 * draw[4:]).view(3, 1, 1), cover)
    return picture


def _psnr(image: Tensor, truth: Tensor) -> float:
    error = (image.clamp(0, 1) - truth)[..., 8:-8, 8:-8]
    return -10 * error.square().mean().nan_to_num(1).log10().item()
