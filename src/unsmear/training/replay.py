"""A whole training step as one CUDA graph. Otherwise a small network waits for Python to launch its kernels."""

import gc
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer

from unsmear.training.objective import Batch

_REHEARSALS = 3  # compiling, cuDNN's search and the optimisers' first allocations cannot be recorded


class Replay:
    """Calls `step` with a batch and a learning rate. After the first few calls, it replays a recording of one.

    Batches must keep their shape, and each call overwrites the losses that the last returned.
    """

    def __init__(self, step: Callable[[Batch, Tensor], dict[str, Tensor]], optimisers: Sequence[Optimizer]) -> None:
        self._step, self._optimisers = step, optimisers
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self._rate, self._calls = torch.zeros((), device="cuda"), 0

    def __call__(self, batch: Batch, rate: float) -> dict[str, Tensor]:
        self._rate.fill_(rate)
        self._calls += 1
        if self._calls <= _REHEARSALS:
            return self._rehearse(batch)
        if self._calls == _REHEARSALS + 1:
            self._record(batch)
        for recorded, given in zip(vars(self._batch).values(), vars(batch).values(), strict=True):
            recorded.copy_(given)
        self._graph.replay()
        return self._losses

    def _rehearse(self, batch: Batch) -> dict[str, Tensor]:
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            losses = self._step(batch, self._rate)
        torch.cuda.synchronize()
        return losses

    def _record(self, batch: Batch) -> None:
        gc.collect()  # an earlier run's graph still holds its memory
        self._batch = Batch(*(part.clone() for part in vars(batch).values()))
        groups = [group for optimiser in self._optimisers for group in optimiser.param_groups]
        for group in groups:
            group["capturable"] = True
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):  # loaders go on
            self._losses = self._step(self._batch, self._rate)
        for group in groups:  # a checkpoint may be resumed on any device
            group["capturable"] = False
