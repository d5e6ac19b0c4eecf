"""Optical flow by torchvision's RAFT (Teed and Deng 2020), as ID-Blau uses it."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.errors import UnsmearError, cause
from unsmear.models.published import read_weights

_ITERATIONS = 20
_SMALLEST = 128  # its correlation pyramid needs this many pixels a side
_MOST_PIXELS = 2**20  # the pyramid grows with their square: 1.4 GB here, and 90 GB for a 4K frame


class Raft:
    """Called like `physics.flow.optical_flow`. Without a file, it downloads the FlyingThings weights once."""

    def __init__(self, weights: Path | None, device: torch.device) -> None:
        from torchvision.models.optical_flow import Raft_Large_Weights, raft_large  # slow to import

        if weights is None:
            try:
                with redirect_stdout(sys.stderr):  # torch announces a download on stdout, which is for results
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
        size = first.shape[2:]
        if size.numel() <= _MOST_PIXELS:
            return self._flow(first, second)
        reduced = [max(1, int(side * (_MOST_PIXELS / size.numel()) ** 0.5)) for side in size]
        flow = self._flow(
            *(F.interpolate(frame, reduced, mode="bilinear", antialias=True) for frame in (first, second))
        )
        stretch = flow.new_tensor([size[1] / reduced[1], size[0] / reduced[0]]).view(2, 1, 1)
        return F.interpolate(flow * stretch, size, mode="bilinear")

    def _flow(self, first: Tensor, second: Tensor) -> Tensor:
        height, width = first.shape[2:]
        below, right = (max(_SMALLEST - side, -side % 8) for side in (height, width))
        frames = (
            F.pad(2 * frame.expand(-1, 3, -1, -1) - 1, (0, right, 0, below), "replicate").to(self.device)
            for frame in (first, second)
        )
        return self.net(*frames, num_flow_updates=_ITERATIONS)[-1][..., :height, :width].to(first.device)
