"""A folder of training pairs from a folder of sharp pictures. An interrupted run carries on where it stopped."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unsmear.data import random_motion, random_turbulence
from unsmear.data.footage import CLEAN
from unsmear.data.layouts import find_pairs
from unsmear.data.reblurring import ConditionedBlur
from unsmear.data.sample import Degraded, Distribution
from unsmear.errors import UnsmearError, UsageError, cause
from unsmear.jobs.batch import Outcome
from unsmear.jobs.failures import FAILURES
from unsmear.jobs.pair_folder import PairFolder
from unsmear.jobs.plan import require_apart
from unsmear.media import convert
from unsmear.media.files import sha256
from unsmear.media.picture import Picture
from unsmear.media.read import read_picture
from unsmear.media.write import encode
from unsmear.models.devices import choose_device
from unsmear.models.tiler import Progress, ignore
from unsmear.physics.seeds import derive
from unsmear.streams import in_parallel

_MOST_THREADS = 8  # more would wait for the GIL
_PIXELS_AT_ONCE = 2**23  # about 1.5 GB of the simulators' memory
PRESETS: dict[str, dict[str, Distribution]] = {
    "motion": {
        "wide": random_motion.WIDE,
        "plain": replace(random_motion.WIDE, objects=0, night=0, soft=0, highlights=0, footage=CLEAN),
    },
    "turbulence": {"wide": random_turbulence.WIDE, "paper": random_turbulence.PAPER},
}


@dataclass(frozen=True)
class PairsMade:
    made: int
    kept: int  # pairs from an earlier run
    held_out: int  # pictures in test and validation folders, which were not used
    borrowed: int  # pictures that had no condition of their own name and size
    failures: list[Outcome]
    repeated: int = 0  # pictures whose variants are identical, since nothing was left to chance


def make_pairs(
    sharp: str | Path,
    output: str | Path,
    kind: str = "motion",
    *,
    preset: str = "wide",
    variants: int = 1,
    conditions: str | Path | None = None,
    edit: str = "",
    model: str | Path | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    overwrite: bool = False,
    progress: Progress = ignore,
    on_outcome: Callable[[Outcome], None] = lambda outcome: None,
) -> PairsMade:
    """Write `blur/<picture>/<variant>.png`, the same under `sharp/`, and a line of `manifest.jsonl` for each pair.

    Pairs that the manifest lists are kept, so a second call finishes the first, or adds pictures and variants to it.
    `overwrite` deletes them first. A picture that fails does not raise.

    Any of `conditions`, `edit` and `model` makes ID-Blau's pairs in place of a preset's: each picture is blurred along
    a condition from that folder, or a random one, by that reblurrer, or by physics.
    """
    if kind not in PRESETS:
        raise UsageError(f"kind must be {' or '.join(PRESETS)}, not {kind!r}")
    if preset not in PRESETS[kind]:
        raise UsageError(f"preset must be {' or '.join(PRESETS[kind])} for {kind}, not {preset!r}")
    if variants < 1:
        raise UsageError(f"variants must be at least 1, got {variants}")
    sharp, output, chosen = Path(sharp), Path(output), choose_device(device)
    require_apart(sharp, output)
    sources, held_out = _sharp_pictures(sharp)
    settings, along = {"kind": kind, "preset": preset, "seed": seed}, None
    if conditions or edit or model:
        if (kind, preset) != ("motion", "wide"):
            raise UsageError("conditions, edit and model make motion pairs of their own: leave out kind and preset")
        along = ConditionedBlur(Path(conditions) if conditions else None, edit, model, chosen)
        settings |= {"preset": "conditions" if conditions else "random", "edit": edit or "none"}
        settings |= {"conditions": str(Path(conditions or "none")), "model": str(model or "none")}
    folder = PairFolder(output, settings, along, overwrite)

    def degrade(source: _Source, image: Tensor, variant: int) -> Degraded:
        own = derive(seed, source.name, variant)
        if along:
            return along(image, own, sources[source.path], folder.number_of(source.name) + variant)
        return PRESETS[kind][preset](image, [own])

    # ID-Blau's edits follow a picture's number, which it gets only once those before it are written.
    threads = min(_MOST_THREADS, torch.get_num_threads()) if chosen.type == "cpu" and not along else 1
    made, kept, failures = 0, 0, []
    pairs = _make_all((_read(path, sharp, folder, variants, chosen) for path in sources), degrade, threads)
    with closing(pairs):
        for source, own_pairs in groupby(pairs, lambda pair: pair.source):
            for pair in own_pairs:
                if pair.pngs and not source.error:
                    with source.noting_failure():
                        folder.add(source.name, source.digest, pair.variant, pair.pngs, pair.parameters)
                        made += 1
            if source.error:
                failures.append(outcome := Outcome(source.path, output, source.error))
            else:
                outcome = Outcome(source.path, folder.variants_of(source.name), losses=source.losses)
            kept += source.kept
            progress(1 / len(sources))
            on_outcome(outcome)
    borrowed = sum(along.borrows(name) for name in sources.values()) if along and conditions else 0
    repeated = sum(map(along.repeats, sources.values())) if along and variants > 1 else 0
    return PairsMade(made, kept, held_out, borrowed, failures, repeated)


def _sharp_pictures(sharp: Path) -> tuple[dict[Path, str], int]:
    """Each picture with the name that its condition would have, and how many were held out."""
    found = find_pairs(sharp, "train")
    paths = {pair.sharp: pair.name for pair in found.pairs}
    paths |= {each.path: each.path.relative_to(sharp).as_posix() for each in found.sharp} | found.lone_sharp
    if not paths:
        raise UnsmearError(f"{sharp}: no sharp pictures" + " outside test folders" * bool(found.held_out))
    return paths, found.held_out


@dataclass(eq=False)
class _Source:
    path: Path
    name: str
    digest: str = ""
    missing: Sequence[int] = ()  # variants
    kept: int = 0
    image: Tensor | None = None  # only while some are missing
    depth: type = np.uint8
    losses: tuple[str, ...] = ()
    error: str | None = None

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            self.error = cause(error)


class _Pair(NamedTuple):
    source: _Source
    variant: int
    pngs: list[bytes]  # none if there was nothing to make, or it failed
    parameters: dict[str, Any]


def _read(path: Path, below: Path, folder: PairFolder, variants: int, device: torch.device) -> _Source:
    source = _Source(path, Path(os.path.relpath(path, below)).as_posix())  # RealBlur's lists give absolute paths
    with source.noting_failure():
        source.digest = sha256(path)
        source.missing = folder.missing(source.name, source.digest, variants)
        source.kept = variants - len(source.missing)
        if source.missing:
            picture = convert.with_straight_alpha(convert.as_light(read_picture(path)))
            source.losses = picture.metadata.losses
            if folder.settings["preset"] == "wide" and picture.is_underfilled():  # the others have no camera
                source.losses += (
                    "it fills under a quarter of its range, and the wide preset adds noise and rounds to 8 bits: "
                    "scale it up first",
                )
            if not convert.is_opaque(picture):
                source.losses += ("pairs have no transparency, so it was laid on white",)
            source.image = convert.on_white(picture).tensor()[None].clamp(0, 1).to(device)
            source.depth = np.uint8 if picture.pixels.itemsize == 1 else np.uint16
    return source


def _make_all(
    sources: Iterable[_Source], degrade: Callable[[_Source, Tensor, int], Degraded], threads: int
) -> Generator[_Pair]:
    """Every source's pairs in order, or an empty one. Only a large picture can keep several threads busy."""

    def make(order: tuple[_Source, int]) -> _Pair:
        source, variant = order
        if source.image is not None and not source.error:
            with source.noting_failure():
                sample = degrade(source, source.image, variant)
                pngs = [_png(images[0], source.depth) for images in (sample.degraded, sample.target)]
                return _Pair(source, variant, pngs, sample.parameters[0])
        return _Pair(source, variant, [], {})

    def at_once(source: _Source) -> int:
        return threads if source.image is None else min(threads, _PIXELS_AT_ONCE // source.image[0, 0].numel())

    for count, run in groupby(sources, at_once):
        orders = ((source, variant) for source in run for variant in source.missing or [0])
        yield from in_parallel(make, orders, count)


def _png(image: Tensor, depth: type) -> bytes:
    encode(Picture.from_tensor(image, depth), file := BytesIO(), "PNG")
    return file.getvalue()
