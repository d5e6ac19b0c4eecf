"""A folder of training pairs from a folder of sharp pictures. An interrupted run carries on where it stopped."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unsmear.data import random_motion, random_turbulence
from unsmear.data.footage import CLEAN
from unsmear.data.layouts import MANIFEST, SIDES, find_pairs
from unsmear.data.reblurring import ConditionedBlur
from unsmear.data.sample import Degraded, Distribution
from unsmear.errors import UnsmearError, UsageError, cause
from unsmear.jobs.batch import Outcome
from unsmear.jobs.failures import FAILURES
from unsmear.jobs.plan import require_apart
from unsmear.media import convert
from unsmear.media.files import sha256
from unsmear.media.picture import Picture
from unsmear.media.read import read_picture
from unsmear.media.write import write_picture
from unsmear.models.devices import choose_device
from unsmear.models.tiler import Progress, ignore
from unsmear.physics.seeds import derive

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
    folder = _Folder(output, settings, along, overwrite)
    made, kept, failures = 0, 0, []
    for path, pair_name in sources.items():
        name = Path(os.path.relpath(path, sharp)).as_posix()  # RealBlur's lists give absolute paths
        losses: tuple[str, ...] = ()
        try:
            missing = folder.missing(name, digest := sha256(path), variants)
            kept += variants - len(missing)
            if missing:
                picture = convert.on_white(convert.with_straight_alpha(convert.as_light(read_picture(path))))
                images, losses = picture.tensor()[None].clamp(0, 1).to(chosen), picture.metadata.losses
            for variant in missing:
                own, turn = derive(seed, name, variant), folder.number_of(name) + variant
                sample = along(images, own, pair_name, turn) if along else PRESETS[kind][preset](images, [own])
                folder.add(name, digest, variant, sample, np.uint8 if picture.pixels.itemsize == 1 else np.uint16)
                made += 1
            outcome = Outcome(path, folder.variants_of(name), losses=losses)
        except FAILURES as error:
            failures.append(outcome := Outcome(path, output, cause(error)))
        progress(1 / len(sources))
        on_outcome(outcome)
    borrowed = sum(along.borrows(name) for name in sources.values()) if along and conditions else 0
    return PairsMade(made, kept, held_out, borrowed, failures)


def _sharp_pictures(sharp: Path) -> tuple[dict[Path, str], int]:
    """Each picture with the name that its condition would have, and how many were held out."""
    found = find_pairs(sharp, "train")
    paths = {pair.sharp: pair.name for pair in found.pairs}
    paths |= {each.path: each.path.relative_to(sharp).as_posix() for each in found.sharp} | found.lone_sharp
    if not paths:
        raise UnsmearError(f"{sharp}: no sharp pictures" + " outside test folders" * bool(found.held_out))
    return paths, found.held_out


class _Folder:
    """The output and its manifest. A pair's line is written after its pictures, so a listed pair is whole."""

    def __init__(self, path: Path, settings: dict[str, Any], along: ConditionedBlur | None, overwrite: bool) -> None:
        self.path, self.settings, self.along, self.manifest = path, settings, along, path / MANIFEST
        self.sources: dict[str, tuple[int, str]] = {}  # a picture's number and digest
        self.listed: set[tuple[int, int]] = set()  # the picture's number and the variant
        if not self.manifest.exists() and not overwrite and any((path / side).exists() for side in SIDES):
            raise UnsmearError(f"{path} holds pairs but no {MANIFEST}, and was kept; --overwrite writes into it")
        path.mkdir(parents=True, exist_ok=True)
        with self.manifest.open("a+b") as file:
            file.seek(0)
            whole = sum(self._read(line, overwrite) for line in file if not _is_torn(line))
            if overwrite:  # the manifest goes last, so that an interruption leaves no pair unlisted
                for stale in (each for pair in self.listed for each in self._files(*pair)):
                    stale.unlink(missing_ok=True)
                self.sources, self.listed, whole = {}, set(), 0
            file.truncate(whole)
        self.next_number = max((number for number, _ in self.listed), default=-1) + 1

    def missing(self, source: str, digest: str, variants: int) -> list[int]:
        number, known = self.sources.get(source, (-1, digest))
        if known != digest:
            raise UnsmearError("it has changed since its pairs were made; --overwrite starts afresh")
        return [
            variant
            for variant in range(variants)
            if (number, variant) not in self.listed or not all(file.exists() for file in self._files(number, variant))
        ]

    def number_of(self, source: str) -> int:
        """The number that a picture has, or gets with its first pair."""
        return self.sources[source][0] if source in self.sources else self.next_number

    def add(self, source: str, digest: str, variant: int, sample: Degraded, depth: type) -> None:
        number, _ = self.sources.setdefault(source, (self.next_number, digest))
        self.next_number = max(self.next_number, number + 1)
        for file, images in zip(self._files(number, variant), (sample.degraded, sample.target), strict=True):
            write_picture(Picture.from_tensor(images[0], depth), file)
        if (number, variant) not in self.listed:
            entry = {"name": _name(number, variant), "source": source, "sha256": digest, **self.settings}
            with self.manifest.open("a", encoding="utf-8") as manifest:
                manifest.write(json.dumps(entry | {"parameters": sample.parameters[0]}) + "\n")

    def variants_of(self, source: str) -> Path:
        return self._files(self.sources[source][0], 0)[0].parent

    def _read(self, line: bytes, overwrite: bool) -> int:
        try:
            entry = json.loads(line)
            number, variant = map(int, entry["name"].removesuffix(".png").split("/"))
            self.sources[entry["source"]] = number, entry["sha256"]
            others = [] if overwrite else self._differences(entry)
        except (ValueError, KeyError, TypeError, AttributeError):
            if overwrite:
                return 0
            raise UnsmearError(f"{self.manifest} is not a manifest of pairs; --overwrite replaces it") from None
        if others:
            raise UsageError(f"{self.path} was made with {', '.join(others)}: use that, or --overwrite to start afresh")
        self.listed.add((number, variant))
        return len(line)

    def _differences(self, entry: dict[str, Any]) -> list[str]:
        """What a listed pair was made with, and this run is not."""
        shared = [name for name in self.settings if name in entry]  # only ID-Blau's pairs have them all
        same = {name: entry[name] == self.settings[name] for name in shared}
        alike = self.along.matches(entry["parameters"]) if self.along else {}  # content outranks the typed path
        return [f"{name} {entry[name]}" + " as it was then" * same[name] for name in shared if not (same | alike)[name]]

    def _files(self, number: int, variant: int) -> list[Path]:
        return [self.path / side / _name(number, variant) for side in SIDES]


def _is_torn(line: bytes) -> bool:
    """Whether it is an entry that an interruption cut short, and not the end of someone else's file."""
    return not line.endswith(b"\n") and b'{"name": "'.startswith(line[:10])


def _name(number: int, variant: int) -> str:
    """ID-Blau's numbering. A folder for each picture keeps its variants on one side of a validation split."""
    return f"{number:05d}/{variant:05d}.png"
