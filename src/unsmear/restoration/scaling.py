"""Working at another size: which one suits a blur, and how the result returns to full size."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.restoration.diagnosis import Diagnosis

SCALES = (0.05, 4)
# The width and the streak, in pixels at the working size, that each model does best on: benchmarks/working_scale.py.
_BEST_SIZES = {"motion": (2.7, 24), "turbulence": (8, math.inf)}
# A stack, with little noise or ripple, can be undone at two widths. They err differently: benchmarks/words.py.
_STACK_WIDTHS = (12.5, 8)
_SOFTENED_WIDTH = 3.7  # of a missed focus, before it is softened
_NOISIEST = 0.03  # fine detail that is stronger than this is never taken for noise
_LEAK = 0.1  # of the next coarser detail's energy: what a blurred or rippled edge leaves in the finest


def working_scales(kind: str, found: Diagnosis, stacked: bool = False) -> list[float]:
    """The scale at which the fast restorer of this kind does best. A stack may get two, the larger first."""
    width, streak = _BEST_SIZES[kind]
    widths = _STACK_WIDTHS if stacked and kind == "turbulence" else (width,)
    scales = {_rounded(1 / max(1, found.width_px / each, found.streak_px / streak)) for each in widths}
    return sorted(scales, reverse=True)


def softened_scale(width: float) -> float:
    return _rounded(min(1, _SOFTENED_WIDTH / width))


def _rounded(scale: float) -> float:
    # A slight reduction softens more than it gains. Steps of a quarter octave let like pictures share a batch.
    return 1 if scale > 0.8 else max(SCALES[0], round(2 ** (round(4 * math.log2(scale)) / 4), 2))


def resize(images: Tensor, size: Sequence[int]) -> Tensor:
    # On the CPU it costs little beside the network, and gives every device the same working picture.
    return F.interpolate(images.cpu(), list(size), mode="bicubic", antialias=True).to(images.device)


def change_at_full_size(images: Tensor, working: Tensor, change: Tensor) -> Tensor:
    """What to add to (B, C, H, W) `images`, given the `change` that a model made to their resized copy `working`.

    Detail too fine for the working size stays where the picture is sharp. Elsewhere it is noise and ripple, and goes.
    """
    size = images.shape[2:]
    if working.shape[2:].numel() >= size.numel():
        return resize(change, size)
    fine = resize(working, size).neg_().add_(images)
    return resize(change, size).addcmul_(fine, resize(1 - _sharpness(fine, working), size).clamp_(0, 1), value=-1)


def _sharpness(fine: Tensor, working: Tensor) -> Tensor:
    """(B, 1, h, w) from 0 to 1: whether the `fine` detail is more than noise and blurred edges would explain."""
    size = working.shape[2:]
    coarse = working - resize(resize(working, [-(-side // 2) for side in size]), size)
    energy, coarse_energy = (_local_energy(detail, size) for detail in (fine, coarse))
    # A burnt-out sky has no noise, and says nothing of the rest's.
    telling = (
        each[lit] if lit.any() else each.flatten()
        for each, lit in zip(energy, working.amin(1, True) < 0.99, strict=True)
    )
    floors = torch.stack([each.kthvalue(len(each) // 4 + 1).values for each in telling])
    floor = floors.clamp(max=_NOISIEST**2).view(-1, 1, 1, 1)
    return (energy / (2 * floor + _LEAK * coarse_energy + 1e-10) - 1).clamp(0, 1)


def _local_energy(detail: Tensor, size: Sequence[int]) -> Tensor:
    squares = torch.einsum("bchw,bchw->bhw", detail, detail).to(detail)  # a caller's autocast lowers it
    energy = F.interpolate(squares[:, None].cpu(), list(size), mode="area")
    return F.avg_pool2d(energy, 5, 1, 2, count_include_pad=False).to(detail.device) / detail.shape[1]
