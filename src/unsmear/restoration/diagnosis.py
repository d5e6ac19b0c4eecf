"""What blurred a picture, and how far: the estimator's readings of a bounded number of patches, put together."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from unsmear.models.estimator import FINDINGS, PATCH, Estimator, Readings, halved, interest

_MOST_PATCHES = 48  # on each level of the pyramid
_SMALLEST = 16  # pixels; less shows too little to judge
_FLAT = 0.05  # the `interest` of a patch that holds a gradient of light, or a step of one or two levels
_READABLE = (7, 28)  # width and streak in pixels; larger ones are measured again on the next level
_SHARP_SHARE = 0.3
_MOVING_SHARE = 0.2


@dataclass(frozen=True)
class Diagnosis:
    kind: str  # "sharp", "motion", or "turbulence", which includes missed focus and enlargement
    width_px: float = 0  # the full width at half maximum of the blur that has no direction
    streak_px: float = 0  # the length of the motion

    def __str__(self) -> str:
        if self.kind == "motion":
            return f"motion blur about {self.streak_px:.0f} px long"
        if self.kind == "turbulence":
            return f"turbulence or missed focus about {self.width_px:.0f} px wide"
        return "no blur"


@torch.no_grad()
def diagnose(estimator: Estimator, frames: Tensor) -> Diagnosis:
    """One diagnosis for (B, C, H, W) views of one scene, in [0, 1]."""
    levels: list[Readings] = []
    while min(frames.shape[2:]) >= (PATCH // 2 if levels else _SMALLEST) and len(patches := _patches(frames)):
        readings = Readings(*(part.cpu() for part in estimator(patches.to(estimator.net.stem.weight))))
        levels.append(readings)
        found = _conclude(readings)
        if found.width_px <= _READABLE[0] and found.streak_px <= _READABLE[1]:
            break
        frames = halved(frames)
    if not levels:
        return Diagnosis("sharp")
    factor = 2 ** (len(levels) - 1)
    return Diagnosis(found.kind, found.width_px * factor, found.streak_px * factor)


def _conclude(readings: Readings) -> Diagnosis:
    weights = readings.doubts[:, 0] ** -1
    shares = weights @ readings.logits.softmax(1) / weights.sum()
    kind = FINDINGS[int(shares.argmax())]
    width, streak = (2 ** (weights @ readings.sizes / weights.sum())).tolist()
    return Diagnosis(kind, width, streak * (kind == "motion"))


def _patches(frames: Tensor) -> Tensor:
    """Grey (N, 1, h, w) patches spread over the frames: the most telling of each 2 × 2 places on a grid."""
    frames = frames[torch.linspace(0, len(frames) - 1, min(len(frames), 4)).long()] if len(frames) > 4 else frames
    count, _, height, width = frames.shape
    tall, wide = min(PATCH, height), min(PATCH, width)
    budget = _MOST_PATCHES // count
    pitch = max(0.75 * PATCH, math.sqrt(height * width / budget))
    rows = max(1, min(budget, round(height / pitch)))
    columns = max(1, min(budget // rows, round(width / pitch)))
    tops, lefts = (
        torch.linspace(0, room, 2 * n).long().tolist() for room, n in ((height - tall, rows), (width - wide, columns))
    )
    cuts = torch.stack([frames[..., top : top + tall, left : left + wide] for top in tops for left in lefts], 1)
    places = cuts.permute(2, 0, 1, 3, 4).float().contiguous().mean(0).view(count, rows, 2, columns, 2, tall, wide)
    places = places.transpose(2, 3).reshape(-1, 4, 1, tall, wide)
    scores, best = interest(places.flatten(0, 1)).view(-1, 4).max(1)
    return places[torch.arange(len(places)), best][scores > _FLAT]
