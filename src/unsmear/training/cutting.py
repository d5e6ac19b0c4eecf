"""The part of a batch that needs the CPU: cutting crops, drawing signs and coding frames. A GPU's loaders do it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from unsmear.data.crops import Crops, deepened, turned
from unsmear.data.lettering import draw_sign, mounted
from unsmear.data.streaming import through_codec
from unsmear.data.triples import cut_triple
from unsmear.errors import UnsmearError
from unsmear.physics.seeds import derive
from unsmear.training.recipe import Recipe
from unsmear.training.sources import Sources

_UPRIGHT, _MOUNTED = 0.85, 0.6  # shares of the signs


@dataclass(frozen=True)
class Share:
    """One process's part of every batch."""

    rank: int = 0
    processes: int = 1


@dataclass(frozen=True)
class Cut:
    """One step's crops. Each list of tensors holds one (n, side, side, C) or none, as uint16 or float32."""

    sharp: list[Tensor]  # not yet degraded
    seeds: list[int]  # of those
    signs: list[bool]  # whether each was drawn
    pairs: list[Tensor]  # degraded beside target, and a reblurrer's condition
    parameters: list[dict[str, Any]]  # of those; empty for a pair from disk

    def pin_memory(self) -> "Cut":
        return replace(self, sharp=[x.pin_memory() for x in self.sharp], pairs=[x.pin_memory() for x in self.pairs])


class Cutter(Dataset):
    def __init__(self, recipe: Recipe, sources: Sources, seed: int, share: Share, cache_bytes: int) -> None:
        self.recipe, self.sources, self.seed, self.share = recipe, sources, seed, share
        self.crops = Crops(cache_bytes)

    def __getitem__(self, step: int) -> Cut | UnsmearError:
        try:
            return self._cut(step)
        except UnsmearError as error:  # raised from a worker, it would arrive wrapped in a traceback
            return error

    def _cut(self, step: int) -> Cut:
        recipe, sources = self.recipe.at(step), self.sources
        side = recipe.crop + 2 * recipe.margin
        sharp, seeds, signs, pairs, parameters = [], [], [], [], []
        for row in range(self.share.rank, recipe.batch, self.share.processes):
            rng = np.random.default_rng(seed := derive(self.seed, "crop", step, row))
            if sources.pairs and (not sources.sharp or rng.random() < recipe.pair_share):
                pairs.append(self._pair(recipe.crop, rng))
                parameters.append(dict[str, Any]())
                continue
            sign = rng.random() < recipe.lettering
            crop = self._sign(side, rng) if sign else self._photograph(side, rng)
            if rng.random() < recipe.coded:
                pair, drawn = self._coded(crop, seed)
                pairs.append(pair)
                parameters.append(drawn | {"sign": sign})
            else:
                sharp.append(crop)
                seeds.append(seed)
                signs.append(sign)
        return Cut(_stacked(sharp), seeds, signs, _stacked(pairs), parameters)

    def _pair(self, side: int, rng: np.random.Generator) -> np.ndarray:
        pair = self.sources.draw_pair(rng)
        if self.recipe.reblurs:
            return cut_triple(self.crops, pair, self.sources.conditions[pair], side, rng)
        return turned(self.crops.pair(pair, side, rng), rng)

    def _photograph(self, side: int, rng: np.random.Generator) -> np.ndarray:
        path = self.sources.sharp[rng.integers(len(self.sources.sharp))].path
        return turned(self.crops.sharp(path, side, self.recipe.zoom, rng), rng)

    def _sign(self, side: int, rng: np.random.Generator) -> np.ndarray:
        sign = deepened(draw_sign(rng, side))
        sign = sign if rng.random() < _UPRIGHT else turned(sign, rng)
        return mounted(sign, self._photograph(side, rng), rng) if rng.random() < _MOUNTED else sign

    def _coded(self, crop: np.ndarray, seed: int) -> tuple[np.ndarray, dict[str, Any]]:
        assert self.recipe.distribution
        sample = self.recipe.distribution(as_pictures(_stacked([crop])[0], torch.device("cpu")), [seed])
        degraded, target = (self.recipe.without_margin(x) for x in (sample.degraded, sample.target))
        pair = torch.cat([through_codec(degraded, seed), target], 1)
        return pair[0].clamp(0, 1).mul(65535).round().permute(1, 2, 0).numpy().astype(np.uint16), sample.parameters[0]


def as_pictures(crops: Tensor, device: torch.device) -> Tensor:
    """A cut's tensor as float32 (n, C, side, side)."""
    planes = crops.to(device, non_blocking=device.type == "cuda").permute(0, 3, 1, 2)
    planes = planes.to(torch.float32, memory_format=torch.contiguous_format)
    return planes if crops.is_floating_point() else planes / 65535


def _stacked(crops: list[np.ndarray]) -> list[Tensor]:
    """One tensor, which crosses from a worker in shared memory, or none."""
    return [torch.from_numpy(np.stack(crops))] if crops else []
