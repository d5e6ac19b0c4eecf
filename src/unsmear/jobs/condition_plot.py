"""A chart of the directions and magnitudes in a set of blur conditions."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from unsmear.data.condition_edits import edit_field
from unsmear.data.conditions import find_conditions
from unsmear.errors import UnsmearError, UsageError
from unsmear.jobs.plan import require_writable
from unsmear.media.drafts import atomic
from unsmear.models.reblurrers import FULL_MAGNITUDE
from unsmear.physics.motion_field import MotionField
from unsmear.physics.seeds import derive

_SECTORS = 36  # the first is centred on the x axis
_BAR_PIXELS = 3
_BARS = FULL_MAGNITUDE // _BAR_PIXELS + 1  # the last takes all that is longer
_MOVING = 0.5  # pixels; less has no direction worth counting


def plot_conditions(
    folder: str | Path, output: str | Path, *, edit: str = "", seed: int = 0, overwrite: bool = False
) -> Path:
    """Write an SVG chart of every condition below `folder`, as it would be after `edit`."""
    output = check_plot_path(output, overwrite)
    files = find_conditions([Path(folder)])
    if not files:
        raise UnsmearError(f"{folder} holds no conditions")
    fields = (
        edit_field(MotionField.load(path), edit, derive(seed, name), turn)
        for turn, (name, path) in enumerate(files.items())
    )
    directions, magnitudes = histograms(fields)
    with atomic(output) as draft:
        draft.write_text(
            '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 380" font-family="sans-serif" font-size="13" '
            'text-anchor="middle"><rect width="860" height="380" fill="white"/>'
            f"{_rose(directions)}{_bars(magnitudes)}{_text(430, 372, f'{len(files)} conditions')}</svg>\n",
            encoding="utf-8",
        )
    return output


def check_plot_path(output: str | Path, overwrite: bool) -> Path:
    output = Path(output)
    if output.suffix.lower() != ".svg":
        raise UsageError(f"plot must name an .svg file, not {output.name}")
    require_writable(output, overwrite)
    return output


def histograms(fields: Iterable[MotionField]) -> tuple[np.ndarray, np.ndarray]:
    """Shares of the moving pixels in sectors of 10°, counter-clockwise; and of all pixels in bars of 3 px."""
    directions, magnitudes = np.zeros(_SECTORS), np.zeros(_BARS)
    for field in fields:
        x, y, length = field.planes.movedim(-3, 0).flatten(1).cpu().numpy()
        sectors = np.rint(np.arctan2(-y, x)[length > _MOVING] * _SECTORS / math.tau).astype(int) % _SECTORS
        directions += np.bincount(sectors, minlength=_SECTORS)
        magnitudes += np.bincount((length / _BAR_PIXELS).astype(int).clip(max=_BARS - 1), minlength=_BARS)
    return directions / max(1, directions.sum()), magnitudes / magnitudes.sum()


def _rose(shares: np.ndarray) -> str:
    def at(radius: float, degrees: float) -> tuple[float, float]:
        angle = math.radians(degrees)
        return round(190 + radius * math.cos(angle), 1), round(195 - radius * math.sin(angle), 1)

    parts = [_text(190, 24, f"Direction (area is share; the ring is {shares.max():.0%})")]
    parts.append('<circle cx="190" cy="195" r="130" fill="none" stroke="#bbb"/>')
    for sector, radius in enumerate(130 * np.sqrt(shares / (shares.max() or 1))):
        corners = (at(radius, (sector + side) * 360 / _SECTORS) for side in (-0.5, 0.5))
        parts.append(f'<polygon fill="#2b6cb0" points="190,195 {" ".join(f"{x},{y}" for x, y in corners)}"/>')
    for degrees in range(0, 360, 45):
        x, y = at(148, degrees)
        parts.append(_text(x, y + 4, f"{degrees}°"))
    return "".join(parts)


def _bars(shares: np.ndarray) -> str:
    parts = [_text(620, 24, f"Magnitude in pixels (the tallest bar is {shares.max():.0%})")]
    for index, height in enumerate(270 * shares / shares.max()):
        parts.append(
            f'<rect fill="#2b6cb0" x="{420 + 8 * index}" y="{325 - height:.1f}" width="7" height="{height:.1f}"/>'
        )
    parts.append('<path d="M420 325.5h400" stroke="#555"/>')
    parts += [_text(420 + 8 * length // _BAR_PIXELS, 343, str(length)) for length in range(0, 121, 30)]
    return "".join([*parts, _text(816, 343, f"≥{FULL_MAGNITUDE}")])


def _text(x: float, y: float, words: str) -> str:
    return f'<text x="{x}" y="{y}">{words}</text>'
