"""Uncertainty pictures, for files or for a tensor."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from unsmear.errors import UsageError
from unsmear.jobs.batch import Outcome, process_pictures
from unsmear.jobs.plan import Task, has_result, names_a_file, plan_outputs
from unsmear.media.video import is_video
from unsmear.media.write import format_of
from unsmear.models.tiler import Progress
from unsmear.restoration.still import Restorer
from unsmear.restoration.uncertainty import SAMPLES, spread, spread_pictures, stochastic_model


def uncertainty(images: Tensor, *, samples: int = SAMPLES, model: Any = "vardiff", **settings: Any) -> Tensor:
    """How much `restore` varies with its seed, for float (B, C, H, W) pictures: a standard deviation, (B, 1, H, W)."""
    if images.ndim != 4 or images.shape[1] not in (1, 3) or not images.is_floating_point():
        raise UsageError(f"images must be a float (B, 1 or 3, H, W) tensor, not {images.dtype} {tuple(images.shape)}")
    return spread(Restorer(model=model, **settings), images, samples=samples)


def plan_uncertainty(
    inputs: Iterable[str | Path], output: str | Path, restorer: Restorer, restorations: list[Task], overwrite: bool
) -> list[Task]:
    """A task for each picture that is or will be restored. In a folder, the uncertainty pictures are PNG."""
    stochastic_model(restorer)
    if all(is_video(task.source) for task in restorations):
        raise UsageError("uncertainty is shown for pictures, not for videos")
    inputs = list(inputs)
    named = len(inputs) == 1 and names_a_file(output) and not Path(inputs[0]).is_dir()
    tasks = plan_outputs(inputs, output, tag="uncertainty", format=None if named else "png", overwrite=overwrite)
    if {task.target.resolve() for task in tasks} & {task.target.resolve() for task in restorations}:
        raise UsageError("the uncertainty and the restored picture need different outputs")
    pictures = (task for task in restorations if not is_video(task.source))
    wanted = {task.source for task in pictures if has_result(task.target, task.refusal)}
    return [replace(task, format=format_of(task.target)) for task in tasks if task.source in wanted]


def write_uncertainty(tasks: list[Task], restorer: Restorer, progress: Progress) -> Iterable[Outcome]:
    outcomes = process_pictures(tasks, partial(spread_pictures, restorer), progress=progress)
    return (replace(outcome, is_uncertainty=True) for outcome in outcomes)
