"""Where blur has wiped a texture out, a network draws a mesh on its own grid. Enlarging would make that plain."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.nets.unet import pad_to_multiple
from unsmear.physics.filters import gaussian_blur

_PERIOD = 4  # pixels
_PLAIN = 4 / 255  # where the input has more detail than this, the model sharpens an edge or real bars


def without_mesh(images: Tensor, change: Tensor) -> Tensor:
    """The `change` that a model made to (B, C, H, W) `images`, less the one pattern that repeats all over it."""
    given, one = _cells(images), torch.ones(len(images))
    detail = gaussian_blur(given.square().mean(1, keepdim=True), one) / _PLAIN**2
    drawn = _cells(change).div_(1 + detail.square())
    pattern = F.normalize(drawn.mean((2, 3), keepdim=True), dim=1)  # the faint detail of a scene averages out
    added, there = (gaussian_blur((cells * pattern).sum(1, keepdim=True), one) for cells in (drawn, given))
    # Only what the model added and the result shows: it may have removed JPEG's blocks, or kept a real grating.
    shown = added + there
    mesh = F.pixel_shuffle(added.clamp(shown.clamp(max=0), shown.clamp(min=0)) * pattern, _PERIOD)
    return change - mesh[..., : change.shape[2], : change.shape[3]]


def _cells(images: Tensor) -> Tensor:
    """(B, 16 C, H / 4, W / 4): each cell's pixels, less the mean around them."""
    padded = pad_to_multiple(images, _PERIOD)
    around = F.avg_pool2d(F.pad(padded, (_PERIOD // 2, _PERIOD // 2 - 1) * 2, "replicate"), _PERIOD, 1)
    return F.pixel_unshuffle(padded - around, _PERIOD)
