"""Scoring a model, or pictures that another tool restored, on a folder of pairs."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unsmear.data.layouts import Contents, Pair, find_pairs
from unsmear.errors import UnsmearError, UsageError, cause
from unsmear.evaluation.protocols import PROTOCOLS, Scorer, Scores
from unsmear.jobs.failures import FAILURES
from unsmear.media.files import find_pictures
from unsmear.media.picture import Picture, check_unit_range
from unsmear.media.read import read_picture
from unsmear.models.devices import choose_device
from unsmear.models.model import Model
from unsmear.models.tiler import Progress, ignore
from unsmear.restoration.still import Restorer


@dataclass(frozen=True)
class PictureScores:
    name: str
    input: Scores
    restored: Scores


@dataclass(frozen=True)
class Failure:
    path: Path
    error: str


@dataclass(frozen=True)
class Evaluation:
    """`input` and `restored` summarise the same `count` pairs. The pairs in `failures` are in neither."""

    protocol: str
    method: str  # the protocol in words, with its alignment
    settings: dict[str, Any]  # what made the restored pictures
    count: int
    input: Scores
    restored: Scores
    notes: list[str]
    failures: list[Failure]
    pictures: list[PictureScores]


def evaluate(
    pairs: str | Path,
    *,
    restored: str | Path | None = None,
    protocol: str | None = None,
    device: str | torch.device = "auto",
    progress: Progress = ignore,
    on_failure: Callable[[Failure], None] | None = None,
    **settings: Any,
) -> Evaluation:
    """Restore each blurred picture, and score both it and the result against the sharp one.

    Args:
        pairs: A folder with blur/ and sharp/, or a public data set, of which the test split is used.
        restored: A folder of finished pictures, named as the blurred ones, to score instead of running a model.
        protocol: "gopro", "realblur" or "perceptual". By default "realblur" for that data set, else "gopro".
        device: "auto", "cpu", "cuda" or "mps".
        progress: Called with each finished share of the work.
        on_failure: Called as soon as a pair cannot be scored. Such a pair does not raise.
        settings: `kind`, `model`, `strength`, `scale`, `steps` and `seed`, as for `restore`.
    """
    contents = _find_test_pairs(folder := Path(pairs))
    device = choose_device(device)
    source = _ModelOutput(device, settings) if restored is None else _Folder(Path(restored), folder, contents, settings)
    scorer = Scorer(protocol or ("realblur" if contents.realblur else "gopro"), device)
    pictures, failures, underfilled = [], [], 0

    def fail(path: Path, error: str) -> None:
        failures.append(Failure(path, error))
        if on_failure:
            on_failure(failures[-1])

    for path in contents.unmatched:
        fail(path, "has no partner of the same name, or more than one")
    for pair in contents.pairs:
        try:
            blur = _read(pair.blur, "blurred")
            sharp = _read(pair.sharp, "sharp", like=blur)
            result = source.restore(pair, blur, lambda share: progress(share / len(contents.pairs) / 2))
            pictures.append(
                PictureScores(pair.name, **scorer.add(sharp.tensor(), input=blur.tensor(), restored=result))
            )
            underfilled += sharp.is_underfilled()
        except FAILURES as error:
            fail(pair.blur, cause(error))
        progress(1 / len(contents.pairs) / 2)

    notes = [*scorer.caveats(), *source.notes]
    if underfilled:
        notes.append(
            "Deep pairs that fill under a quarter of their range, so that rounding to 8 bits distorts their scores: "
            f"{underfilled}. Scale them up first."
        )
    if contents.held_out:
        notes.append(f"Pairs of other splits, not scored: {contents.held_out}.")
    return Evaluation(
        protocol=scorer.protocol,
        method=PROTOCOLS[scorer.protocol],
        settings=source.settings,
        count=len(pictures),
        input=scorer.summary("input"),
        restored=scorer.summary("restored"),
        notes=notes,
        failures=failures,
        pictures=pictures,
    )


class _ModelOutput:
    def __init__(self, device: torch.device, settings: dict[str, Any]) -> None:
        self._restorer = Restorer(device=device, **settings)
        defaults = {name: parameter.default for name, parameter in inspect.signature(Restorer).parameters.items()}
        self.settings = defaults | settings | {"device": str(device)}
        if isinstance(model := self.settings["model"], Model):
            self.settings["model"] = model.architecture
        self.notes: list[str] = []

    def restore(self, pair: Pair, blur: Picture, progress: Progress) -> Tensor:
        return self._restorer.pictures([replace(blur, alpha=None)], progress)[0].tensor()


class _Folder:
    """Another tool's output. Extensions may differ, and so may any leading folders that tell no two pairs apart."""

    def __init__(self, folder: Path, root: Path, contents: Contents, settings: dict[str, Any]) -> None:
        if settings:
            raise UsageError(f"restored pictures are scored as they are: {', '.join(settings)} cannot apply")
        if not folder.is_dir():
            raise UsageError(f"restored: {folder} is not a folder")
        files = defaultdict(list)
        for path in find_pictures(folder):
            files[path.relative_to(folder).with_suffix("").parts].append(path)
        names = {pair: _possible_names(pair, root) for pair in contents.pairs}
        claims = Counter(name for own in names.values() for name in own)
        whole = Counter(_whole_name(pair) for pair in contents.pairs)  # it may also end another pair's name
        self._found = {
            pair: [
                path
                for name in own
                if claims[name] == 1 or (name == _whole_name(pair) and whole[name] == 1)
                for path in files[name]
            ]
            for pair, own in names.items()
        }
        self._folder = folder
        self.settings = {"restored": str(folder)}
        unused = sorted({path for paths in files.values() for path in paths}.difference(*self._found.values()))
        self.notes = [f"Restored pictures that match no pair: {len(unused)}, such as {unused[0]}."] if unused else []

    def restore(self, pair: Pair, blur: Picture, progress: Progress) -> Tensor:
        progress(1)
        found = self._found[pair]
        if not found:
            raise UnsmearError(f"no restored picture at {self._folder / pair.name}")
        if len(found) > 1:
            raise UnsmearError(f"more than one restored picture: {' and '.join(map(str, found))}")
        return _read(found[0], "restored", like=blur).tensor()


def _whole_name(pair: Pair) -> tuple[str, ...]:
    return Path(pair.name).with_suffix("").parts


def _possible_names(pair: Pair, root: Path) -> set[tuple[str, ...]]:
    """Every tail of the blurred file's path, with and without its blur folder."""
    paths = Path(pair.name), pair.blur.relative_to(root if pair.blur.is_relative_to(root) else root.resolve())
    return {path.with_suffix("").parts[start:] for path in paths for start in range(len(path.parts))}


def _find_test_pairs(folder: Path) -> Contents:
    contents = find_pairs(folder, "test")
    if contents.pairs or contents.unmatched:
        return contents
    if contents.held_out and not contents.sharp:
        raise UsageError(
            f"{folder} has no test pairs: to score another split, name that split's own folder, "
            "or one with links to its two halves as blur and sharp"
        )
    raise UsageError(f"{folder} has no pairs: expected blur/ and sharp/ with matching names, or a public data set")


def _read(path: Path, role: str, like: Picture | None = None) -> Picture:
    """Failures are reported under the blurred file's name, so the others name themselves."""
    subject = f"its {role} picture {path}: " if like else ""
    try:
        picture = read_picture(path)
        check_unit_range(picture.pixels)
    except UnsmearError as error:
        raise UnsmearError(f"{subject}{error}") from error
    height, width, channels = picture.pixels.shape
    if channels == 4:
        raise UnsmearError(f"{subject}it is CMYK; only grey and RGB pictures can be scored")
    if like and like.pixels.shape[:2] != (height, width):
        raise UnsmearError(f"{subject}it is {width}×{height}, not {like.pixels.shape[1]}×{like.pixels.shape[0]}")
    return picture
