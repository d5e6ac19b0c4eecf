"""sRGB to and from linear light (IEC 61966-2-1). Optics add light, so every blur happens between these two.

Values outside [0, 1] continue the curve. The powers see only clamped values, which keeps gradients finite at 0, and
are spelled exp(log), which is several times faster than `pow` on the CPU.
"""

import torch
from torch import Tensor

_SLOPE = 12.92
_KNEE = 0.04045
_OFFSET = 0.055
_POWER = 2.4


def to_linear(images: Tensor) -> Tensor:
    """Light, from sRGB values of any shape."""
    curve = images.clamp(min=_KNEE).add_(_OFFSET).div_(1 + _OFFSET).log_().mul_(_POWER).exp_()
    return torch.where(images > _KNEE, curve, images / _SLOPE)


def to_srgb(light: Tensor) -> Tensor:
    """sRGB values, from light of any shape."""
    curve = light.clamp(min=_KNEE / _SLOPE).log_().div_(_POWER).exp_().mul(1 + _OFFSET).sub_(_OFFSET)
    return torch.where(light > _KNEE / _SLOPE, curve, light * _SLOPE)
