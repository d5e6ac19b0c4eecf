"""Marks that are burnt into footage after the optics: timestamps, labels and black bars."""

import random
import string

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from unsmear.data.lettering import font

_CHARACTERS = string.ascii_letters + 3 * string.digits + "::--//.   "


def caption_mask(seed: int, height: int, width: int) -> Tensor:
    """The (H, W) coverage, from 0 to 1, of one to three random lines of text."""
    rng = random.Random(seed)
    mask = Image.new("L", (width, height))
    draw = ImageDraw.Draw(mask)
    draw.fontmode = rng.choice("1LLL")  # on-screen displays often have no antialiasing
    size, bold = rng.randint(10, 48), rng.random() < 0.3
    left, top = rng.randint(-20, max(0, width - 40)), rng.randint(-5, max(0, height - 15))
    lines = ["".join(rng.choices(_CHARACTERS, k=rng.randint(2, 18))) for _ in range(rng.choice([1, 1, 1, 2, 3]))]
    draw.text((left, top), "\n".join(lines), 255, font(size), stroke_width=bold * (size // 20))
    return torch.from_numpy(np.array(mask)) / 255


def bar_mask(seed: int, height: int, width: int) -> Tensor:
    """The (H, W) coverage of a bar along one edge."""
    rng = random.Random(seed)
    mask, axis = torch.zeros(height, width), rng.randrange(2)
    thickness = rng.randint(1, max(1, mask.shape[axis] // 3))
    mask.narrow(axis, rng.choice([0, mask.shape[axis] - thickness]), thickness).fill_(1)
    return mask
