"""AT-VarDiff (Wang, López-Tapia and Katsaggelos 2023) as published, and its ablation without the latent."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.diffusion.samplers import ddim, ddpm
from unsmear.diffusion.schedule import ddim_timesteps, linear_betas
from unsmear.models.model import Model, Run
from unsmear.nets.ddpm_unet import DDPM_WIDTHS, DDPMUNet
from unsmear.nets.unet import pad_to_multiple
from unsmear.nets.variational import Encoder, ParameterHead
from unsmear.physics.seeds import generators, normals

TIME_STEPS = 1000
BETAS = linear_betas(TIME_STEPS, 1e-4, 0.02)


class ATVarDiff(Model):
    """A DDPM conditioned on the degraded picture y and its latent c. With no latent channels it is Simple-DDPM.

    The networks see pictures in [−1, 1].
    """

    architecture = "at-vardiff"
    step_range = range(1, TIME_STEPS + 1)
    stochastic = True

    def __init__(self, widths: Sequence[int] = DDPM_WIDTHS, latent_channels: int = 4, latent_width: int = 64) -> None:
        super().__init__(widths=list(widths), latent_channels=latent_channels, latent_width=latent_width)
        self.net = DDPMUNet(6 + latent_channels, widths=widths)
        if latent_channels:
            self.encoder = Encoder(latent_width, latent_channels)
            self.parameter_head = ParameterHead(latent_width, latent_channels)

    def condition(self, degraded: Tensor, latent: Tensor) -> Tensor:
        """[y, c], with c brought to the picture's size."""
        return torch.cat([degraded, F.interpolate(latent.to(degraded), scale_factor=2, mode="bilinear")], 1)

    def restore(self, images: Tensor, run: Run) -> Tensor:
        """All 1000 ancestral steps, or DDIM if fewer are asked for. Each step is tiled, so tiles cannot drift apart."""
        steps = run.steps or TIME_STEPS
        calls = steps if steps == TIME_STEPS else len(ddim_timesteps(TIME_STEPS, steps))
        condition = pad_to_multiple(2 * images - 1, max(2, self.net.size_multiple))
        if self.config["latent_channels"]:
            condition = run.tiler(lambda y: self.condition(y, self.encoder(y)[0]), condition)  # c = μ
        rngs = generators(run.seeds, len(images))

        def draw_noise() -> Tensor:
            return normals(rngs, 3, *condition.shape[2:]).to(condition)

        def predict_noise(x: Tensor, t: Tensor) -> Tensor:
            return run.tiler(
                lambda planes: self.net(planes, t[:1].to(planes.device).expand(len(planes))),
                torch.cat([x, condition], 1),
                lambda share: run.progress(share / calls),
            )

        if steps == TIME_STEPS:
            clean = ddpm(predict_noise, draw_noise(), BETAS, draw_noise, clamp=(-1, 1))
        else:
            clean = ddim(predict_noise, draw_noise(), BETAS, steps, clamp=(-1, 1), end_clean=True)
        return (clean[..., : images.shape[2], : images.shape[3]] + 1) / 2
