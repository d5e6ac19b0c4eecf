"""AT-VarDiff's variational conditioning on the fast restorer, with a few steps that start from the picture."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unsmear.diffusion.bridge import cross_bridge
from unsmear.models.model import Model, Run
from unsmear.nets.unet import DEPTHS_DOWN, DEPTHS_UP, WIDTHS, UNet, pad_to_multiple
from unsmear.nets.variational import Encoder, ParameterHead
from unsmear.physics.seeds import generators

LATENT_CHANNELS = 4  # at half size, so that one full-size plane of noise samples all of them


class VarDiff(Model):
    """Predicts x₀ from y, the bridge's x_t, t and the latent c.

    All but y enter through a convolution that starts at zero, so a warm start begins as the fast restorer.
    """

    architecture = "vardiff"
    step_range = range(1, 5)
    stochastic = True
    varied_steps = 2  # in a single step, only the latent is random

    def __init__(
        self,
        widths: Sequence[int] = WIDTHS,
        down: Sequence[int] = DEPTHS_DOWN,
        up: Sequence[int] = DEPTHS_UP,
        latent_width: int = 16,
        sigma: float = 0.2,
        steps: int = 1,
    ) -> None:
        super().__init__(
            widths=list(widths), down=list(down), up=list(up), latent_width=latent_width, sigma=sigma, steps=steps
        )
        self.net = UNet(widths, down, up)
        self.encoder = Encoder(latent_width, LATENT_CHANNELS)
        self.parameter_head = ParameterHead(latent_width, LATENT_CHANNELS)
        self.guide = nn.Conv2d(12 + LATENT_CHANNELS + 1, widths[0], 3, padding=1, bias=False)
        nn.init.zeros_(self.guide.weight)

    def predict_clean(self, degraded: Tensor, latent: Tensor, x: Tensor, t: Tensor) -> Tensor:
        """x̂₀ for pictures whose sides are multiples of `net.multiple`."""
        t = t.view(-1, 1, 1, 1)
        # x_t − y = (1 − t)(x₀ − y) + σ√t·ε. This weight makes it the score of its likelihood, which is 0 at t = 1.
        evidence = F.pixel_unshuffle((x - degraded) * ((1 - t) / (t * self.config["sigma"])), 2)
        guidance = torch.cat([evidence, latent.to(x), (1 - t).expand_as(evidence[:, :1])], 1)
        features = self.net.embed(degraded) + self.guide(guidance.contiguous(memory_format=torch.channels_last))
        return self.net.correct(degraded, self.net.transform(features))

    def sample(self, planes: Tensor) -> Tensor:
        """Restore [y, one plane of noise for c, three for each step], of any size."""
        padded = pad_to_multiple(planes, self.net.multiple)
        degraded, latent_noise, noises = padded[:, :3], padded[:, 3:4], padded[:, 4:].split(3, 1)
        mean, log_variance = self.encoder(2 * degraded - 1)
        latent = mean + (log_variance / 2).exp() * F.pixel_unshuffle(latent_noise, 2)
        clean = cross_bridge(
            lambda x, t: self.predict_clean(degraded, latent, x, t), degraded, noises, self.config["sigma"]
        )
        return clean[..., : planes.shape[2], : planes.shape[3]]

    def restore(self, images: Tensor, run: Run) -> Tensor:
        planes = torch.empty(len(images), 4 + 3 * (run.steps or self.config["steps"]), *images.shape[2:])
        planes[:, :3] = images
        for own, rng in zip(planes, generators(run.seeds, len(images)), strict=True):
            own[3:].normal_(generator=rng)
        return run.tiler(self.sample, planes, run.progress).to(images.device)
