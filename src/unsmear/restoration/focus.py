"""Missed focus. The turbulence model often takes a disc for a deliberately soft background, and leaves it.

Softened further, the disc becomes a core with a halo, which that model undoes. Where it did know the disc, or a part
was in focus, softening only loses detail. So both are tried, and each part of the picture takes the sharper.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.physics.filters import gaussian_blur
from unsmear.restoration.scaling import resize

NARROWEST = 2.0  # pixels; taken for a missed focus that the estimator cannot see
# Each σ is in widths of the blur.
_CORE, _HALO, _HALO_SHARE = 0.4, 1, 0.25
_DETAIL, _AROUND = (0.1, 0.2), 2.5
_FAVOUR = 5
_WIDEST = 8  # pixels; wider blur is compared at a smaller size


def softened(images: Tensor, width: float) -> Tensor:
    """What the model is shown of (B, C, H, W) pictures whose blur is `width` pixels wide."""
    return _blurred(images, width * _CORE).lerp_(_blurred(images, width * _HALO), _HALO_SHARE)


def sharper_share(images: Tensor, first: Tensor, second: Tensor, width: float) -> Tensor:
    """(B, 1, H, W) from 0 to 1: how much to take of the `second` of two changes to (B, C, H, W) `images`."""
    size, grey = images.shape[2:], images.mean(1, keepdim=True)
    own, other = (_detail(grey + change.mean(1, keepdim=True), width) for change in (first, second))
    return resize((other / own).log().mul(_FAVOUR).sigmoid(), size).clamp_(0, 1)


def _detail(grey: Tensor, width: float) -> Tensor:
    """The energy of what the blur took away, in cells as wide as the blur."""
    if width > _WIDEST:
        grey, width = resize(grey, [max(1, round(side * _WIDEST / width)) for side in grey.shape[2:]]), _WIDEST
    finer, coarser = (_blurred(grey, width * sigma) for sigma in _DETAIL)
    return _blurred(F.avg_pool2d((finer - coarser).square(), round(width), ceil_mode=True), _AROUND) + 1e-10


def _blurred(images: Tensor, sigma: float) -> Tensor:
    return gaussian_blur(images, torch.full((len(images),), sigma))
