"""Gaussian blur and smooth random patterns, with a width of its own for each picture."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def gaussian_taps(sigma: Tensor) -> Tensor:
    """Unit-sum kernels (B, K) for the widths (B,), in pixels. Each ends at 3σ, whatever else is in the batch."""
    reach = (3 * sigma[:, None]).ceil()
    offsets = torch.arange(-int(reach.max()), int(reach.max()) + 1)
    taps = torch.exp(-0.5 * (offsets / sigma[:, None].clamp(min=1e-3)) ** 2) * (offsets.abs() <= reach)
    return taps / taps.sum(1, keepdim=True)


def gaussian_blur(images: Tensor, sigma: Tensor) -> Tensor:
    """Blur (B, C, H, W) by the CPU widths (B,). Borders replicate, and width 0 changes nothing."""
    if not sigma.any():
        return images
    taps = gaussian_taps(sigma).to(images)[..., None, None, None]
    reach = taps.shape[1] // 2
    blurred = F.pad(images, (reach,) * 4, mode="replicate")
    for axis in (2, 3):  # for a few taps, shifted sums beat grouped convolution and are exact on any device
        source, size = blurred, images.shape[axis]
        blurred = source.narrow(axis, 0, size) * taps[:, 0]
        for shift in range(1, 2 * reach + 1):
            blurred.addcmul_(source.narrow(axis, shift, size), taps[:, shift])
    return blurred


def wave_pattern(waves: Tensor, scale: Tensor, height: int, width: int) -> Tensor:
    """Smooth patterns (B, C, H, W) of zero mean and unit variance, from standard normal `waves` (B, C, K, 4).

    A sum of K plane waves that approaches white noise blurred by a Gaussian of `scale` (B,) pixels (random Fourier
    features; Rahimi and Recht 2007). It costs one thin matrix product, however wide the scale.
    """
    frequency = waves[..., :2] / (math.sqrt(2) * scale.to(waves).view(-1, 1, 1, 1))
    phase = torch.atan2(waves[..., 2:3], waves[..., 3:])
    down = frequency[..., 1:] * torch.arange(height, device=waves.device) + phase
    across = frequency[..., :1] * torch.arange(width, device=waves.device)
    rows = torch.cat([down.cos(), -down.sin()], 2) * math.sqrt(2 / waves.shape[2])
    with torch.autocast(waves.device.type, enabled=False):  # mixed precision would leave steps in the pattern
        return rows.mT @ torch.cat([across.cos(), across.sin()], 2)
