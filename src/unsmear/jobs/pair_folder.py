"""The folder that `unsmear pairs` fills, and its manifest, from which an interrupted run carries on."""

import json
from pathlib import Path
from typing import Any

from unsmear.data.layouts import MANIFEST, SIDES
from unsmear.data.reblurring import ConditionedBlur
from unsmear.errors import UnsmearError, UsageError
from unsmear.media.drafts import atomic


class PairFolder:
    """A pair's line is written after its pictures, so a listed pair is whole."""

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

    def add(self, source: str, digest: str, variant: int, pngs: list[bytes], parameters: dict[str, Any]) -> None:
        number, _ = self.sources.setdefault(source, (self.next_number, digest))
        self.next_number = max(self.next_number, number + 1)
        for file, png in zip(self._files(number, variant), pngs, strict=True):
            with atomic(file) as draft:
                draft.write_bytes(png)
        if (number, variant) not in self.listed:
            entry = {"name": _name(number, variant), "source": source, "sha256": digest, **self.settings}
            with self.manifest.open("a", encoding="utf-8") as manifest:
                manifest.write(json.dumps(entry | {"parameters": parameters}) + "\n")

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
