"""Showing a model the range of tones that it was trained on. What it changes is then scaled back."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.errors import UsageError

EXPOSURE = 0.6  # where a brightened picture's peak goes; sharpening raises it further
_DARK = 0.25
_GLARE = 4  # times the scene's bright parts, beyond which a peak is a light source
_BLOCKS = 12  # to a side


def as_shown(images: Tensor, brighten: bool) -> tuple[Tensor, Tensor | None]:
    """Float32 (B, C, H, W) in [0, 1], and (B, 1, 1, 1) what one unit of that is worth: None if nothing changed."""
    # Reducing in memory order is many times faster than across channels-last strides.
    stored = images.permute(0, 2, 3, 1) if images.stride(1) == 1 else images
    extremes = torch.stack([torch.stack(image.aminmax()) for image in stored]).float()
    if not extremes.isfinite().all():
        raise UsageError("the picture holds NaN or infinite values")
    lows, peaks = extremes[:, 0].clamp(max=0), extremes[:, 1].tolist()
    whites = [
        peak / EXPOSURE if brighten and 0 < peak < _DARK else min(max(1, peak), white_below_glare(image, peak))
        for image, peak in zip(images, peaks, strict=True)
    ]
    if not lows.any() and max(peaks) <= 1 and set(whites) == {1}:
        return images.float(), None
    spans = (lows.new_tensor(whites) - lows).view(-1, 1, 1, 1)
    return (images.float() - lows.view_as(spans)).div_(spans).clamp_(0, 1), spans


def white_below_glare(image: Tensor, peak: float) -> float:
    """The white of a float (C, H, W) scene with the sun in it, or infinity. Fitting the sun would crush the rest."""
    if peak <= 1.5:
        return math.inf
    step = max(1, int(math.sqrt(image[0].numel()) / 512))
    grey = image[:, ::step, ::step].float().mean(0).cpu()
    bright = grey.quantile(0.98).item()
    blocks = F.adaptive_avg_pool2d(grey[None], _BLOCKS)
    dim, lit = blocks.quantile(torch.tensor([0.1, 0.9])).tolist()
    # Stars and planets come in counts, on a sky that is even or smooth. A scene's floats have white near 1, or texture.
    textured = blocks.diff(2, 1).diff(2, 2).abs().quantile(0.25) > 0.03 * bright
    is_scene = lit - dim > 0.15 * bright > 0 and (bright < 2 or textured)
    return 2 * bright if is_scene and peak > _GLARE * bright else math.inf
