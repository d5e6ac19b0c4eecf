"""Folders of pictures in, a training run out."""

import atexit
import gc
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import torch

from unsmear.errors import UnsmearError, UsageError, needs_extra
from unsmear.media.drafts import remove_drafts
from unsmear.models.devices import choose_device
from unsmear.models.tiler import Progress, ignore
from unsmear.models.weights import checksum, load
from unsmear.training.checkpoint import CHECKPOINT, Settings, load_checkpoint
from unsmear.training.sources import Sources, find_conditioned_sources, find_sources

with needs_extra("train"):
    from accelerate import Accelerator, PartialState

    from unsmear.training.loop import MODEL, Loop
    from unsmear.training.trainer import Trainer


def train(
    recipe: str,
    data: str | Path | Iterable[str | Path],
    output: str | Path,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    anneal: bool = False,
    start: str | Path | None = None,
    batch: int | None = None,
    crop: int | None = None,
    rate: float | None = None,
    width: float | None = None,
    pair_share: float | None = None,
    seed: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    save_seconds: float = 120,
    device: str = "auto",
    progress: Progress = ignore,
    say: Callable[[str], None] | None = None,
) -> Path:
    """Train as `unsmear train` does, and return the path of the model. `start` is its --from.

    `say` is given lines about the data, some that start with "warning:", and one for each validation.
    """
    run = Path(output)
    start = str(start) if start else None
    settings = Settings(recipe, steps, minutes, anneal or None, start, batch, crop, rate, width, seed, pair_share)
    state = None
    if resume:
        stored, state = load_checkpoint(run)
        settings = stored.resumed_with(settings)
    elif not overwrite and ((run / CHECKPOINT).exists() or (run / MODEL).exists()):
        raise UnsmearError(f"{run} holds a run already: --resume continues it, and --overwrite replaces it")
    applied = settings.applied()
    if settings.steps and settings.steps > applied.steps:
        remedy = f"start a new run --from {run}" if resume else "add --anneal to stretch it"
        raise UsageError(f"steps is past the end of this recipe's schedule, {applied.steps}: {remedy}")

    folders = [Path(folder) for folder in ([data] if isinstance(data, str | Path) else data)]
    training, held_out = (find_conditioned_sources if applied.reblurs else find_sources)(folders)
    if training.sharp and not applied.distribution:
        loose = training.sharp[0].path
        raise UsageError(f"recipe {recipe} learns from pairs, not from sharp pictures alone, such as {loose}")
    if not applied.pair_share and not (training.sharp and held_out.sharp):
        raise UsageError(f"recipe {recipe} learns from sharp pictures, at least two, not from pairs")
    if applied.needs_sharp and not training.sharp and not resume:
        raise UsageError(f"recipe {recipe} needs sharp pictures: add a folder of them, or use recipe {applied.kind}")
    if not applied.pair_share and (count := len(training.pairs) + len(held_out.pairs)):
        left_out = [*training.left_out, f"{count} pairs, since recipe {recipe} learns from sharp pictures"]
        training, held_out = replace(training, idle_pairs=True, left_out=left_out), replace(held_out, idle_pairs=True)
    chosen = choose_device(device)
    if chosen.index:  # accelerate gives each process the GPU of its rank
        raise UsageError(f"device cannot be {device} in training: set CUDA_VISIBLE_DEVICES={chosen.index} instead")
    accelerator = Accelerator(cpu=chosen.type == "cpu", mixed_precision="no")  # the trainer autocasts
    if accelerator.device.type != chosen.type:  # accelerate keeps the first device of a process for good
        raise UsageError(f"device cannot change from {accelerator.device.type} to {chosen.type}: start a new process")
    if accelerator.num_processes > 1:
        atexit.register(_leave_process_group)
    for size in (applied.batch, *(phase.batch for phase in applied.phases)):
        if size % accelerator.num_processes:
            raise UsageError(f"batch must be a multiple of the {accelerator.num_processes} processes, not {size}")

    def tell(line: str) -> None:
        if say and accelerator.is_main_process:
            say(line)

    # The trainer seeds the global generators at every step; the caller's own are put back afterwards.
    with torch.random.fork_rng([accelerator.device] if accelerator.device.type == "cuda" else []):
        if not resume and seed is None and applied.start:
            settings = replace(settings, seed=_seed_from(applied.start))
        trainer = Trainer(applied, settings.seed or 0, accelerator, state)
        accelerator.wait_for_everyone()  # every process has looked at the folder before one writes to it
        if accelerator.is_main_process:
            remove_drafts(run)
        tell(f"training on {training}; validating on {held_out}")
        for unused in training.left_out:
            tell(f"left out: {unused}")
        for doubt in _doubts(settings, training):
            tell(f"warning: {doubt}")
        if accelerator.device.type == "cuda" and not trainer.is_compiled:
            tell("training will be slower: torch.compile needs Triton, a C compiler and Python's headers")
        Loop(trainer, settings, training, held_out, run, save_seconds, progress, tell)()
    accelerator.wait_for_everyone()
    return run / MODEL


def _doubts(settings: Settings, training: Sources) -> Iterator[str]:
    if settings.anneal and not (settings.steps or settings.minutes):
        yield "--anneal has no effect without --steps: the recipe's whole schedule runs"
    if settings.pair_share and not (training.sharp and training.pairs):
        yield "--pair-share has no effect unless there are both sharp pictures and pairs"
    if settings.applied().needs_sharp and not training.sharp:
        yield f"without sharp pictures, recipe {settings.recipe} is plain fine-tuning"


def _seed_from(start: str) -> int:
    """With one fixed seed, a run would repeat the batches of the one that it continues."""
    with warnings.catch_warnings(action="ignore"):  # the trainer loads the weights too, and warns
        return int(checksum(load(start).state_dict()), 16)


def _leave_process_group() -> None:
    """Gloo's threads abort the process if they still hold a tensor when Python shuts down, so end them before."""
    gc.collect()  # a finished run's wrapper keeps the group alive
    PartialState().destroy_process_group()
