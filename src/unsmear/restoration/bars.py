"""The black bars of a letterboxed or pillarboxed clip. Their edges would hold the tracking while the scene moves."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby

import numpy as np
import torch
from torch import Tensor

from unsmear.streams import with_results

Step = Callable[[Iterable[Tensor]], Iterator[Tensor]]

_BLACK = 0.04
_EDGE = 4  # pixels in which a bar gives way to the picture, and by which two bars may differ
_BLEED = 2  # pixels of the picture that a codec darkens
_LEAST = 32  # pixels between the bars


def between_bars(step: Step, samples: Sequence[Tensor]) -> Step:
    """The step for the scene alone, if a few (C, H, W) frames from along the clip show bars."""
    lit = (torch.stack([frame.amax(0) for frame in samples]).amax(0) > _BLACK).numpy()
    rows, columns = _scene(lit.mean(1)), _scene(lit.mean(0))

    def inside(frames: Iterable[Tensor]) -> Iterator[Tensor]:
        return step(frame[:, rows, columns].contiguous() for frame in frames)

    def barred(frames: Iterable[Tensor]) -> Iterator[Tensor]:
        for frame, result in with_results(frames, inside):
            whole = frame.clone()
            whole[:, rows, columns] = result
            yield whole

    def has_bars(frame: Tensor) -> bool:  # a shot between the samples may fill the frame
        return bool((frame[:, 0] if rows.start else frame[..., 0]).median() <= _BLACK)

    def either(frames: Iterable[Tensor]) -> Iterator[Tensor]:
        return chain.from_iterable((barred if bars else step)(run) for bars, run in groupby(frames, has_bars))

    return step if rows == columns == slice(None) else either


def _scene(shares: np.ndarray) -> slice:
    """From the lit share of each line. Bars are equal and end abruptly, unlike the night sky around the Moon."""
    lit = shares > 0.5
    first, last = int(lit.argmax()), int(lit[::-1].argmax())
    if min(first, last) < _EDGE or abs(first - last) > _EDGE or len(shares) - first - last < _LEAST:
        return slice(None)
    abrupt = max(shares[first - _EDGE], shares[_EDGE - 1 - last]) < 0.05
    across = shares.max() > 0.9  # unlike a lit sign at night
    return slice(first + _BLEED, -last - _BLEED) if abrupt and across else slice(None)
