"""Missed focus."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.physics.settings import spread

WIDTH_PER_DIAMETER = 0.626  # the FWHM of the Gaussian whose transfer falls to one half where the disc's does


def disc_transfer(cycles: Tensor) -> Tensor:
    """The transfer function of an even disc, at so many cycles per diameter."""
    phase = (math.pi * cycles).clamp(min=1e-4)
    return 2 * torch.special.bessel_j1(phase) / phase


def defocus(images: Tensor, diameter: Tensor) -> Tensor:
    """Spread each point of (B, C, H, W) evenly over a disc, of (B,) pixels across. Borders replicate."""
    reaches, blurred = (diameter / 16).ceil().long().cpu() * 8, torch.empty_like(images)
    for reach in reaches.unique().tolist():  # each picture's own, so that the rest of the batch cannot change it
        rows = (reaches == reach).nonzero()[:, 0]
        blurred[rows] = _defocus(images[rows], diameter[rows], reach)
    return blurred


def _defocus(images: Tensor, diameter: Tensor, reach: int) -> Tensor:
    padded = F.pad(images, (reach,) * 4, mode="replicate")
    height, width = padded.shape[2:]
    frequency = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width)).to(images)
    blurred = torch.fft.irfft2(
        torch.fft.rfft2(padded) * disc_transfer(spread(diameter, images) * frequency), (height, width)
    )
    return blurred[..., reach : height - reach, reach : width - reach]
