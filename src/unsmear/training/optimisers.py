"""The optimisers that recipes name. A group's "boost" multiplies the scheduled rate."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from unsmear.models.devices import has_bfloat16
from unsmear.training.objective import Objective


class Muon(Optimizer):
    """Nesterov momentum whose update is made orthogonal (Jordan et al. 2024), and scaled to the size of Adam's.

    torch.optim.Muon takes matrices only, one at a time. This takes convolutions, all those of one shape together.
    """

    def __init__(self, weights: Iterable[Tensor]) -> None:
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        super().__init__([{"params": same} for same in by_shape.values()], {"lr": 0.0, "weight_decay": 0.03})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            gradient = torch.stack([weight.grad for weight in weights]).flatten(2)
            momentum = self.state[weights[0]].setdefault("momentum", torch.zeros_like(gradient)).lerp_(gradient, 0.05)
            update = _orthogonalised(gradient.lerp_(momentum, 0.95)).reshape(len(weights), *weights[0].shape)
            update = update * (0.2 * max(gradient.shape[1:]) ** 0.5 * group["lr"])  # the rate may be a tensor
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(weights, update.unbind())


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Push every singular value of (N, rows, columns) towards 1, by five quintic Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if has_bfloat16(x.device) else x
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()


def trainable(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def adam(objective: Objective) -> list[Optimizer]:
    return [torch.optim.Adam(trainable(objective), fused=True)]


def muon_and_adam(objective: Objective, boost: float = 1) -> list[Optimizer]:
    """Muon for the U-Net's inner convolutions and Adam for the rest. `boost` speeds the side networks."""
    net = objective.model.get_submodule("net")
    inner = [p for name, p in net.named_parameters() if p.ndim == 4 and not name.startswith(("stem", "head"))]
    main = [p for name, p in objective.model.named_parameters() if name.startswith(("net.", "guide."))]
    outer = [p for p in main if p not in set(inner)]
    others = [p for p in trainable(objective) if p not in set(main)]
    groups: list[dict[str, Any]] = [{"params": outer}, {"params": others, "boost": boost}]
    return [Muon(inner), torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)]
