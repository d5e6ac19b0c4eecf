"""Optical flow by torchvision's RAFT (Teed and Deng 2020), as ID-Blau uses it."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.errors import UnsmearError, cause, needs_extra
from unsmear.models.published import read_weights

_ITERATIONS = 20
_SMALLEST = 128  # its correlation pyramid needs this many pixels a side


class Raft:
    """Called like `physics.flow.optical_flow`. Without a file, it downloads the FlyingThings weights once."""

    def __init__(self, weights: Path | None, device: torch.device) -> None:
        with needs_extra("train"):
            from torchvision.models.optical_flow import Raft_Large_Weights, raft_large

        if weights is None:
            try:
                state = Raft_Large_Weights.C_T_V1.get_state_dict(check_hash=True, weights_only=True)
            except (OSError, RuntimeError) as error:
                raise UnsmearError(f"cannot fetch RAFT's weights ({cause(error)}): name a file, or use dis") from error
        else:
            _, state = read_weights(weights)
        with torch.random.fork_rng([]):
            self.net, self.device = raft_large(), device
        try:
            self.net.load_state_dict(state)
        except RuntimeError as error:
            raise UnsmearError(f"{weights}: these are not the weights of torchvision's raft_large") from error
        self.net.eval().to(device)

    @torch.no_grad()
    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        height, width = first.shape[2:]
        below, right = (max(_SMALLEST - side, -side % 8) for side in (height, width))
        frames = (
            F.pad(2 * frame.expand(-1, 3, -1, -1) - 1, (0, right, 0, below), "replicate").to(self.device)
            for frame in (first, second)
        )
        return self.net(*frames, num_flow_updates=_ITERATIONS)[-1][..., :height, :width].to(first.device)
