"""The public ways to restore: files and folders, or one picture of any type."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unsmear.errors import UnsmearError, UsageError
from unsmear.jobs.batch import Outcome, process_pictures, require_quality
from unsmear.jobs.plan import Task, has_result, plan_outputs
from unsmear.jobs.uncertainty import plan_uncertainty, write_uncertainty
from unsmear.jobs.video import restore_video
from unsmear.media.files import PICTURE_SUFFIXES
from unsmear.media.picture import Picture
from unsmear.media.pillow import from_image, to_image, with_info
from unsmear.media.video import VIDEO_SUFFIXES, is_video
from unsmear.models.model import Model
from unsmear.models.tiler import Progress, ignore
from unsmear.restoration.still import Restorer, Scale
from unsmear.restoration.uncertainty import SAMPLES


def restore_files(
    inputs: str | Path | Iterable[str | Path],
    output: str | Path | None = None,
    *,
    format: str | None = None,
    quality: int | None = None,
    overwrite: bool = False,
    uncertainty: str | Path | None = None,
    progress: Progress = ignore,
    on_outcome: Callable[[Outcome], None] | None = None,
    **settings: Any,
) -> list[Outcome]:
    """Restore files and folders as `unsmear restore` does. `settings` are those of `restore`.

    A file that fails does not raise: its `Outcome.error` says why. `progress` is called with each share of the work.
    `uncertainty` is a file or folder for pictures of where a diffusion model's results vary with the seed.
    """
    require_quality(quality)
    inputs = [inputs] if isinstance(inputs, str | Path) else list(inputs)
    suffixes = PICTURE_SUFFIXES | VIDEO_SUFFIXES
    tasks = plan_outputs(inputs, output, tag="restored", format=format, overwrite=overwrite, suffixes=suffixes)
    for task in tasks:
        if is_video(task.source) != is_video(task.target) and not task.source.is_dir():
            raise UsageError(
                f"a video gives a video and a picture a picture, so the output cannot be {task.target.name}; "
                "`unsmear stack` makes a still of a video"
            )
    restorer = Restorer(**settings)
    spreads = plan_uncertainty(inputs, uncertainty, restorer, tasks, overwrite) if uncertainty else []
    part = 1 / (1 + SAMPLES) if spreads else 1  # of the work
    outcomes: list[Outcome] = []

    def collect(stream: Iterable[Outcome]) -> None:
        for outcome in stream:
            outcomes.append(outcome)
            if on_outcome:
                on_outcome(outcome)

    collect(_restore_tasks(tasks, restorer, quality, lambda share: progress(part * share)))
    failed = {outcome.source for outcome in outcomes if not has_result(outcome.target, outcome.error)}
    spreads = [task for task in spreads if task.source not in failed]
    collect(write_uncertainty(spreads, restorer, lambda share: progress((1 - part) * share)))
    return outcomes


@overload
def restore(image: str | Path, kind: str = ..., **settings: Any) -> Path: ...
@overload
def restore[InMemory: (np.ndarray, Tensor, Image.Image)](
    image: InMemory, kind: str = ..., **settings: Any
) -> InMemory: ...
def restore(  # type: ignore[misc]
    image: Any,
    kind: str = "auto",
    *,
    model: str | Path | Model | None = None,
    strength: float = 1.0,
    scale: Scale = "auto",
    steps: int | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    output: str | Path | None = None,
    overwrite: bool = False,
) -> Any:
    """Remove motion blur or turbulence from a picture, and return the same type.

    Args:
        image: A PIL image, an (H, W) or (H, W, C) array, a (C, H, W) or (B, C, H, W) tensor, or a file's path,
            which may be a video's. Samples are uint8, uint16, or floats in [0, 1]. A second or fourth channel is
            alpha, and is kept.
        kind: What to remove: "motion", "turbulence" or "focus". "auto" finds out, and leaves a sharp picture unchanged.
        model: Another bundled model's name, a weights file, or what `load` returned.
        strength: From 0, which changes nothing, to 1.
        scale: Work at this multiple of the size. Below 1 reaches wider blur; the result keeps its size.
            "auto" measures the blur.
        steps: Sampling steps, for a diffusion model.
        seed: Chooses among a diffusion model's plausible results.
        device: "auto", "cpu", "cuda" or "mps".
        output: For a path, where to write. By default a.jpg gives a.restored.jpg. The written path is returned.
        overwrite: For a path, replace an existing output.
    """
    settings: dict[str, Any] = {"kind": kind, "model": model, "strength": strength, "scale": scale}
    settings |= {"steps": steps, "seed": seed, "device": device}
    if isinstance(image, str | Path):
        return _restore_path(Path(image), output, overwrite, settings)
    if output is not None:
        raise UsageError("output applies only when the picture is given as a path")
    restorer = Restorer(**settings)
    if isinstance(image, Tensor):
        return _restore_tensor(image, restorer)
    if isinstance(image, np.ndarray):
        [result] = restorer.pictures([Picture.from_array(image)])
        samples = result.array().reshape(image.shape)
        return samples.astype(image.dtype, copy=np.may_share_memory(samples, image))
    if isinstance(image, Image.Image):
        [result] = restorer.pictures([from_image(image)])
        return with_info(to_image(result.array(), cmyk=image.mode == "CMYK"), of=image)
    raise TypeError(f"image must be a path, a PIL image, an array or a tensor, not {type(image).__name__}")


def _restore_tasks(tasks: list[Task], restorer: Restorer, quality: int | None, progress: Progress) -> Iterator[Outcome]:
    """In order. Each run of pictures is one batch."""

    def advance(files: int, share: float) -> None:
        progress(share * files / len(tasks))

    for videos, group in groupby(tasks, lambda task: is_video(task.source)):
        run = list(group)
        if videos:
            yield from (restore_video(task, restorer, partial(advance, 1)) for task in run)
        else:
            yield from process_pictures(
                run, restorer.noted_pictures, quality=quality, progress=partial(advance, len(run))
            )


def _restore_path(path: Path, output: str | Path | None, overwrite: bool, settings: dict[str, Any]) -> Path:
    if path.is_dir():
        raise UsageError(f"{path} is a folder: use unsmear.restore_files")
    [outcome] = restore_files(path, output, overwrite=overwrite, **settings)
    if outcome.error:
        raise UnsmearError(f"{path}: {outcome.error}")
    for loss in outcome.losses:
        warnings.warn(f"{path}: {loss}", stacklevel=3)
    return outcome.target


def _restore_tensor(images: Tensor, restorer: Restorer) -> Tensor:
    if images.ndim not in (3, 4) or images.shape[-3] > 4 or not images.numel():
        raise UsageError(f"a tensor is (C, H, W) or (B, C, H, W) with 1 to 4 channels, not {tuple(images.shape)}")
    if not images.is_floating_point() and images.dtype not in (torch.uint8, torch.uint16):
        raise UsageError(f"samples must be uint8, uint16 or floating point, not {images.dtype}")
    batch = images.detach().reshape(-1, *images.shape[-3:])
    colours = 3 if batch.shape[1] >= 3 else 1
    if images.is_floating_point():
        restored = restorer(batch[:, :colours])
    else:
        white = torch.iinfo(images.dtype).max
        restored = restorer(batch[:, :colours].float() / white).mul_(white).round_().to(images.dtype)
    return torch.cat([restored, batch[:, colours:]], 1).reshape(images.shape)
