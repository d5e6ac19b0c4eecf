"""Which frames of a burst are worth stacking, and where the scene lies in each."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from unsmear.errors import UnsmearError, UsageError
from unsmear.media.burst import Burst
from unsmear.media.mosaic import looks_like_a_mosaic
from unsmear.models.tiler import Progress
from unsmear.restoration.arrays import overlap, smooth
from unsmear.restoration.drift import Match, Thumbnail
from unsmear.restoration.fixtures import Sample, areas, find_fixtures
from unsmear.restoration.overlay import finest_detail
from unsmear.restoration.registration import STEP, coverage_around, cut, detail, guide_of
from unsmear.restoration.targets import SmallTarget, passing_targets, showing_a_target

Crop = tuple[int, int, int, int]  # x, y, width, height

_SAMPLE = 11  # frames from which the typical one is chosen
_REFERENCE = 8
_FLASH = 3  # frames; what shows in no more is not the subject


@dataclass(frozen=True)
class Survey:
    corners: dict[int, np.ndarray]  # for each frame to stack, the (x, y) in it of the still's top left pixel
    rounding: np.ndarray  # how far whole-pixel corners moved the still, on average
    levels: dict[int, tuple[float, float]]  # a factor, then a term, that bring a frame to the mean brightness
    shape: tuple[int, int]  # the still's
    sharpest: list[int]  # the few frames that make the reference, best first
    dropped: Counter[str]
    clear: np.ndarray | None  # a frame's coverage, if something fixed hides part of the drifting scene


def survey(burst: Burst, keep: float, crop: Crop | None, progress: Progress) -> Survey:
    """Look at every frame once, and keep a few numbers about each."""
    frame, typical, usual_likeness, fixtures = _typical(burst, range(burst.length))
    if len(passing := passing_targets(typical, burst.read())) > _FLASH:
        frame, typical, usual_likeness, fixtures = _typical(burst, passing)
    clear = None if fixtures is None else coverage_around(fixtures)
    if usual_likeness < 0.4:
        burst.warnings["its frames have little in common, so the still may be a smear"] = None
    if looks_like_a_mosaic(frame):
        burst.warnings["it looks like a colour sensor's raw mosaic: for a still in colour, give --bayer"] = None
    height, width = frame.shape[:2]
    x, y, *size = crop or (0, 0, width, height)
    if x + size[0] > width or y + size[1] > height:
        raise UsageError(f"crop {x},{y},{size[0]},{size[1]} reaches beyond the {width}×{height} frame")
    shape = size[1], size[0]
    window = -(-shape[0] // STEP), -(-shape[1] // STEP)  # on a guide
    isolated = typical.is_isolated()
    least_shown = 0.97 if isolated else 0.4
    typical_guide = guide_of(frame)
    # The edge of a fixture is no detail of the scene.
    beyond = np.ones_like(typical_guide) if clear is None else np.floor(clear)
    # Sharpness counts only where the scene has detail: around a small planet there is nothing but noise.
    interest = smooth(detail(smooth(typical_guide, 1)) ** 2 * beyond, 4)
    small = SmallTarget.find(typical, typical_guide, interest)

    origin = None
    matches: dict[int, Match] = {}
    sharpness: dict[int, float] = {}
    dropped: Counter[str] = Counter()
    for index, other in burst.read():
        progress(1 / burst.length)
        if other.shape != frame.shape:
            dropped["of another size or colour"] += 1
            continue
        thumbnail = Thumbnail(other).without(fixtures)
        match = typical.find_in(thumbnail)
        match = typical.with_offset(thumbnail, match) if isolated else match
        if fault := _fault(match, thumbnail.contrast / (typical.contrast + 1e-20), usual_likeness, least_shown):
            dropped[fault] += 1
            continue
        guide = guide_of(other)
        match = small.refined(match, guide) if small else match
        if origin is None:  # a crop is given in the first frame that is any good
            origin = (x, y) - match.shift if crop else np.zeros(2)
        corner, offset = (np.rint(at / STEP).astype(int) for at in (origin, match.shift))
        usual, weights = cut(interest, corner, window), np.zeros(window, np.float32)
        seen = overlap(interest.shape, corner + offset, window)[1]
        weights[seen] = usual[seen] * cut(beyond, corner + offset, window)[seen]
        energy = detail(cut(guide, corner + offset, window)) ** 2
        sharpness[index] = float(np.sum(energy * weights) / (np.sum(usual * weights) + 1e-30)) / match.gain**2
        matches[index] = match
    if origin is None:
        raise UnsmearError("its frames are all blank")
    if dropped and len(burst.orientations) > 1:
        burst.warnings["its frames' EXIF orientations differ: if the camera did not turn, give them all one"] = None

    ranked = heapq.nlargest(max(1, round(len(matches) * keep / 100)), sharpness, key=sharpness.__getitem__)
    dropped["less sharp"] = len(matches) - len(ranked)
    if not crop:  # the middle of the drift is where most frames overlap
        origin = -np.mean([matches[index].shift for index in ranked], 0)
    gains, offsets = np.array([(matches[index].gain, matches[index].offset) for index in ranked]).T
    factors = gains.mean() / gains
    levels = zip(factors.tolist(), (offsets.mean() - factors * offsets).tolist(), strict=True)
    exact = np.array([origin + matches[index].shift for index in ranked])
    corners = np.rint(exact).astype(int)
    return Survey(
        corners=dict(zip(ranked, corners, strict=True)),
        rounding=(corners - exact).mean(0).astype(np.float32),
        levels=dict(zip(ranked, levels, strict=True)),
        shape=shape,
        sharpest=ranked[:_REFERENCE],
        dropped=+dropped,
        clear=clear,
    )


def _typical(burst: Burst, among: Sequence[int]) -> tuple[np.ndarray, Thumbnail, float, np.ndarray | None]:
    """The sampled frame that is most like the others, how like it they usually are, and the frames' fixtures."""
    sampled = {among[round(at)] for at in np.linspace(0, len(among) - 1, _SAMPLE).tolist()} if among else {0}
    shapes, samples = {}, {}
    for index, frame in burst.read(sampled):
        shapes[index], samples[index] = frame.shape, Sample(Thumbnail(frame), finest_detail(frame))
    if not samples:
        raise UnsmearError(next(iter(burst.faults), "it holds no frames"))
    most_contrast = max(each.thumbnail.contrast for each in samples.values())
    lit = {index: each.thumbnail for index, each in samples.items() if each.thumbnail.contrast >= 0.02 * most_contrast}
    lit = showing_a_target(lit) or lit
    best, likeness = _most_alike(lit, shapes)
    peers = [index for index in lit if shapes[index] == shapes[best]]
    if (fixtures := find_fixtures(samples[best], [samples[index] for index in peers if index != best])) is not None:
        lit = {index: lit[index].without(fixtures) for index in peers}
        best, likeness = _most_alike(lit, shapes)
    standing, drifting = areas(lit[best], *(lit[index] for index in peers))
    if standing > max(0.25, drifting):
        burst.warnings["it follows something that moves, so what stood still may be a smear"] = None
    [(_, frame)] = burst.read({best})
    return frame, lit[best], likeness, fixtures


def _most_alike(thumbnails: dict[int, Thumbnail], shapes: dict[int, tuple[int, ...]]) -> tuple[int, float]:
    likenesses: dict[int, list[float]] = {index: [] for index in thumbnails}
    for one, other in combinations(thumbnails, 2):
        if shapes[one] == shapes[other]:
            likenesses[one].append(likeness := thumbnails[one].find_in(thumbnails[other]).likeness)
            likenesses[other].append(likeness)
    best = max(thumbnails, key=lambda index: sum(likenesses[index]))
    return best, float(np.median(likenesses[best] or [1.0]))


def _fault(match: Match, contrast: float, usual_likeness: float, least_shown: float) -> str | None:
    if contrast < 0.1:
        return "black or blank"
    # Strong turbulence makes every frame less alike, and widens what is normal.
    if match.likeness < usual_likeness - 0.15 - 0.5 * (1 - usual_likeness) or not 1 / 3 < match.gain < 3:
        return "unlike the rest"
    return "cut off" if match.shown < least_shown else None
