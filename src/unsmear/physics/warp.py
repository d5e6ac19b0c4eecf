"""Moving a picture by a dense displacement field."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.physics.bands import band_rows, joined


def warp(images: Tensor, displacement: Tensor, mode: str = "bicubic") -> Tensor:
    """Move (B, C, H, W) by `displacement` (B, 2, H, W), in pixels right and down: out(p) = images(p - displacement(p)).

    Borders are mirrored. Bicubic may overshoot the input's range; use `mode="nearest"` for masks.
    """
    height, width = images.shape[-2:]
    precise = images.to(torch.promote_types(images.dtype, torch.float32))
    xs, ys = (torch.arange(side, device=images.device) + (1 - side) / 2 for side in (width, height))

    def move(band: Tensor, band_ys: Tensor) -> Tensor:
        dx, dy = band.to(precise).unbind(1)
        grid = torch.stack([(xs - dx).mul_(2 / width), (band_ys[:, None] - dy).mul_(2 / height)], -1)
        return F.grid_sample(precise, grid, mode, "reflection", align_corners=False).to(images.dtype)

    rows = band_rows(images, displacement)
    return joined(map(move, displacement.expand(-1, -1, height, width).split(rows, 2), ys.split(rows)), height)


def bicubic_loss(frequencies: Tensor, deviation: Tensor) -> Tensor:
    """The mean transfer of bicubic `warp` along one axis, over that of exact shifts, for Gaussian displacements.

    `frequencies` in cycles per pixel and the displacements' `deviation` in pixels broadcast together.
    """
    alias = torch.arange(-3, 4, device=frequencies.device)
    aliased = frequencies[..., None] + alias
    # The Fourier transform of Keys' kernel with a = -3/4, which is PyTorch's. Its limit at 0 is 1.
    w = (math.pi * aliased.abs()).clamp(min=0.03)
    sinc, sinc2, sinc4 = (torch.sin(k * w) / (k * w) for k in (1, 2, 4))
    keys = (3 * (sinc**2 - sinc2) - 1.5 * (3 * sinc2**2 - 2 * sinc2 - sinc4)) / w**2
    keys = torch.where(aliased == 0, 1, keys)
    surviving = torch.exp(-2 * math.pi**2 * deviation[..., None] ** 2 * (aliased**2 - frequencies[..., None] ** 2))
    return (keys * surviving).sum(-1)
