"""A batch of training pairs, and the dice that choose each pair's parameters."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Degraded:
    """What a distribution makes of (B, C, H, W) sharp pictures. Both tensors have that shape."""

    degraded: Tensor
    target: Tensor  # what a restorer should answer
    parameters: list[dict[str, Any]]  # what was drawn for each picture, ready for JSON


Distribution = Callable[[Tensor, Sequence[int]], Degraded]  # from sharp pictures and a seed for each


class Dice:
    """Random numbers for a batch, in which each picture's depend only on its own seed.

    Every throw is a CPU tensor of shape (B, *shape). Dice for different purposes are independent.
    """

    def __init__(self, seeds: Sequence[int], purpose: str) -> None:
        self._generators = [np.random.default_rng([seed % 2**64, zlib.crc32(purpose.encode())]) for seed in seeds]

    def uniform(self, low: float = 0, high: float = 1, shape: tuple[int, ...] = ()) -> Tensor:
        return torch.from_numpy(self._shares(shape) * np.float32(high - low) + np.float32(low))

    def log_uniform(self, low: float, high: float) -> Tensor:
        """A range that starts at 0 has no logarithm, and is drawn evenly."""
        if low == 0:
            return self.uniform(low, high)
        return self.uniform(math.log(low), math.log(high)).exp().clamp(low, high)

    def normal(self, shape: tuple[int, ...] = ()) -> Tensor:
        throws = [generator.standard_normal(shape or None) for generator in self._generators]
        return torch.from_numpy(np.array(throws, np.float32))

    def chance(self, probability: float) -> Tensor:
        """True for about this share of the pictures."""
        return torch.from_numpy(self._shares() < np.float32(probability))

    def seeds(self) -> list[int]:
        """A fresh seed for each picture."""
        return [int(generator.integers(2**53)) for generator in self._generators]  # 53 bits survive JSON

    def _shares(self, shape: tuple[int, ...] = ()) -> np.ndarray:
        """On so few numbers, NumPy's arithmetic takes a fraction of torch's time."""
        return np.array([generator.random(shape or None) for generator in self._generators], np.float32)


def records(**columns: Tensor | Sequence[Any]) -> list[dict[str, Any]]:
    """Turn columns with one entry a picture into one JSON-ready dictionary a picture."""
    lists = [column.tolist() if isinstance(column, Tensor) else column for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]
