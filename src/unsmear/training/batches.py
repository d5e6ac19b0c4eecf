"""The stream of batches. A step's batch depends only on the seed, the step and the process, so a run can resume."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from unsmear.data.crops import Crops, deepened, turned
from unsmear.data.lettering import draw_sign, mounted
from unsmear.data.triples import cut_triple
from unsmear.errors import UnsmearError
from unsmear.physics.seeds import derive
from unsmear.training.objective import Batch
from unsmear.training.recipe import Recipe
from unsmear.training.sources import Sources

_CACHE_BYTES = 4 * 2**30  # shared out among a process's loaders
_UPRIGHT, _MOUNTED = 0.85, 0.6  # shares of the signs
_GPU_CHUNK = 8  # steps whose crops are degraded together, to spread the cost of launching the simulator's kernels


@dataclass(frozen=True)
class Share:
    """One process's part of every batch."""

    rank: int = 0
    processes: int = 1


@dataclass(frozen=True)
class _Cut:
    """One step's crops as (n, side, side, C) uint16, not yet degraded. Crops with a condition are float32."""

    pairs: list[Tensor]
    sharp: list[Tensor]
    seeds: list[int]  # of the sharp crops
    signs: list[bool]  # whether each of those was drawn


class _Cutter(Dataset):
    def __init__(self, recipe: Recipe, sources: Sources, seed: int, share: Share, cache_bytes: int) -> None:
        self.recipe, self.sources, self.seed, self.share = recipe, sources, seed, share
        self.crops = Crops(cache_bytes)

    def __getitem__(self, step: int) -> _Cut | UnsmearError:
        try:
            return self._cut(step)
        except UnsmearError as error:  # raised from a worker, it would arrive wrapped in a traceback
            return error

    def _cut(self, step: int) -> _Cut:
        recipe, sources = self.recipe.at(step), self.sources
        side = recipe.crop + 2 * recipe.margin
        pairs, sharp, seeds, signs = [], [], [], []
        for row in range(self.share.rank, recipe.batch, self.share.processes):
            rng = np.random.default_rng(seed := derive(self.seed, "crop", step, row))
            if sources.pairs and (not sources.sharp or rng.random() < recipe.pair_share):
                pair = sources.draw_pair(rng)
                if recipe.reblurs:
                    pairs.append(cut_triple(self.crops, pair, sources.conditions[pair], recipe.crop, rng))
                else:
                    pairs.append(turned(self.crops.pair(pair, recipe.crop, rng), rng))
                continue
            signs.append(rng.random() < recipe.lettering)
            sharp.append(self._sign(side, rng) if signs[-1] else self._photograph(side, rng))
            seeds.append(seed)
        return _Cut(_stacked(pairs), _stacked(sharp), seeds, signs)

    def _photograph(self, side: int, rng: np.random.Generator) -> np.ndarray:
        path = self.sources.sharp[rng.integers(len(self.sources.sharp))].path
        return turned(self.crops.sharp(path, side, self.recipe.zoom, rng), rng)

    def _sign(self, side: int, rng: np.random.Generator) -> np.ndarray:
        sign = deepened(draw_sign(rng, side))
        sign = sign if rng.random() < _UPRIGHT else turned(sign, rng)
        return mounted(sign, self._photograph(side, rng), rng) if rng.random() < _MOUNTED else sign


def batches(
    recipe: Recipe, sources: Sources, seed: int, device: torch.device, first: int = 0, share: Share = Share()
) -> Iterator[Batch]:
    """This process's batches from step `first` on, without end."""
    on_cpu = device.type == "cpu"  # there, loaders would only take cores from the network
    workers = 0 if on_cpu else min(8, (os.cpu_count() or 1) // share.processes)
    chunk = 1 if on_cpu else _GPU_CHUNK
    cutter = _Cutter(recipe, sources, seed, share, _CACHE_BYTES // max(1, workers))
    first, shown = divmod(first, recipe.repeats)
    cuts = iter(DataLoader(cutter, None, sampler=count(first), num_workers=workers, generator=torch.Generator()))
    while True:
        for batch in _degrade(recipe, list(islice(cuts, chunk)), device):
            yield from [batch] * (recipe.repeats - shown)
            shown = 0


def _degrade(recipe: Recipe, cuts: list[_Cut], device: torch.device) -> Iterator[Batch]:
    for cut in cuts:
        if isinstance(cut, UnsmearError):
            raise cut
    made = torch.empty(0, 6, recipe.crop, recipe.crop, device=device)
    parameters = []
    if seeds := [seed for cut in cuts for seed in cut.seeds]:
        assert recipe.distribution
        sample = recipe.distribution(torch.cat([_pictures(x, device) for cut in cuts for x in cut.sharp]), seeds)
        inner = slice(recipe.margin, recipe.margin + recipe.crop)
        made = torch.cat([sample.degraded[..., inner, inner], sample.target[..., inner, inner]], 1)
        signs = (sign for cut in cuts for sign in cut.signs)
        parameters = [each | {"sign": sign} for each, sign in zip(sample.parameters, signs, strict=True)]
    drawn = iter(parameters)
    for cut, simulated in zip(cuts, made.split([len(cut.seeds) for cut in cuts]), strict=True):
        both = torch.cat([x for x in (simulated, *(_pictures(x, device) for x in cut.pairs)) if len(x)])
        labels = [recipe.labels(next(drawn) if row < len(simulated) else {}) for row in range(len(both))]
        degraded, target, *field = (x.contiguous(memory_format=torch.channels_last) for x in both.split(3, 1))
        yield Batch(degraded, target, torch.tensor(labels).to(device, non_blocking=True), *field)


def _stacked(crops: list[np.ndarray]) -> list[Tensor]:
    """One tensor, which crosses from a worker in shared memory, or none."""
    return [torch.from_numpy(np.stack(crops))] if crops else []


def _pictures(crops: Tensor, device: torch.device) -> Tensor:
    planes = crops.to(device).permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    return planes if crops.is_floating_point() else planes / 65535
