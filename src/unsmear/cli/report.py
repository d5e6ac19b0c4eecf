"""The before/after page: one file that needs no network."""

import base64
import html
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from io import BytesIO
from itertools import islice
from pathlib import Path

import numpy as np

from unsmear.cli.console import printable
from unsmear.errors import UnsmearError, UsageError
from unsmear.jobs.batch import Outcome
from unsmear.jobs.plan import has_result, require_writable
from unsmear.media import convert
from unsmear.media.drafts import atomic
from unsmear.media.picture import Metadata, Picture
from unsmear.media.pillow import to_image
from unsmear.media.read import read_picture
from unsmear.media.transparency import visible
from unsmear.media.video import is_video, open_video
from unsmear.media.write import encode
from unsmear.restoration.tones import as_shown

_PAGE_PIXELS = 250_000_000  # over all pictures, before and after; browsers struggle with more
_LONGEST_SIDE = 16_000
_LOSSLESS_PIXELS = 1_000_000


def check_report_path(path: Path, overwrite: bool) -> None:
    """Refuse before the work, not after it."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UsageError(f"report must name an .html file, not {path}")
    require_writable(path, overwrite)


def write_report(path: Path, outcomes: Sequence[Outcome], inputs: Collection[Path] = ()) -> None:
    """Compare each outcome's source and target files. One pair is in memory at a time."""
    head, tail = files(__package__).joinpath("report.html").read_text("utf-8").split("<!-- pictures -->")
    budget = _PAGE_PIXELS // (2 * max(1, sum(map(_has_result, outcomes))))
    with atomic(path) as draft, draft.open("w", encoding="utf-8") as page:
        page.write(head)
        for outcome in outcomes:
            name = html.escape(printable(_shown_name(outcome.source, inputs)))
            section = f'<section><h2>{name}</h2><p class="failed">Not restored in this run.</p></section>\n'
            if not outcome.error:
                section = _section(*_compared(name, outcome), budget)
            elif _has_result(outcome):
                with suppress(UnsmearError):  # what was kept may be anything
                    section = _section(*_compared(f"{name}, beside the file that was there", outcome), budget)
            page.write(section)
        page.write(tail)


def _shown_name(source: Path, inputs: Collection[Path]) -> str | Path:
    """From its input folder down: the page travels, and the rest of the path is private."""
    folder = next((up for up in source.parents if up in inputs), None)
    if folder is None or source in inputs:
        return source.name
    return Path(folder.name if len(inputs) > 1 else "", source.relative_to(folder))


def _has_result(outcome: Outcome) -> bool:
    """From this run or an earlier one, so that the page of a resumed batch is whole."""
    return has_result(outcome.target, outcome.error)


def _compared(name: str, outcome: Outcome) -> tuple[str, Picture, Picture]:
    """The heading, before and after. A video is shown by its middle frame."""
    if not is_video(outcome.source):
        return name, read_picture(outcome.source), read_picture(outcome.target)
    source, target = open_video(outcome.source), open_video(outcome.target)
    pairs = islice(zip(source.loaders(), target.loaders(), strict=False), source.frame_count // 2 + 1)
    [(number, (before, after))] = deque(enumerate(pairs, 1), 1)
    return f"{name}, frame {number}", Picture.from_tensor(before().image), Picture.from_tensor(after().image)


def _in_range(before: Picture, after: Picture) -> tuple[Picture, Picture, float]:
    """Deep samples, such as counts or 10 bits in 16, on the one scale that the models see; and its span."""
    if before.pixels.itemsize == 1:  # a dark photograph is meant to be dark
        return before, after, 1
    samples = visible(before)
    _, spans = as_shown(samples[None], brighten=len(samples) != 4)  # little ink is not darkness
    if spans is None:
        return before, after, 1
    low, span = min(0, float(samples.min())), float(spans)

    def fitted(picture: Picture) -> Picture:
        clipped = span >= 1 and picture.pixels.dtype.kind != "f"  # by the format that it was converted to
        return picture if clipped else picture.with_tensor((picture.tensor() - low) / span)

    return fitted(before), fitted(after), span


def _section(name: str, before: Picture, after: Picture, budget: int) -> str:
    before, after, span = _in_range(before, after)
    height, width = after.pixels.shape[:2]
    reduction = min(1, (budget / (width * height)) ** 0.5, _LONGEST_SIDE / max(width, height))
    size = max(1, round(width * reduction)), max(1, round(height * reduction))
    note = f", reduced to {size[0]}×{size[1]} for this page" if reduction < 1 else ""
    note += f", brightened {1 / span:.1f} times for this page" if span < 1 else ""
    return f"""<section>
<h2>{name} <small>{width}×{height}{note}</small></h2>
<div class="view" style="--width:{size[0]};--height:{size[1]}">
<div class="after"><img alt="After" loading="lazy" src="{_data_url(after, size)}"></div>
<div class="before"><img alt="Before" loading="lazy" src="{_data_url(before, size)}"></div>
<span class="tag">Before</span><span class="tag right">After</span><div class="handle"></div>
</div>
<div class="controls">
<label>Before / after <input class="split" type="range" min="0" max="100" step="0.5" value="50"></label>
<label>Zoom <input class="zoom" type="range" min="0" max="5" step="0.05" value="0"> <output></output></label>
</div>
</section>
"""


def _data_url(picture: Picture, size: tuple[int, int]) -> str:
    """Only the samples and their colour profile: a page is for sharing, and EXIF can hold a position."""
    picture = convert.with_depth(convert.without_inks(convert.with_straight_alpha(picture)), np.uint8)
    samples = np.asarray(to_image(picture.pixels if convert.is_opaque(picture) else picture.array()).resize(size))
    picture = replace(Picture.from_array(samples), metadata=Metadata(icc=picture.metadata.icc))
    lossless = size[0] * size[1] <= _LOSSLESS_PIXELS or not convert.is_opaque(picture)
    encode(picture, data := BytesIO(), format := "PNG" if lossless else "JPEG")
    return f"data:image/{format.lower()};base64,{base64.b64encode(data.getvalue()).decode()}"
