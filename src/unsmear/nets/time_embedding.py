"""How a diffusion network is told its time step."""

import torch
from torch import Tensor


def sinusoidal_embedding(t: Tensor, width: int) -> Tensor:
    """Encode (B,) time steps as (B, width): sin(t·ω_i), then cos(t·ω_i), with ω_i = 10000^(−2i/width).

    Always float32, because half precision cannot tell neighbouring late steps apart: cast the result, not `t`.
    """
    exponents = torch.arange(0, width, 2, device=t.device, dtype=torch.float32) / width
    angles = t.float()[:, None] * 10000**-exponents
    return torch.cat([angles.sin(), angles.cos()], dim=1)
