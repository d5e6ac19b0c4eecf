"""Drawn signs and test charts: what long lenses are pointed at, and what collections of photographs lack."""

import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_ALPHABETS = (string.ascii_lowercase, string.ascii_uppercase, string.ascii_letters + string.digits)


def draw_sign(rng: np.random.Generator, side: int) -> np.ndarray:
    """A (side, side, 3) uint8 picture of random words or groups of bars."""
    dark, light = tuple(rng.integers(0, 90, 3).tolist()), tuple(rng.integers(160, 256, 3).tolist())
    paper, ink = (light, dark) if rng.random() < 0.75 else (dark, light)
    size = 2 * side  # drawn large and reduced, for clean edges
    sign = Image.new("RGB", (size, size), paper)
    draw = ImageDraw.Draw(sign)
    if rng.random() < 0.7:
        height = int(rng.integers(24, 112))
        font, letters = ImageFont.load_default(height), list(_ALPHABETS[rng.integers(3)] + "     ")
        weight = int(rng.integers(0, height // 24 + 1))
        for top in range(-int(rng.integers(height)), size, int(height * rng.uniform(1.1, 1.9))):
            line = "".join(rng.choice(letters, 2 + 2 * size // height))
            draw.text((int(rng.integers(-30, 60)), top), line, ink, font, stroke_width=weight)
    else:
        for _ in range(rng.integers(4, 16)):
            left, top = rng.integers(0, size, 2).tolist()
            pitch, length, across = int(rng.integers(8, 64)), int(rng.integers(30, 200)), rng.random() < 0.5
            for start in range(left, left + pitch * int(rng.integers(1, 8)), pitch):
                corners = (start, top), (start + pitch // 2, top + length)
                draw.rectangle([corner[::-1] if across else corner for corner in corners], ink)
    return np.asarray(sign.rotate(rng.normal(0, 3), Image.Resampling.BILINEAR, fillcolor=paper).reduce(2))
