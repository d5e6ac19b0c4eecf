"""Restoring a clip frame by frame, with one choice of model and scale, so that the result does not flicker."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np
import torch
from torch import Tensor

from unsmear.restoration.arrays import smooth
from unsmear.restoration.reuse import restore_sparingly
from unsmear.restoration.shimmer import still_shimmer
from unsmear.restoration.still import Restorer
from unsmear.streams import in_parallel

_AT_REST, _MOVING = 2 / 255, 5 / 255  # local change of the input from one frame to the next
_MOST_THREADS = 8  # each holds frames of its own
# Pixels that the whole view may move unheeded; at twice that, nothing is averaged. Stilled frames wander a little.
_LAG, _STILLED_LAG = 0.2, 0.6
_LARGEST_THING = 0.3  # of the frame; if more than that moves, it is the view
_NEWEST = 0.3  # the newest result's share where the input is at rest


def restore_frames(frames: Iterable[Tensor], restorer: Restorer, *, shimmering: bool) -> Iterator[Tensor]:
    """Float32 (C, H, W) CPU frames to as many restored ones, lazily. `restorer` must be `held`."""
    if restorer.strength == 0:
        return iter(frames)
    threads, device = min(_MOST_THREADS, torch.get_num_threads() // 2), restorer.tiler.device.type
    lag = _STILLED_LAG if shimmering else _LAG
    if shimmering:
        frames = still_shimmer(frames, threads=threads, strength=restorer.strength)
    # Elsewhere, finding what can be reused would take longer than the network.
    if shimmering and device == "cpu":
        return _without_flicker(restore_sparingly(frames, restorer), lag, restorer.strength)

    def restore(frame: Tensor) -> tuple[Tensor, Tensor]:
        return frame, restorer(frame[None])[0].contiguous()

    restored = in_parallel(restore, frames, threads // 2 if device == "cuda" else 1)
    return _without_flicker(restored, lag, restorer.strength)


def _without_flicker(restored: Iterable[tuple[Tensor, Tensor]], lag: float, strength: float) -> Iterator[Tensor]:
    """Sharpening turns noise into flicker. So where the input is at rest, results are averaged over time."""
    held = shown = None  # the input and the result, under the same averaging
    for frame, result in restored:
        if held is None or shown is None:
            held, shown = frame, result
        else:
            share = _newest_share(frame - held)
            share.clamp_(min=min(1, _lag(held, frame, share) / lag - 1)).mul_(strength).add_(1 - strength)
            held, shown = held.lerp(frame, share), shown.lerp(result, share)
        yield shown


def _lag(held: Tensor, frame: Tensor, share: Tensor) -> float:
    """How far the whole view has moved, by least squares. A faint scene that pans changes no more than noise does."""
    before, after = (smooth(cv2.pyrDown(each[len(each) // 2].numpy()), 1) for each in (held, frame))
    # Sobel's weights add up to 8, two pictures are summed, and their pixels are twice the frame's.
    both = before + after
    slopes = np.stack([cv2.Sobel(both, -1, *axis, scale=1 / 32).ravel() for axis in ((1, 0), (0, 1))])
    change = (after - before).ravel()
    # What plainly moves is not averaged anyway, and one car would pass for a pan.
    moving = cv2.dilate(cv2.pyrDown(share.numpy()), np.ones((5, 5))).ravel() > 0.9
    if moving.mean() < _LARGEST_THING:
        slopes, change = slopes[:, ~moving], change[~moving]
    normal, moments = np.einsum("in,jn->ij", slopes, slopes), np.einsum("in,n->i", slopes, change - change.mean())
    return float(np.hypot(*np.linalg.lstsq(normal, moments, 1e-3)[0]))


def _newest_share(change: Tensor) -> Tensor:
    halves = [cv2.pyrDown(plane) for plane in change.numpy()]
    # Noise mostly cancels in a local mean. So does fine texture that moves, which its magnitude gives away.
    amount = np.maximum.reduce([np.maximum(np.abs(smooth(half, 1)), smooth(np.abs(half), 1) * 0.7) for half in halves])
    moving = np.clip((cv2.dilate(amount, np.ones((3, 3))) - _AT_REST) / (_MOVING - _AT_REST), 0, 1)
    return torch.from_numpy(cv2.resize(_NEWEST + (1 - _NEWEST) * moving, (change.shape[2], change.shape[1])))
