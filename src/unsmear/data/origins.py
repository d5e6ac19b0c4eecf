"""Which picture each pair of `unsmear pairs` was made from, so that the two are held out together."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from unsmear.data.layouts import MANIFEST, Pair, SharpPicture, scene_named
from unsmear.media.files import sha256


class _Origin(NamedTuple):
    file_name: str
    digest: str
    scene: str  # as named below the folder that `pairs` was given


def source_scenes(pairs: Sequence[Pair], sharp: Sequence[SharpPicture]) -> dict[Pair, str]:
    """For the pairs that a manifest lists, the scene of their source, by the name that it has among these files."""
    manifest, digest_of = cache(_read_manifest), cache(sha256)
    listed = ((pair, manifest(pair.blur.parent.parent.parent).get(pair.blur.parts[-2:])) for pair in pairs)
    origins = {pair: origin for pair, origin in listed if origin}
    namesakes: dict[str, dict[Path, str]] = defaultdict(dict)
    for path, scene in (*((x.path, x.scene) for x in sharp), *((x.sharp, x.scene) for x in pairs if x not in origins)):
        namesakes[path.name][path] = scene

    # Where the source is absent, two sets may still have been made from it under different names.
    by_content = {(origin.file_name, origin.digest): origin.scene for origin in origins.values()}

    @cache
    def scene_of(origin: _Origin) -> str:
        candidates = namesakes[origin.file_name]
        if origin.scene in candidates.values():  # the usual case needs no file to be read
            return origin.scene
        same = (scene for path, scene in candidates.items() if digest_of(path) == origin.digest)
        return next(same, by_content[origin.file_name, origin.digest])

    return {pair: scene_of(origin) for pair, origin in origins.items()}


def _read_manifest(folder: Path) -> dict[tuple[str, ...], _Origin]:
    origins = {}
    for line in (folder / MANIFEST).read_bytes().splitlines() if (folder / MANIFEST).is_file() else ():
        with suppress(ValueError, KeyError, TypeError):  # a line that was cut short, or another program's
            entry = json.loads(line)
            if scene := scene_named(entry["source"], folder):
                origins[Path(entry["name"]).parts] = _Origin(Path(entry["source"]).name, str(entry["sha256"]), scene)
    return origins
