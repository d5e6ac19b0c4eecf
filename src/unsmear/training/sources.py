"""The files that a run learns from, and those that it holds out."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np

from unsmear.data.conditions import FOLDER, KEEP_APART, condition_name, find_conditions
from unsmear.data.layouts import Contents, Pair, SharpPicture, find_pairs
from unsmear.data.origins import source_scenes
from unsmear.errors import UnsmearError, UsageError

_HELD_OUT = 0.05  # of the scenes
_LARGEST_HELD_OUT = 0.25  # of the files: a folder of numbered photographs passes for one scene
_MOST_STRAYS, _PAIRS_TO_A_STRAY = 4, 10  # a data set's teaser or plot would otherwise fill half of every batch


@dataclass(frozen=True)
class Sources:
    pairs: list[Pair]
    sharp: list[SharpPicture]
    conditions: dict[Pair, Path] = field(default_factory=dict)
    by_folder: list[list[Pair]] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # what neither trains nor validates, and why
    idle_pairs: bool = False  # never drawn, but still listed: without them a stored run's batches would change

    def draw_pair(self, rng: np.random.Generator) -> Pair:
        """Every folder is drawn from equally often, so that generated pairs do not drown a few real ones."""
        pairs = self.by_folder[rng.integers(len(self.by_folder))] if len(self.by_folder) > 1 else self.pairs
        return pairs[rng.integers(len(pairs))]

    def __str__(self) -> str:
        return f"{len(self.sharp)} sharp pictures and {0 if self.idle_pairs else len(self.pairs)} pairs"


def find_sources(folders: Sequence[Path]) -> tuple[Sources, Sources]:
    """Training and validation files. A data set's test and validation folders are in neither."""
    by_folder: list[list[Pair]] = []
    sharp: list[SharpPicture] = []
    left_out: list[str] = []
    for folder in folders:
        contents = find_pairs(folder, "train")
        if contents.unmatched:
            names = ", ".join(str(path) for path in contents.unmatched[:5])
            raise UnsmearError(f"{len(contents.unmatched)} files have no single partner, such as {names}")
        if not contents.pairs and not contents.sharp:
            raise UnsmearError(f"{folder} holds no training pictures")
        by_folder.append(contents.pairs)
        if 0 < len(contents.sharp) <= min(_MOST_STRAYS, len(contents.pairs) / _PAIRS_TO_A_STRAY):
            left_out += [f"{each.path}, a stray picture beside {len(contents.pairs)} pairs" for each in contents.sharp]
        else:
            sharp += contents.sharp
        left_out += _other_splits(folder, contents)
    made_from = source_scenes(list(chain(*by_folder)), sharp)
    by_folder = [[replace(pair, scene=made_from.get(pair, pair.scene)) for pair in each] for each in by_folder]
    pairs = list(chain(*by_folder))
    train_sharp, held_sharp = _split(sharp)
    # A pair that was made from one of the sharp pictures goes where that picture goes.
    trained = {each.scene for each in train_sharp} if held_sharp else set()
    held = {each.scene for each in held_sharp} - trained
    train_pairs, held_pairs = _split([pair for pair in pairs if pair.scene not in trained and pair.scene not in held])
    train_pairs += [pair for pair in pairs if pair.scene in trained]
    held_pairs += [pair for pair in pairs if pair.scene in held]
    if not held_pairs and not held_sharp:
        raise UnsmearError("training needs at least two pictures or two pairs, since one is held out for validation")
    kept = set(train_pairs)
    by_folder = [own for each in by_folder if (own := [pair for pair in each if pair in kept])]
    return Sources(train_pairs, train_sharp, by_folder=by_folder, left_out=left_out), Sources(held_pairs, held_sharp)


def find_conditioned_sources(folders: Sequence[Path]) -> tuple[Sources, Sources]:
    """The same for a reblurrer: the pairs that have a condition, beside them or in a folder of conditions alone."""
    found = {folder: find_pairs(folder, "train") for folder in folders}
    apart = find_conditions(folder for folder in folders if not found[folder].pairs)
    conditions: dict[Pair, Path] = {}
    left_out: list[str] = []
    for folder, contents in found.items():
        known = apart | find_conditions([folder] if (folder / FOLDER).is_dir() else [])
        own = {pair: known[name] for pair in contents.pairs if (name := condition_name(pair.name)) in known}
        if taken := set(own.values()) & set(conditions.values()):
            raise UsageError(f"{min(taken)} fits the names of pairs in two folders: {KEEP_APART}")
        conditions |= own
        left_out += _other_splits(folder, contents)
        if contents.unmatched:
            left_out.append(f"{len(contents.unmatched)} files of {folder} that have no partner")
        if contents.sharp:
            left_out.append(f"{len(contents.sharp)} sharp pictures of {folder} that are in no pair")
        if lacking := sum(pair not in conditions for pair in contents.pairs):
            left_out.append(f"{lacking} pairs of {folder} that have no condition")
    training, held_out = _split(list(conditions))
    if not held_out:
        raise UnsmearError(
            f"a reblurrer needs at least two pairs with conditions, and {len(conditions)} were found: "
            "make them with `unsmear conditions PAIRS -o DIR`, and give both folders"
        )
    return Sources(training, [], conditions, left_out=left_out), Sources(held_out, [], conditions)


def _other_splits(folder: Path, contents: Contents) -> list[str]:
    things = "pairs" if contents.pairs else "pictures"
    return [f"{contents.held_out} {things} of {folder} in test and validation folders"] if contents.held_out else []


def _split[Item: (Pair, SharpPicture)](items: list[Item]) -> tuple[list[Item], list[Item]]:
    """Hold out whole scenes, chosen by name alone so that every seed and every later run holds out the same."""
    sizes = Counter(item.scene for item in items)
    scenes = sorted(sizes, key=lambda name: hashlib.sha256(ascii(name).encode()).digest())
    if len(scenes) < 2:  # one clip: its last frames are the least like the rest
        cut = max(1, len(items) - max(1, round(_HELD_OUT * len(items))))
        return items[:cut], items[cut:]
    largest = max(_LARGEST_HELD_OUT * len(items), min(sizes.values()))
    held = set([scene for scene in scenes if sizes[scene] <= largest][: max(1, round(_HELD_OUT * len(scenes)))])
    return [item for item in items if item.scene not in held], [item for item in items if item.scene in held]
