"""The air is a weak prism: low in the sky, it draws a planet's red and blue apart."""

import cv2
import numpy as np

from unsmear.restoration.arrays import smooth
from unsmear.restoration.drift import Thumbnail
from unsmear.restoration.registration import bend

_LEAST_LIKENESS = 0.9  # below this, the channels show different things and their offset means nothing
_LEAST_SHIFT = 0.15  # pixels
_MOST_SHIFT = 20


def align_colours(still: np.ndarray) -> np.ndarray:
    """Shift the red and the blue of a float32 (H, W, C) picture onto its green, where they are plainly offset."""
    if still.shape[2] != 3:
        return still
    red, green, blue = (np.ascontiguousarray(still[..., [channel]]) for channel in range(3))
    return np.concatenate([_onto(green, red), green, _onto(green, blue)], 2)


def _onto(green: np.ndarray, channel: np.ndarray) -> np.ndarray:
    motion = np.eye(2, 3, dtype=np.float32)
    motion[:, 2] = Thumbnail(green).find_in(Thumbnail(channel)).shift
    edges, moved_edges = (smooth(plane, 1) - smooth(plane, 4) for plane in (green, channel))
    try:  # Evangelidis and Psarakis 2008, which ignores the channels' different brightness
        stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 1e-4
        likeness, found = cv2.findTransformECC(edges, moved_edges, motion, cv2.MOTION_TRANSLATION, stop)
    except cv2.error:  # a flat or unrelated channel does not converge
        return channel
    shift = found[:, 2]
    # Coloured things also make the channels differ. An offset is real if it explains most of the difference.
    needed = max(_LEAST_LIKENESS, 1 - (1 - np.corrcoef(edges.ravel(), moved_edges.ravel())[0, 1]) / 2)
    if not (likeness >= needed and _LEAST_SHIFT <= np.hypot(*shift) <= _MOST_SHIFT):
        return channel
    return bend(channel, np.broadcast_to(shift, (*edges.shape, 2)), cv2.INTER_LANCZOS4)
