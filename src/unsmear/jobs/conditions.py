"""Blur conditions from fast video, from blurred and sharp pairs, or by chance."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import get_args

import torch

from unsmear.data.conditions import condition_name, random_field
from unsmear.data.layouts import Pair, Split, find_pairs
from unsmear.errors import UnsmearError, UsageError, cause
from unsmear.jobs.batch import Outcome
from unsmear.jobs.exposures import Exposer, choose_flow, read_image
from unsmear.jobs.failures import FAILURES
from unsmear.jobs.plan import require_apart, require_writable
from unsmear.media.files import find_pictures
from unsmear.media.read import read_picture
from unsmear.models.devices import choose_device
from unsmear.models.tiler import Progress, ignore
from unsmear.physics.fitting import fit_field
from unsmear.physics.seeds import derive


def make_conditions(
    source: str | Path,
    output: str | Path,
    *,
    random: bool = False,
    frames: int | None = None,
    like: str | Path | None = None,
    flow: str | Path = "dis",
    refine: bool = True,
    linear: bool = False,
    seed: int = 0,
    device: str | torch.device = "auto",
    overwrite: bool = False,
    progress: Progress = ignore,
    on_outcome: Callable[[Outcome], None] = lambda outcome: None,
) -> list[Outcome]:
    """Write motion fields as `unsmear conditions` does. An input that fails does not raise.

    A folder of pairs gives a fitted NAME.npy for each pair, and with `random` a folder of pictures gives a random one
    for each. Anything else is taken as fast video, or folders of its frames, and gives blur/, sharp/ and conditions/.

    Args:
        frames: How many make one exposure; an odd number. By default a GoPro clip's own, or else 7.
        like: A data set that was made from these clips. The exposures are then its pairs, under their names.
        flow: "dis", "raft", or a file of RAFT's weights.
        refine: Fit the summed flow to the blur. Without this, the condition is the paper's.
        linear: Average light, as a camera does, and not sRGB values, as the GoPro set does.
    """
    source, output, chosen = Path(source), Path(output), choose_device(device)
    if not source.exists():
        raise UnsmearError(f"{source}: no such file or folder")
    if frames is not None and (frames < 3 or frames % 2 == 0):
        raise UsageError(f"frames must be odd and at least 3, so that one is in the middle, not {frames}")
    pairs = _all_pairs(source) if source.is_dir() and not random else []
    if (random or pairs) and (frames or like or linear or not refine or flow != "dis"):
        raise UsageError("frames, like, flow, refine and linear apply to video, not to pairs or random conditions")

    results: Iterator[Outcome]
    if random:
        names = _picture_names(source)
        draws = {name: (path, partial(_draw, path, derive(seed, name))) for name, path in names.items()}
        results = _one_each(draws, output, overwrite, progress)
    elif pairs:
        fits = {pair.name: (pair.blur, partial(_fit, pair, chosen)) for pair in pairs}
        results = _one_each(fits, output, overwrite, progress)
    else:
        if like:
            require_apart(Path(like), output)
        known = _all_pairs(Path(like)) if like else None
        expose = Exposer(output, frames, known, choose_flow(flow, chosen), refine, linear, chosen, overwrite)
        results = expose(source, progress)
    outcomes = []
    for outcome in results:
        outcomes.append(outcome)
        on_outcome(outcome)
    return outcomes


def _all_pairs(folder: Path) -> list[Pair]:
    train, val, test = (find_pairs(folder, split) for split in get_args(Split))
    if unmatched := train.unmatched + val.unmatched + test.unmatched:
        raise UnsmearError(f"{len(set(unmatched))} files have no single partner, such as {unmatched[0]}")
    # RealBlur's names do not tell their split, and `pairs` must not borrow a test condition.
    held_out = [replace(pair, name=f"test/{pair.name}") for pair in test.pairs] if test.realblur else test.pairs
    return list(dict.fromkeys(train.pairs + val.pairs + held_out))


def _picture_names(source: Path) -> dict[str, Path]:
    if not source.is_dir():
        return {source.name: source}
    names = {pair.name: pair.sharp for pair in _all_pairs(source)}
    names = names or {path.relative_to(source).as_posix(): path for path in find_pictures(source)}
    if not names:
        raise UnsmearError(f"{source} holds no pictures")
    return names


def _one_each(
    work: Mapping[str, tuple[Path, Callable[[Path], None]]], output: Path, overwrite: bool, progress: Progress
) -> Iterator[Outcome]:
    written = set()
    for name, (source, write) in work.items():
        target = output / condition_name(name)
        try:
            if target in written:
                raise UnsmearError(f"its output, {target}, is also that of another picture")
            require_writable(target, overwrite)
            write(target)
            written.add(target)
            yield Outcome(source, target)
        except FAILURES as error:
            yield Outcome(source, target, cause(error))
        progress(1 / len(work))


def _draw(picture: Path, seed: int, target: Path) -> None:
    height, width = read_picture(picture).pixels.shape[:2]
    random_field(height, width, seed).save(target)


def _fit(pair: Pair, device: torch.device, target: Path) -> None:
    sharp, blurred = (read_image(path).mean(0)[None, None].to(device) for path in (pair.sharp, pair.blur))
    fit_field(sharp, blurred).save(target)
