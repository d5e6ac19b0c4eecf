"""What blurred a picture, and how far: the estimator's readings of a bounded number of patches, put together."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import torch
from torch import Tensor

from unsmear.data.random_blur import SHARPEST
from unsmear.models.estimator import Estimator, Readings, halved, interest
from unsmear.nets.estimator import PATCH

_MOST_PATCHES = 48  # on each level of the pyramid
_MOST_LEVELS, _MOST_FRAMES = 5, 4
_SMALLEST = 16  # pixels; less shows too little to judge
_DIM = 0.25
_FLAT = 0.05  # the `interest` of a patch that holds a gradient of light, or a step of one or two levels
_READABLE_WIDTH, _READABLE_STREAK = 3.5, 11  # pixels; larger ones are measured again on the next level
_WIDEST = 10  # pixels; from here on, a reading only says that the blur is wide
_CLEARLY = 1.25  # how far the votes for motion must outweigh those for soft blur
_SHARP_SHARE = 0.11  # of the votes: a small sharp subject has more, and a caption less
_MOVING_SHARE, _CERTAINLY_MOVING_SHARE = 0.35, 0.065  # stripes and grass get some votes for motion, but few sure ones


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
    return _conclude(_levels(estimator, frames))


def _conclude(levels: Iterator[Readings]) -> Diagnosis:
    """Take readings from the finest level of the pyramid up, until the blur is small enough to be read well."""
    if (finest := next(levels, None)) is None:
        return Diagnosis("sharp")
    votes, sizes = _votes(finest), [_sizes(finest)]
    sharp, moving, _ = votes / votes.sum()
    if sharp >= _SHARP_SHARE:  # then what is merely soft is a background, but what is streaked has moved
        certain = (finest.logits.softmax(1)[:, 1] - 0.9).clamp(min=0).mean() * 10 / votes.sum()
        moved = moving >= _MOVING_SHARE or certain >= _CERTAINLY_MOVING_SHARE
        return Diagnosis("motion", SHARPEST, sizes[0][1]) if moved else Diagnosis("sharp")
    soft = _softness(finest)
    for readings in levels:
        votes += _votes(readings)
        soft += _softness(readings)
        sizes.append(_sizes(readings))
        if sizes[-1][0] <= _READABLE_WIDTH and (not _is_motion(votes) or sizes[-1][1] <= _READABLE_STREAK):
            break
    widths, streaks = zip(*sizes, strict=True)
    if _is_motion(votes):
        return Diagnosis(
            "motion", _finest_readable(widths, _READABLE_WIDTH), _finest_readable(streaks, _READABLE_STREAK)
        )
    return Diagnosis("focus" if soft[1] > soft[0] else "turbulence", _soft_width(widths))


def _is_motion(votes: Tensor) -> bool:
    """Speckle is often lopsided, whereas a streak seldom looks round, so motion must win clearly."""
    return bool(votes[1] > _CLEARLY * votes[2])


def _softness(readings: Readings) -> Tensor:
    """The evidence for turbulence, and for missed focus."""
    return readings.logits.softmax(1)[:, 2:].square().mean(0)


def _votes(readings: Readings) -> Tensor:
    """For sharp, moving and soft. A patch that is unsure, as sky and a lone straight edge are, has no say."""
    sharp, moving, turbulent, unfocused = readings.logits.softmax(1).unbind(1)
    chances = torch.stack([sharp, moving, turbulent + unfocused], 1)
    return ((2 * chances - 1).clamp(min=0).square() + 1e-4 * chances).mean(0)


def _sizes(readings: Readings) -> list[float]:
    """Width and streak in this level's pixels, from the patches that show them best."""
    sharp, moving = readings.logits.softmax(1).unbind(1)[:2]
    weights = torch.stack([1 - sharp, moving], 1).add(1e-6) / readings.doubts**2
    return (2 ** ((weights * readings.sizes).sum(0) / weights.sum(0))).tolist()


def _finest_readable(sizes: Sequence[float], limit: float) -> float:
    """In full-size pixels, from one size for each level."""
    level = next((level for level, size in enumerate(sizes) if size <= limit), len(sizes) - 1)
    return sizes[level] * 2**level


def _soft_width(widths: Sequence[float]) -> float:
    """Noise hides wide blur on a fine level, and a coarse one takes small print for a halo. Two levels err less."""
    if widths[0] <= _READABLE_WIDTH:
        return widths[0]
    first = next((level for level, width in enumerate(widths) if width <= _WIDEST), len(widths) - 1)
    return geometric_mean(width * 2**level for level, width in enumerate(widths[first : first + 2], first))


def _levels(estimator: Estimator, frames: Tensor) -> Iterator[Readings]:
    if len(frames) > _MOST_FRAMES:
        frames = frames[torch.linspace(0, len(frames) - 1, _MOST_FRAMES).long()]
    for level in range(_MOST_LEVELS):
        if min(frames.shape[2:]) < (2 * _SMALLEST if level else _SMALLEST) or not len(patches := _patches(frames)):
            return
        yield Readings(*(part.cpu() for part in estimator(patches.to(estimator.net.stem.weight))))
        frames = halved(frames)


def _patches(frames: Tensor) -> Tensor:
    """Grey (N, 1, h, w) patches spread over the frames: the most telling of each 2 × 2 places on a grid."""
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
    if (peak := places.max().item()) > 1 or 0 < peak < _DIM:  # floats beyond white, or 12 bits stored in 16
        places *= 1 / peak if peak > 1 else min(_DIM / peak, 16)
    places = places.transpose(2, 3).reshape(-1, 4, 1, tall, wide)
    scores = interest(places.flatten(0, 1)).view(-1, 4)
    clear = scores * ~_meets_a_bar(places[:, :, 0])
    # A planet on a black sky has a constant side in every patch, and must still be judged.
    scores, best = (clear if 4 * (clear > _FLAT).sum() >= (scores > _FLAT).sum() else scores).max(1)
    return places[torch.arange(len(places)), best][scores > _FLAT]


def _meets_a_bar(patches: Tensor) -> Tensor:
    """Whether a whole side of (..., h, w) is one value. A bar's sharp edge says nothing of the picture beside it."""
    sides = patches[..., 0, :], patches[..., -1, :], patches[..., 0], patches[..., -1]
    return torch.stack([side.amax(-1) == side.amin(-1) for side in sides]).any(0)
