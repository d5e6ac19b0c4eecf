"""Drawn signs, labels and test charts: what long lenses are pointed at, and what collections of photographs lack."""

import string
from functools import cache
from importlib.resources import files

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from unsmear.errors import needs_extra

Colour = tuple[int, ...]

_ALPHABETS = (string.ascii_lowercase, string.ascii_uppercase, string.ascii_letters + string.digits)
_FACES = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif", "STIXGeneral", "STIXGeneralBol", "cmss10")
_PLAIN = 0.3  # the share of lettering in Pillow's own face


def draw_sign(rng: np.random.Generator, side: int) -> np.ndarray:
    """A (side, side, 3) uint8 picture of random words, of groups of bars, or of several such panels."""
    size = 2 * side  # drawn large and reduced, for clean edges
    dark, light = tuple(rng.integers(0, 90, 3).tolist()), tuple(rng.integers(160, 256, 3).tolist())
    paper, ink = (light, dark) if rng.random() < 0.75 else (dark, light)
    sign = Image.new("RGB", (size, size), paper)
    layout = rng.random()
    (_words if layout < 0.8 else _bars)(sign, ink, rng)
    for _ in range(rng.integers(1, 5) if 0.6 < layout < 0.85 else 0):
        panel = Image.new("RGB", rng.integers(size // 5, size // 2, 2).tolist(), paper)
        (_words, _stripes, _stripes, _squares)[rng.integers(4)](panel, ink, rng)
        panel = panel.rotate(90 * int(rng.integers(2)), expand=True)
        left, top = rng.integers(0, size * 3 // 4, 2).tolist()
        sign.paste(panel, (left, top))
    tilt = rng.normal(0, 4) if rng.random() < 0.85 else rng.uniform(-45, 45)
    return np.asarray(sign.rotate(tilt, Image.Resampling.BILINEAR, fillcolor=paper).reduce(2))


def mounted(sign: np.ndarray, photograph: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The sign as it is found: unevenly lit, a little stained, and before a scene. All are (side, side, 3) uint16."""
    side, scene = len(sign), photograph.astype(np.float32) / 65535
    shade = cv2.resize(rng.uniform(0.6, 1, (2, 2)).astype(np.float32), (side, side))[..., None]
    board = sign * shade * (1 - rng.uniform(0, 0.5) ** 2 * scene[::-1, ::-1])
    corners = (
        np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) + rng.uniform(-0.3, 0.3, 2) + rng.normal(0, 0.05, (4, 2))
    ) * side
    matte = cv2.fillConvexPoly(np.zeros((side, side), np.uint8), corners.astype(np.int32), (255,), cv2.LINE_AA)
    return (photograph + (board - photograph) * (matte[..., None] / np.float32(255))).round().astype(np.uint16)


def _words(sign: Image.Image, ink: Colour, rng: np.random.Generator) -> None:
    """Lines of random letters. Small print is the hardest to restore, and so the most common."""
    height = round(20 * 5.6 ** rng.random() ** 1.3)
    face = font(height, None if rng.random() < _PLAIN else _FACES[rng.integers(len(_FACES))])
    letters = list(_ALPHABETS[rng.choice(3, p=(0.55, 0.2, 0.25))] + "    ")
    stretch, pitch = rng.uniform(0.9, 1.25), rng.uniform(1.1, 2.4)
    mask = Image.new("L", (round(sign.width * stretch), sign.height))
    for top in range(-int(rng.integers(height)), sign.height, int(height * pitch)):
        line = "".join(rng.choice(letters, 1 + round(rng.uniform(0.8, 2.2) * mask.width / height)))
        ImageDraw.Draw(mask).text((rng.uniform(-0.1, 0.3) * mask.width, top), line, 255, face)
    pen = np.ones((1 + int(max(0, rng.uniform(-1, 1)) * height / 12),) * 2, np.uint8)
    sign.paste(ink, mask=Image.fromarray(cv2.resize(cv2.dilate(np.asarray(mask), pen), sign.size)))


def _bars(sign: Image.Image, ink: Colour, rng: np.random.Generator) -> None:
    for _ in range(rng.integers(4, 16 + sign.width // 24)):
        left, top = rng.integers(0, sign.width, 2).tolist()
        pitch, across = round(6 * 11 ** rng.random()), rng.random() < 0.5
        length = round(pitch * rng.uniform(2, 8))
        for start in range(left, left + pitch * int(rng.integers(1, 8)), pitch):
            corners = (start, top), (start + pitch // 2, top + length)
            ImageDraw.Draw(sign).rectangle([corner[::-1] if across else corner for corner in corners], ink)


def _stripes(sign: Image.Image, ink: Colour, rng: np.random.Generator) -> None:
    """Slats or a bar code, which have detail in one direction alone, as motion blur leaves it."""
    unit, regular = rng.uniform(2, 10), rng.random() < 0.5
    edges = np.cumsum(unit * (np.ones(sign.width) if regular else rng.integers(1, 4, sign.width)))
    dark = np.searchsorted(edges, np.arange(sign.width)) % 2 == 1
    sign.paste(ink, mask=Image.fromarray(dark[None]).resize(sign.size))


def _squares(sign: Image.Image, ink: Colour, rng: np.random.Generator) -> None:
    cell = int(rng.integers(5, 20))
    dark = rng.random((1 + sign.height // cell, 1 + sign.width // cell)) < 0.5
    sign.paste(ink, mask=Image.fromarray(dark).resize(sign.size))


@cache
def font(height: int, face: str | None = None) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """One of Matplotlib's faces, or Pillow's own."""
    if face is None:
        return ImageFont.load_default(height)
    with needs_extra("train"):
        path = files("matplotlib") / f"mpl-data/fonts/ttf/{face}.ttf"
    return ImageFont.truetype(str(path), height, layout_engine=ImageFont.Layout.BASIC)
