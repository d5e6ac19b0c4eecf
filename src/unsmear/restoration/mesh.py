"""Where blur has wiped a texture out, a network draws a mesh on its own grid. Enlarging would make that plain."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.nets.unet import pad_to_multiple
from unsmear.physics.filters import gaussian_blur

_PERIOD = 4  # pixels


def without_mesh(images: Tensor, change: Tensor) -> Tensor:
    """The `change` that a model made to (B, C, H, W) `images`, less the one pattern that repeats all over it."""
    drawn, given = _cells(change), _cells(images)
    pattern = F.normalize(drawn.mean((2, 3), keepdim=True), dim=1)  # a scene's own detail averages out
    added, there = (
        gaussian_blur((cells * pattern).sum(1, keepdim=True), torch.ones(len(images))) for cells in (drawn, given)
    )
    # Only what the model added and the result shows: it may have removed JPEG's blocks, or kept a real grating.
    shown = added + there
    mesh = F.pixel_shuffle(added.clamp(shown.clamp(max=0), shown.clamp(min=0)) * pattern, _PERIOD)
    return change - mesh[..., : change.shape[2], : change.shape[3]]


def _cells(images: Tensor) -> Tensor:
    """(B, 16 C, H / 4, W / 4): each cell's pixels, less the mean around them."""
    padded = pad_to_multiple(images, _PERIOD)
    around = F.avg_pool2d(F.pad(padded, (_PERIOD // 2, _PERIOD // 2 - 1) * 2, "replicate"), _PERIOD, 1)
    return F.pixel_unshuffle(padded - around, _PERIOD)
