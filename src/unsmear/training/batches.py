"""The stream of batches. A step's batch depends only on the seed, the step and the process, so a run can resume."""

import os
import sys
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from unsmear.errors import UnsmearError
from unsmear.streams import lean_pool
from unsmear.training.cutting import Cut, Cutter, Share, as_pictures
from unsmear.training.objective import Batch
from unsmear.training.recipe import Recipe
from unsmear.training.sources import Sources

_CACHE_BYTES, _LOADER_CACHE_BYTES = 4 * 2**30, 600 * 2**20
_MOST_LOADERS = 14
# Python's default would have each loader import torch and run the caller's script again.
_LOADER_START = "fork" if sys.platform == "linux" else None
_GPU_CHUNK_PIXELS = 2**25  # degraded together, to spread the cost of launching the simulator's kernels
_GPU_CHUNK_STEPS = 24
_SIMULATOR_BYTES, _SIMULATOR_SHARE = 260, 0.2  # the most that it takes for a pixel; of a GPU's memory
_PIXELS_AT_ONCE = 2**22  # where the memory is shared with the system
_WHOLE = Share()

Chunk = list[tuple[Batch, Tensor]]  # batches, each with a (B,) mask of its signs


def batches(
    recipe: Recipe, sources: Sources, seed: int, device: torch.device, first: int = 0, share: Share = _WHOLE
) -> Iterator[Batch]:
    """This process's batches from step `first` on, without end."""
    on_cpu, on_cuda = device.type == "cpu", device.type == "cuda"
    # On the CPU, loaders would only take cores from the network.
    on_this_machine = int(os.environ.get("LOCAL_WORLD_SIZE", share.processes))
    loaders = 0 if on_cpu else min(_MOST_LOADERS, (os.cpu_count() or 1) // on_this_machine)
    pixels = recipe.batch * (recipe.crop + 2 * recipe.margin) ** 2
    together = 1 if on_cpu else min(_GPU_CHUNK_STEPS, max(1, _GPU_CHUNK_PIXELS // pixels))
    turns = 1 if on_cpu else recipe.turns
    cutter = Cutter(recipe, sources, seed, share, _LOADER_CACHE_BYTES if loaders else _CACHE_BYTES)
    begun, shown = divmod(first, together * turns * recipe.repeats)
    steps = count(begun * together)
    cuts = iter(
        DataLoader(
            cutter,
            None,
            sampler=steps,
            num_workers=loaders,
            pin_memory=on_cuda,
            generator=torch.Generator(),
            multiprocessing_context=_LOADER_START if loaders else None,
        )
    )
    chunks = (list(_degrade(recipe, list(islice(cuts, together)), device)) for _ in count())
    for chunk in _made_meanwhile(chunks, device) if on_cuda else chunks:
        views = (_turned(batch, signs, turn) if turn else batch for turn in range(turns) for batch, signs in chunk)
        yield from islice((view for view in views for _ in range(recipe.repeats)), shown, None)
        shown = 0


def _made_meanwhile(chunks: Iterator[Chunk], device: torch.device) -> Iterator[Chunk]:
    """Make each chunk while the last is learned from, on a stream of its own: the simulators often wait for theirs."""
    learning, simulating = torch.cuda.current_stream(device), torch.cuda.Stream(device, priority=-1)

    def make() -> Chunk:
        with torch.cuda.stream(simulating):
            chunk = next(chunks)
        simulating.synchronize()
        for part in (part for batch, signs in chunk for part in (signs, *vars(batch).values()) if part.is_cuda):
            part.record_stream(learning)
        return chunk

    with lean_pool(1) as pool:  # the loaders have the cores
        pool.submit(torch.cuda.set_device, learning.device)  # a new thread is on the first GPU
        coming = pool.submit(make)
        while True:
            chunk, coming = coming.result(), pool.submit(make)
            yield chunk


def _degrade(recipe: Recipe, cuts: list[Cut], device: torch.device) -> Iterator[tuple[Batch, Tensor]]:
    for cut in cuts:
        if isinstance(cut, UnsmearError):
            raise cut
    made, parameters = _simulate(recipe, cuts, device)
    drawn, on_cuda = iter(parameters), device.type == "cuda"  # MPS could read a tensor after it was freed
    for cut, simulated in zip(cuts, made.split([len(cut.seeds) for cut in cuts]), strict=True):
        both = torch.cat([x for x in (simulated, *(as_pictures(x, device) for x in cut.pairs)) if len(x)])
        rows = [next(drawn) | {"sign": sign} for sign in cut.signs] + cut.parameters
        labels = torch.tensor([recipe.labels(each) for each in rows]).to(device, non_blocking=on_cuda)
        degraded, target, *field = (_channels_last(x) for x in both.split(3, 1))
        signs = torch.tensor([each.get("sign", False) for each in rows]).to(device, non_blocking=on_cuda)
        yield Batch(degraded, target, labels, *field), signs


def _simulate(recipe: Recipe, cuts: list[Cut], device: torch.device) -> tuple[Tensor, list[dict[str, Any]]]:
    """Degraded beside target for every sharp crop, as many at once as the device has room for, and what was drawn."""
    made, parameters = [torch.empty(0, 6, recipe.crop, recipe.crop, device=device)], []
    if seeds := [seed for cut in cuts for seed in cut.seeds]:
        assert recipe.distribution
        sharp = torch.cat([as_pictures(x, device) for cut in cuts for x in cut.sharp])
        at_once = max(1, _room_in_pixels(device) // sharp[0, 0].numel())
        for first in range(0, len(seeds), at_once):
            sample = recipe.distribution(sharp[first : first + at_once], seeds[first : first + at_once])
            made.append(torch.cat([recipe.without_margin(sample.degraded), recipe.without_margin(sample.target)], 1))
            parameters += sample.parameters
    return torch.cat(made), parameters


def _room_in_pixels(device: torch.device) -> int:
    if device.type != "cuda":
        return _PIXELS_AT_ONCE
    return int(torch.cuda.get_device_properties(device).total_memory * _SIMULATOR_SHARE / _SIMULATOR_BYTES)


def _turned(batch: Batch, signs: Tensor, turn: int) -> Batch:
    """Mirrored in a diagonal for an odd `turn`, and upside down from 2 on. Signs stay legible."""

    def turned(pictures: Tensor) -> Tensor:
        flipped = pictures.flip(2, 3) if turn > 1 else pictures
        return _channels_last(torch.where(signs.view(-1, 1, 1, 1), pictures, flipped.mT if turn % 2 else flipped))

    return Batch(turned(batch.degraded), turned(batch.target), batch.labels)


def _channels_last(pictures: Tensor) -> Tensor:
    return pictures.contiguous(memory_format=torch.channels_last)
