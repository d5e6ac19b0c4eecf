"""sRGB to and from linear light (IEC 61966-2-1). Optics add light, so every blur happens between these two.

Values outside [0, 1] continue the curve. The powers see only clamped values, which keeps gradients finite at 0, and
are spelled exp2(log2), which is several times faster than `pow` on the CPU.
"""

import torch.nn.functional as F
from torch import Tensor

_SLOPE = 12.92
_KNEE = 0.04045
_OFFSET = 0.055
_POWER = 2.4


def to_linear(images: Tensor) -> Tensor:
    """Light, from sRGB values of any shape."""
    curve = images.clamp(min=_KNEE).add_(_OFFSET).div_(1 + _OFFSET).log2_().mul_(_POWER).exp2_()
    return (images / _SLOPE).lerp(curve, _above(images, _KNEE))


def to_srgb(light: Tensor) -> Tensor:
    """sRGB values, from light of any shape."""
    curve = light.clamp(min=_KNEE / _SLOPE).log2_().div_(_POWER).exp2_().mul(1 + _OFFSET).sub_(_OFFSET)
    return (light * _SLOPE).lerp(curve, _above(light, _KNEE / _SLOPE))


def _above(values: Tensor, knee: float) -> Tensor:
    """1 or 0. On the CPU, blending by it takes a quarter of the time of a comparison and `where`."""
    return F.threshold(values.detach(), knee, 0).sign_()
