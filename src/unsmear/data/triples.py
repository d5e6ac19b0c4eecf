"""Crops of a sharp picture, its blur and their condition, which flip and turn together."""

from pathlib import Path

import numpy as np
import torch

from unsmear.data.crops import Crops, deepened
from unsmear.data.layouts import Pair
from unsmear.errors import UnsmearError, cause
from unsmear.physics.motion_field import MotionField


def cut_triple(crops: Crops, pair: Pair, condition: Path, side: int, rng: np.random.Generator) -> np.ndarray:
    """(side, side, 9) float32: the sharp picture and the blur in [0, 1], then the field's planes."""
    sharp, blurred = crops.read(pair.sharp), crops.read(pair.blur)
    height, width = sharp.shape[:2]
    if min(height, width) < side:  # mirroring it outwards would invent motion
        raise UnsmearError(f"{pair.sharp} is smaller than the crop of {side} px")
    top, left = (rng.integers(length - side + 1) for length in (height, width))
    window = np.s_[top : top + side, left : left + side]
    try:
        stored = np.load(condition, mmap_mode="r")  # only the window is read
        if stored.shape != (3, height, width) or blurred.shape != sharp.shape:
            raise ValueError(f"it, {pair.blur.name} and its sharp picture differ in size")
        field = MotionField.from_stored(stored[:, *window])
    except (OSError, ValueError, EOFError) as error:
        raise UnsmearError(f"{condition}: {cause(error)}") from error
    both = np.concatenate([deepened(sharp[window]), deepened(blurred[window])], 2) / np.float32(65535)
    pictures, field = turned_sample(torch.from_numpy(both).permute(2, 0, 1), field, *rng.random(3) < 0.5)
    return torch.cat([pictures, field.planes]).permute(1, 2, 0).numpy()


def turned_sample(
    images: torch.Tensor, field: MotionField, down: bool, across: bool, transpose: bool
) -> tuple[torch.Tensor, MotionField]:
    """Flip (…, C, H, W) top to bottom, then left to right, then transpose. The field's map and vectors both follow.

    A counter-clockwise quarter turn is `across` with `transpose`.
    """
    axes = [axis for axis, wanted in ((-2, down), (-1, across)) if wanted]
    signs = field.planes.new_tensor([-1 if across else 1, -1 if down else 1, 1]).view(3, 1, 1)
    images, planes = images.flip(axes), field.planes.flip(axes) * signs
    if transpose:
        images, planes = images.mT, planes.mT[..., [1, 0, 2], :, :]
    return images, MotionField(planes)
