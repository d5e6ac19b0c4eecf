"""What blurred a picture, and how far."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from statistics import geometric_mean

import torch
from torch import Tensor

from unsmear.data.random_blur import SHARPEST
from unsmear.models.estimator import Estimator
from unsmear.restoration.patches import MOST_PATCHES, read_levels

_MOST_LEVELS, _MOST_FRAMES = 5, 4
_TOGETHER = 16  # pictures; their patches take several times their own memory
_WIDEST, _LONGEST = 19, 28  # pixels; a larger blur fills a patch, and is judged again on the next level


@dataclass(frozen=True)
class Diagnosis:
    kind: str  # "sharp", "motion", "focus" or "turbulence", which includes any other softness
    width_px: float = 0  # the full width at half maximum of the blur that has no direction
    streak_px: float = 0  # the length of the motion

    def __str__(self) -> str:
        if self.kind == "motion":
            return f"motion blur about {self.streak_px:.0f} px long"
        cause = "missed focus" if self.kind == "focus" else "turbulence or soft blur"
        return "no blur" if self.kind == "sharp" else f"{cause} about {self.width_px:.0f} px wide"


@torch.no_grad()
def diagnose(estimator: Estimator, frames: Tensor) -> Diagnosis:
    """One diagnosis for float (B, C, H, W) views of one scene."""
    if len(frames) > _MOST_FRAMES:
        frames = frames[torch.linspace(0, len(frames) - 1, _MOST_FRAMES).long()]
    levels = read_levels(estimator, frames, MOST_PATCHES // len(frames))
    return _conclude(estimator, (level.flatten(0, 1)[None] for level in levels), 1)[0]


@torch.no_grad()
def diagnose_each(estimator: Estimator, pictures: Tensor) -> list[Diagnosis]:
    """A diagnosis for each of float (B, C, H, W) unrelated pictures."""
    groups = pictures.split(_TOGETHER)
    return [found for group in groups for found in _conclude(estimator, read_levels(estimator, group), len(group))]


def _conclude(estimator: Estimator, levels: Iterator[Tensor], count: int) -> list[Diagnosis]:
    """Go up the pyramid until each picture's blur is small enough to be read well."""
    found, unsettled = [Diagnosis("sharp")] * count, set(range(count))
    for level, (fine, coarse) in enumerate(pairwise(islice(levels, _MOST_LEVELS + 1))):
        verdicts = estimator.verdict(fine, coarse)
        chances, sizes = verdicts.logits.softmax(1).tolist(), (2**verdicts.sizes).tolist()
        for row in unsettled.copy():
            kind, (width, streak) = _likeliest(*chances[row]), sizes[row]
            if not fine[row, :, 0].any() or kind == "sharp":  # a coarser level cannot undo what a finer one found
                unsettled.remove(row)
                continue
            streak *= kind == "motion"
            full_width = max(SHARPEST, width) * 2**level
            if found[row].width_px > _WIDEST:  # the finer level read too little, and this one sees only a blur's halo
                full_width = geometric_mean([full_width, found[row].width_px])
            found[row] = Diagnosis(kind, full_width, streak * 2**level)
            if (width <= _WIDEST and streak <= _LONGEST) or not coarse[row, :, 0].any():
                unsettled.remove(row)
        if not unsettled:
            break
    return found


def _likeliest(sharp: float, motion: float, turbulence: float, focus: float) -> str:
    """One model removes both turbulence and missed focus, so their chances add up."""
    chances = {"sharp": sharp, "motion": motion, "focus" if focus > turbulence else "turbulence": turbulence + focus}
    return max(chances, key=chances.__getitem__)
