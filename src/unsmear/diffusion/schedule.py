"""The forward process: how much noise a picture holds at each time step."""

import torch
from torch import Tensor

from unsmear.errors import UsageError


def linear_betas(count: int, first: float, last: float) -> Tensor:
    """The variance β_t that each of `count` steps adds: (T,), float64, on the CPU."""
    return torch.linspace(first, last, count, dtype=torch.float64)


def alpha_bars(betas: Tensor) -> Tensor:
    """ᾱ_t = Π_{s≤t}(1 − β_s), the share of the variance that is still picture at step t: (T,)."""
    return (1 - betas).cumprod(0)


def add_noise(clean: Tensor, noise: Tensor, t: Tensor, betas: Tensor) -> Tensor:
    """Take (B, C, H, W) pictures to their (B,) integer time steps `t`, with unit Gaussian `noise`."""
    alpha_bar = alpha_bars(betas)
    # Subtract before rounding to the pictures' type: 1 − ᾱ₀ can be as small as 1e-6.
    signal, spread = torch.stack([alpha_bar, 1 - alpha_bar]).sqrt().to(clean)[:, t, None, None, None]
    return signal * clean + spread * noise  # Ho et al., Eq. 4


def ddim_timesteps(count: int, steps: int) -> list[int]:
    """The time steps, out of `count`, that DDIM visits: falling, evenly spread and ending at 1.

    Scaling before rounding keeps the start high when `steps` does not divide `count`. At `steps == count` the two
    highest coincide, so one fewer is returned.
    """
    if not 1 <= steps <= count:
        raise UsageError(f"steps must be between 1 and {count}, got {steps}")
    return sorted({min(i * count // steps + 1, count - 1) for i in range(steps)}, reverse=True)
