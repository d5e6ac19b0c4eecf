"""What every restoration model offers, and the plainest one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from unsmear.errors import UsageError
from unsmear.models.tiler import Progress, Tiler, ignore
from unsmear.nets.unet import DEPTHS_DOWN, DEPTHS_UP, WIDTHS, UNet


@dataclass(frozen=True)
class Run:
    """How one restoration is carried out."""

    tiler: Tiler
    seeds: Sequence[int]  # one a picture
    steps: int | None = None  # None is the model's own choice
    progress: Progress = ignore


class Model(nn.Module):
    """A network with its sampler. `config` holds the constructor's arguments, and `card` the weights' origin."""

    architecture: ClassVar[str]
    step_range: ClassVar[range] = range(1, 2)
    stochastic: ClassVar[bool] = False  # whether the seed changes the result
    varied_steps: ClassVar[int | None] = None  # the fewest steps at which it changes it much, if not the default

    def __init__(self, **config: Any) -> None:
        super().__init__()
        self.config = config
        self.card: dict[str, Any] = {}

    def check_steps(self, steps: int | None) -> None:
        if steps is not None and steps not in self.step_range:
            allowed = f"from 1 to {self.step_range[-1]}" if len(self.step_range) > 1 else "1"
            raise UsageError(f"steps must be {allowed} for this model, not {steps}")

    def restore(self, images: Tensor, run: Run) -> Tensor:
        """Float32 (B, 3, H, W) in [0, 1], of any size, to a new tensor of the same, unclamped."""
        raise NotImplementedError


class FastRestorer(Model):
    """One pass of the U-Net. Calling it runs the network whole, with gradients."""

    architecture = "unet"

    def __init__(
        self,
        widths: Sequence[int] = WIDTHS,
        down: Sequence[int] = DEPTHS_DOWN,
        up: Sequence[int] = DEPTHS_UP,
    ) -> None:
        super().__init__(widths=list(widths), down=list(down), up=list(up))
        self.net = UNet(widths, down, up)

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)

    def restore(self, images: Tensor, run: Run) -> Tensor:
        return run.tiler(self.net, images, run.progress)
