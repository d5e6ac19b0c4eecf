"""Blur and its condition from consecutive frames of fast video (ID-Blau, section 3.1)."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from unsmear.errors import UsageError
from unsmear.physics.flow import optical_flow
from unsmear.physics.light import to_linear, to_srgb
from unsmear.physics.motion_field import LONGEST, MotionField

Flow = Callable[[Tensor, Tensor], Tensor]  # like `optical_flow`


def accumulated_blur(frames: Sequence[Tensor], linear: bool = False) -> Tensor:
    """B = g(mean V_n) of (B, C, H, W) frames: the mean of their values as in GoPro, or of their light."""
    total = torch.zeros_like(frames[0])
    for frame in frames:
        total += to_linear(frame) if linear else frame
    return to_srgb(total / len(frames)) if linear else total / len(frames)


def accumulated_field(frames: Sequence[Tensor], flow: Flow = optical_flow) -> MotionField:
    """(u, v) = ½·Σ [f(V_n → V_n+1) − f(V_n+1 → V_n)], added at fixed pixels: the way from first to last frame."""
    if len(frames) < 2:
        raise UsageError(f"motion needs at least 2 frames, got {len(frames)}")
    total = torch.zeros_like(frames[0][:, :1]).repeat(1, 2, 1, 1)
    for earlier, later in pairwise(frames):
        total += (flow(earlier, later) - flow(later, earlier)) / 2
    return MotionField.from_displacement(total.clamp(-LONGEST / 2, LONGEST / 2))  # flow across a cut is arbitrary
