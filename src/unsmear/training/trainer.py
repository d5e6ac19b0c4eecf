"""The state of a run, and one step of it."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor

from unsmear.errors import UsageError
from unsmear.models.devices import fastest_precision, make_channels_last
from unsmear.models.model import Model
from unsmear.models.weights import build, load
from unsmear.physics.seeds import derive
from unsmear.training.objective import Batch
from unsmear.training.recipe import Recipe
from unsmear.training.replay import Replay


class Trainer:
    def __init__(self, recipe: Recipe, seed: int, accelerator: Accelerator, state: dict[str, Any] | None) -> None:
        """Start a run, or take up `state`, which `state_dict` made."""
        self.recipe, self.seed, self.accelerator = recipe, seed, accelerator
        self.step, self.seconds = 0, 0.0
        torch.manual_seed(derive(seed, "weights"))
        start: Model | None
        if state:  # the starting weights may be gone by now
            start = build(state["architecture"], state["config"])
            self.origin = state["origin"]
        else:
            start = load(recipe.start) if recipe.start else None
            self.origin = start.card if start else None
        self.objective = recipe.objective(start, recipe.width).train()
        if recipe.crop % self.objective.multiple:
            raise UsageError(f"crop must be a multiple of {self.objective.multiple}, not {recipe.crop}")
        make_channels_last(self.objective.to(accelerator.device))
        self.average = copy.deepcopy(self.objective.model).requires_grad_(False).eval()
        self._weights: list[Tensor] = list(self.objective.model.parameters())
        self._averages: list[Tensor] = list(self.average.parameters())
        self.optimisers = recipe.optimisers(self.objective)
        if state:
            self._load(state)
        self._forward = accelerator.prepare(self.objective)
        self._take_step: Callable[[Batch, float], dict[str, Tensor]] = self._descend
        self.is_compiled = accelerator.device.type == "cuda" and _can_compile(accelerator.device)
        if self.is_compiled:
            self._forward = torch.compile(self._forward)
        if accelerator.device.type == "cuda":
            torch.backends.cudnn.benchmark = True
            if self.objective.replayable and not recipe.phases and accelerator.num_processes == 1:
                self._take_step = Replay(self._descend, self.optimisers)

    def learn(self, batch: Batch, elapsed: float) -> dict[str, Tensor]:
        """Take one step, at the share `elapsed` of the schedule, and return its losses without waiting for them."""
        torch.manual_seed(derive(self.seed, "step", self.step, self.accelerator.process_index))
        losses = self._take_step(batch, self.recipe.rate_at(self.step, elapsed))
        self.step += 1
        decay = min(self.recipe.ema, self.step / (self.step + 9))  # a young average must forget its random start
        with torch.no_grad():
            torch._foreach_lerp_(self._averages, self._weights, 1 - decay)
        return dict(zip(losses, torch.stack(list(losses.values())), strict=True))

    def _descend(self, batch: Batch, rate: float | Tensor) -> dict[str, Tensor]:
        with fastest_precision(self.accelerator.device):
            losses = self._forward(batch)
        self.accelerator.backward(losses["loss"])
        if self.recipe.clip:
            torch.nn.utils.clip_grad_norm_(self._weights, self.recipe.clip)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate * group.get("boost", 1)
            optimiser.step()
            optimiser.zero_grad()
        return {name: loss.detach().float() for name, loss in losses.items()}

    def is_finite(self) -> bool:
        return all(parameter.isfinite().all() for parameter in self.objective.parameters())

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "seconds": self.seconds,
            "architecture": self.average.architecture,
            "config": self.average.config,
            "origin": self.origin,
            "objective": {name: x for name, x in self.objective.state_dict().items() if not self._is_borrowed(name)},
            "average": self.average.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self.optimisers],
        }

    def _load(self, state: dict[str, Any]) -> None:
        self.step, self.seconds = state["step"], state["seconds"]
        borrowed = {name: x for name, x in self.objective.state_dict().items() if self._is_borrowed(name)}
        self.objective.load_state_dict(borrowed | state["objective"])
        self.average.load_state_dict(state["average"])
        for optimiser, saved in zip(self.optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)

    def _is_borrowed(self, name: str) -> bool:
        """Whether a tensor belongs to a frozen, pretrained part of the loss, which a checkpoint need not repeat."""
        part = getattr(self.objective, owner := name.partition(".")[0])
        frozen = isinstance(part, torch.nn.Module) and not any(weight.requires_grad for weight in part.parameters())
        return frozen and owner not in self.objective.own_frozen_parts


def _can_compile(device: torch.device) -> bool:
    """Windows and old cards lack Triton, and a slim container lacks the C compiler that it calls."""
    try:
        torch.compile(lambda values: values + 1)(torch.zeros(2, device=device))
    except RuntimeError:
        return False
    return True
