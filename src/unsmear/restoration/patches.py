"""The few patches of a picture that the estimator reads, at each level of a pyramid."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.models.estimator import EVIDENCE, Estimator, halved, interest
from unsmear.nets.estimator import PATCH

MOST_PATCHES = 48  # of a scene, on each level
_SMALLEST = 16  # pixels; less shows too little to judge
_DIM = 0.25
_FLAT = 0.05  # the `interest` of a patch that holds a gradient of light, or a step of one or two levels
_STRIDE = 4  # pixels between the places where a patch may start


def read_levels(estimator: Estimator, pictures: Tensor, most: int = MOST_PATCHES) -> Iterator[Tensor]:
    """What the judge needs of (B, C, H, W) pictures: (B, N, 1 + EVIDENCE) for each level, from the finest, without end.

    The first value of a patch that shows nothing is 0. So is that of every patch once the level is too small.
    """
    half = halved(pictures.float()).mean(1, keepdim=True)
    while min(pictures.shape[2:]) >= _SMALLEST:
        quarter = halved(half)
        patches = _exposed(_cut(pictures, *_places(quarter, pictures.shape[2:], most)))
        telling = _telling(patches)
        evidence = torch.zeros(*telling.shape, 1 + EVIDENCE)
        if telling.any():
            read = estimator.evidence(patches[telling][:, None].to(estimator.net.stem.weight))
            evidence[telling.cpu()] = F.pad(read.cpu(), (1, 0), value=1)
        yield evidence
        if min(half.shape[2:]) < 2 * _SMALLEST:
            break
        pictures, half = half, quarter
    while True:
        yield torch.zeros(len(pictures), 1, 1 + EVIDENCE)


def _places(quarter: Tensor, size: torch.Size, most: int) -> tuple[Tensor, Tensor]:
    """The (B, N) tops and lefts of the most detailed patch in each cell of a grid, so that no subject is missed."""
    height, width = size
    pitch = max(0.75 * PATCH, math.sqrt(height * width / most))
    rows = max(1, min(most, round(height / pitch)))
    columns = max(1, min(most // rows, round(width / pitch)))
    # The root favours texture over a few strong edges, such as a caption's.
    steps = (quarter.diff(dim=2)[..., 1:].abs() + quarter.diff(dim=3)[..., 1:, :].abs()).sqrt()
    tall, wide = (min(PATCH, side) // _STRIDE - 1 for side in size)
    detail = F.avg_pool2d(F.avg_pool2d(steps, (tall, 1), 1), (1, wide), 1)
    best = F.adaptive_max_pool2d(detail.cpu(), (rows, columns), return_indices=True)[1].flatten(1)
    tops, lefts = best // detail.shape[3] * _STRIDE, best % detail.shape[3] * _STRIDE
    return tops, lefts


def _cut(pictures: Tensor, tops: Tensor, lefts: Tensor) -> Tensor:
    """Grey (B, N, h, w)."""
    tall, wide = (min(PATCH, side) // _STRIDE * _STRIDE for side in pictures.shape[2:])
    cuts = [
        picture[:, top : top + tall, left : left + wide]
        for picture, *places in zip(pictures, tops.tolist(), lefts.tolist(), strict=True)
        for top, left in zip(*places, strict=True)
    ]
    return torch.stack(cuts, 1).float().contiguous().mean(0).unflatten(0, tops.shape)


def _exposed(patches: Tensor) -> Tensor:
    """Floats beyond white, or 12 bits stored in 16, are brought to the range of an ordinary picture."""
    peak = patches.amax((1, 2, 3), keepdim=True).clamp(min=_DIM / 16)
    return patches * (peak.clamp(_DIM, 1) / peak)


def _telling(patches: Tensor) -> Tensor:
    """(B, N). A bar's sharp edge says nothing of the picture beside it."""
    varied = interest(patches.flatten(0, 1)[:, None]).view(patches.shape[:2]) > _FLAT
    sides = patches[..., 0, :], patches[..., -1, :], patches[..., 0], patches[..., -1]
    clear = varied & torch.stack([side.amax(-1) > side.amin(-1) for side in sides]).all(0)
    # A planet on a black sky has a constant side in every patch, and must still be judged.
    return torch.where(4 * clear.sum(1, keepdim=True) >= varied.sum(1, keepdim=True), clear, varied)
