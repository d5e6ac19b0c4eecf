"""Models that blur a sharp picture along a motion field: ID-Blau's, its ablation, and the fast one."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from unsmear.diffusion.samplers import ddim
from unsmear.diffusion.schedule import alpha_bars, linear_betas
from unsmear.errors import UsageError
from unsmear.models.model import Model, Run
from unsmear.nets.id_blau import IdBlauNet
from unsmear.nets.reblur import ReblurNet
from unsmear.nets.unet import pad_to_multiple
from unsmear.physics.motion import MotionBlur
from unsmear.physics.motion_field import MotionField
from unsmear.physics.seeds import generators, normals

WIDTHS = (32, 48, 64)  # of the bundled reblurrer
FULL_MAGNITUDE = 147  # pixels at which ID-Blau's condition z reaches 1
ADDS_BLUR = "this model adds blur: give it to `unsmear simulate motion` or `unsmear pairs`"


def condition_planes(field: Tensor) -> Tensor:
    """C = (u/r, v/r, z), from the (B, 3, H, W) planes of a `MotionField`."""
    return torch.cat([field[:, :2], (field[:, 2:] / FULL_MAGNITUDE).clamp(max=1)], 1)


def physical_blur(sharp: Tensor, field: MotionField) -> Tensor:
    """Straight streaks along the field, averaged as sRGB values like the GoPro set's."""
    return MotionBlur(field=field, linear=False)(sharp)


class Reblurrer(Model):
    def restore(self, images: Tensor, run: Run) -> Tensor:
        raise UsageError(ADDS_BLUR)

    @torch.no_grad()
    def reblur(self, sharp: Tensor, field: MotionField, run: Run) -> Tensor:
        """Blur float32 (B, 3, H, W) in [0, 1], of any size, along one field or a batch of them."""
        self.check_steps(run.steps)
        MotionBlur(field=field).motion(sharp)  # refuses a field of another size
        field = MotionField(field.planes.to(sharp).expand(len(sharp), -1, -1, -1))
        return self._reblur(sharp, field, run).clamp_(0, 1)

    def _reblur(self, sharp: Tensor, field: MotionField, run: Run) -> Tensor:
        raise NotImplementedError


class IdBlau(Reblurrer):
    """The paper's diffusion model. Calling it predicts the noise in B_t, with gradients."""

    architecture = "id-blau"
    step_range = range(1, 2001)
    stochastic = True
    betas: ClassVar[Tensor] = linear_betas(2000, 1e-6, 1e-2)

    def __init__(self, width: int = 64) -> None:
        super().__init__(width=width)
        self.net = IdBlauNet(width)

    def forward(self, noisy: Tensor, t: Tensor, sharp: Tensor, field: Tensor) -> Tensor:
        """`noisy` is centred on 0, `sharp` lies in [0, 1] and `field` holds a `MotionField`'s planes."""
        return _padded(self.net, torch.cat([noisy, sharp - 0.5, condition_planes(field)], 1), t)

    def _reblur(self, sharp: Tensor, field: MotionField, run: Run) -> Tensor:
        def sample(planes: Tensor) -> Tensor:
            noise, *conditions = planes.split(3, 1)
            return ddim(lambda x, t: self(x, t, *conditions), noise, self.betas, run.steps or 20) + 0.5

        return run.tiler(sample, torch.cat([_noise(sharp, run), sharp, field.planes], 1), run.progress)


class IdBlauRegression(Reblurrer):
    """The paper's ablation: the same network maps [S, C] straight to the blurred picture."""

    architecture = "id-blau-regression"

    def __init__(self, width: int = 64) -> None:
        super().__init__(width=width)
        self.net = IdBlauNet(width, inputs=6)

    def forward(self, sharp: Tensor, field: Tensor) -> Tensor:
        planes = torch.cat([sharp - 0.5, condition_planes(field)], 1)
        return _padded(self.net, planes, sharp.new_zeros(len(sharp))) + 0.5

    def _reblur(self, sharp: Tensor, field: MotionField, run: Run) -> Tensor:
        return run.tiler(lambda planes: self(*planes.split(3, 1)), torch.cat([sharp, field.planes], 1), run.progress)


class FastReblurrer(Reblurrer):
    """The physical exposure, plus what it misses, which one or two DDIM steps draw.

    The diffused quantity is (blur − exposure)/`spread`. Calling the model predicts it, with gradients.
    """

    architecture = "reblur"
    step_range = range(1, 3)
    stochastic = True
    spread: ClassVar[float] = 0.02  # about the deviation of what the exposure misses
    # ᾱ = 1, ½ and almost 0: two steps visit the last two. One step has a schedule that jumps the middle.
    betas: ClassVar[Tensor] = torch.tensor([0, 0.5, 1 - 2e-4], dtype=torch.float64)
    _one_step_betas: ClassVar[Tensor] = torch.tensor([0, 1 - 1e-4], dtype=torch.float64)

    def __init__(
        self, widths: Sequence[int] = WIDTHS, down: Sequence[int] = (1, 1, 2), up: Sequence[int] = (1, 1)
    ) -> None:
        super().__init__(widths=list(widths), down=list(down), up=list(up))
        self.net = ReblurNet(widths, down, up)

    def forward(self, noisy: Tensor, alpha_bar: Tensor, exposure: Tensor, sharp: Tensor, field: Tensor) -> Tensor:
        return self.net.missed(noisy, alpha_bar.to(noisy).sqrt(), exposure, sharp, field) / self.spread

    def _reblur(self, sharp: Tensor, field: MotionField, run: Run) -> Tensor:
        steps = run.steps or 1
        betas = self.betas if steps == 2 else self._one_step_betas

        def sample(planes: Tensor) -> Tensor:
            noise, exposure, *others = planes.split(3, 1)

            def predict_noise(x: Tensor, t: Tensor) -> Tensor:
                alpha_bar = alpha_bars(betas).to(x)[t].view(-1, 1, 1, 1)
                return (x - alpha_bar.sqrt() * self(x, alpha_bar, exposure, *others)) / (1 - alpha_bar).sqrt()

            return exposure + self.spread * ddim(predict_noise, noise, betas, steps, end_clean=True)

        # Exposing the whole picture first keeps streaks that are longer than the tiles' overlap free of seams.
        planes = [_noise(sharp, run), physical_blur(sharp, field), sharp, field.planes]
        return run.tiler(sample, torch.cat(planes, 1), run.progress)


def _noise(sharp: Tensor, run: Run) -> Tensor:
    """Drawn on the CPU, so that a seed gives one blur on every device."""
    return normals(generators(run.seeds, len(sharp)), *sharp.shape[1:]).to(sharp)


def _padded(net: IdBlauNet, planes: Tensor, t: Tensor) -> Tensor:
    return net(pad_to_multiple(planes, net.multiple), t)[..., : planes.shape[2], : planes.shape[3]].to(planes.dtype)


REBLURRERS = (IdBlau, IdBlauRegression, FastReblurrer)
