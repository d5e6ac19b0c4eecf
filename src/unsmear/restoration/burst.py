"""Many frames of one scene to one still, in constant memory: register to the mean geometry, then fuse."""

import cv2
import numpy as np
from torch import Tensor

from unsmear.media.burst import Burst
from unsmear.models.tiler import Progress
from unsmear.physics.light import to_linear, to_srgb
from unsmear.restoration.arrays import smooth, to_float, widened
from unsmear.restoration.luck import Luck
from unsmear.restoration.registration import STEP, Reference, bend, coverage, cut, enlarged, filled, guide_of
from unsmear.restoration.still import Choice, Restorer
from unsmear.restoration.survey import Survey
from unsmear.restoration.tint import Tint
from unsmear.restoration.tones import EXPOSURE, white_below_glare

_FAVOUR = 12
_STIFFNESS = 2.5  # σ, in guide pixels
_WORD_GAP = 6  # guide pixels, on each side
_SPECK = 40  # guide pixels; a hot pixel hides fewer, and is fainter if it stays smeared


def fuse(burst: Burst, plan: Survey, progress: Progress) -> np.ndarray:
    """The float32 (H, W, C) still. Each pixel favours the frames that are sharp around it."""
    reference, luck = _reference(burst, plan)
    total: np.ndarray | float = 0
    tint = Tint()
    weights, seen, clearest = np.zeros((3, *reference.guide.shape), np.float32)
    flows = np.zeros((*seen.shape, 2), np.float32)
    for index, frame in burst.read(plan.corners):
        window, guide, cover = _placed(frame, index, plan, reference.guide)
        flow = reference.flow_to(guide)
        # A fixture moves with the frame as it is bent.
        weight = (cover if plan.clear is None else bend(cover, flow, cv2.INTER_LINEAR)) * luck(bend(guide, flow))
        bent = tint.evened(bend(window, enlarged(flow * STEP, plan.shape)))
        total += bent * enlarged(weight, plan.shape)[..., None]
        weights += weight
        flows += flow * cover[..., None]
        seen += cover
        np.maximum(clearest, cover, out=clearest)
        progress(1 / len(plan.corners))
    still = tint.restored(total / enlarged(weights, plan.shape)[..., None])
    # Turbulence moves every point about its true place, so the mean flow is the reference's own distortion.
    distortion = _along_edges(flows * (STEP / seen[..., None]), reference.guide) + plan.rounding
    still = bend(still, enlarged(-distortion, plan.shape), cv2.INTER_LANCZOS4)
    return still if plan.clear is None else _with_fixtures(still, clearest < 0.1, burst, plan)


def restore_stack(still: Tensor, restorer: Restorer, linear: bool) -> tuple[Tensor, Choice]:
    """Show the model a (C, H, W) still as it saw pictures in training, well exposed sRGB, and undo that after."""
    brightest = float(still.max())
    # A capture often fills a small part of its range.
    white = min(brightest / EXPOSURE, 1 if brightest < 1.5 else white_below_glare(still, brightest))
    exposed = (still / max(white, 1e-12)).clamp(0, 1)
    shown = (to_srgb(exposed) if linear else exposed)[None]
    [restored], [choice] = restorer.held(shown, stacked=True).explained(shown)
    return still + ((to_linear(restored) if linear else restored) - exposed) * white, choice


def _reference(burst: Burst, plan: Survey) -> tuple[Reference, Luck]:
    """The mean of the sharpest few frames, once they are bent onto their plain mean, and how their detail varies."""
    placed = [_placed(frame, index, plan)[1:] for index, frame in burst.read(plan.sharpest)]
    seen = sum(cover for _, cover in placed)
    plain = Reference(np.divide(sum(guide * cover for guide, cover in placed), seen))
    if plan.clear is not None:
        placed = [(filled(guide, cover, plain.guide), cover) for guide, cover in placed]
    bent = [(bend(guide, plain.flow_to(guide)), cover) for guide, cover in placed]
    mean = np.divide(sum(guide * cover for guide, cover in bent), seen)
    samples = [filled(guide, cover, mean) for guide, cover in bent]
    # In the mean, what only one frame shows would pass for detail.
    return Reference(mean), Luck(np.median(samples, 0), _FAVOUR, samples)


def _along_edges(flow: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """The flow as the nearest edges tell it. Beside a star it errs alike in every frame, and would double the star."""
    calm = smooth(guide, 0.6)
    across, down = (cv2.Sobel(calm, -1, *axis) for axis in ((1, 0), (0, 1)))
    steepness = across**2 + down**2 + 1e-20
    return smooth(flow * steepness[..., None], _STIFFNESS) / smooth(steepness, _STIFFNESS)[..., None]


def _with_fixtures(still: np.ndarray, never_seen: np.ndarray, burst: Burst, plan: Survey) -> np.ndarray:
    """A fixture that hides some of the scene in every frame would be a smear, so it is taken whole from one."""
    middle = np.mean(list(plan.corners.values()), 0)
    [(index, frame)] = burst.read({min(plan.corners, key=lambda index: np.hypot(*plan.corners[index] - middle))})
    window, _, cover = _placed(frame, index, plan)
    _, parts = cv2.connectedComponents(widened((cover < 1).astype(np.uint8), _WORD_GAP))
    share = np.isin(parts, np.flatnonzero(np.bincount(parts[never_seen]) > _SPECK)) * (1 - cover)
    return still + (window - still) * enlarged(share, plan.shape)[..., None]


def _placed(
    frame: np.ndarray, index: int, plan: Survey, behind: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A frame's view of the still at the common brightness, its guide, and where it has real pixels."""
    window = to_float(cut(frame, plan.corners[index], plan.shape))
    window *= plan.levels[index][0]
    window += plan.levels[index][1]
    guide, cover = guide_of(window), coverage(frame.shape, plan.corners[index], plan.shape)
    if plan.clear is not None:
        cover = np.minimum(cover, cut(plan.clear, plan.corners[index] // STEP, cover.shape))
    if behind is not None:
        guide = filled(guide, cover, behind)
    return window, guide, cover
