"""The reverse process: from noise to a picture, given a network that predicts the noise."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from unsmear.diffusion.schedule import alpha_bars, ddim_timesteps

# Takes x_t (B, C, H, W) and t (B,), returns ε̂ shaped like x_t. It closes over whatever conditions the network.
NoisePredictor = Callable[[Tensor, Tensor], Tensor]
Range = tuple[float, float]


def ddpm(
    predict_noise: NoisePredictor,
    x: Tensor,
    betas: Tensor,
    draw_noise: Callable[[], Tensor],
    *,
    clamp: Range | None = None,
) -> Tensor:
    """Ancestral sampling through every time step, from unit Gaussian `x` (B, C, H, W), with σ_t² = β_t.

    `draw_noise()` gives fresh unit Gaussian noise shaped like `x`, so the caller can give each picture its own
    generator. `clamp` bounds the predicted clean picture at each step.
    """
    for t, (beta, alpha_bar) in reversed(list(enumerate(zip(betas.tolist(), alpha_bars(betas).tolist(), strict=True)))):
        _, noise = _separate(predict_noise, x, t, alpha_bar, clamp)
        x = (x - beta / (1 - alpha_bar) ** 0.5 * noise) / (1 - beta) ** 0.5  # Ho et al., Eq. 11
        if t > 0:
            x = x + beta**0.5 * draw_noise().to(x)  # Ho et al., Algorithm 2, line 4
    return x


def ddim(
    predict_noise: NoisePredictor,
    x: Tensor,
    betas: Tensor,
    steps: int,
    *,
    clamp: Range | None = None,
    end_clean: bool = False,
) -> Tensor:
    """Deterministic sampling in `steps` network calls, from unit Gaussian `x` (B, C, H, W).

    The last step lands on t = 0, as in ID-Blau, which leaves noise of deviation √β₀; `end_clean` removes that too.
    `clamp` bounds the predicted clean picture at each step.
    """
    timesteps = ddim_timesteps(len(betas), steps)
    schedule = alpha_bars(betas).tolist()
    visited = [*(schedule[t] for t in timesteps), 1.0 if end_clean else schedule[0]]
    for t, (alpha_bar, following) in zip(timesteps, pairwise(visited), strict=True):
        clean, noise = _separate(predict_noise, x, t, alpha_bar, clamp)
        x = following**0.5 * clean + (1 - following) ** 0.5 * noise  # Song et al., Eq. 12, σ = 0
    return x


def _separate(
    predict_noise: NoisePredictor, x: Tensor, t: int, alpha_bar: float, clamp: Range | None
) -> tuple[Tensor, Tensor]:
    """Split x_t into the predicted clean picture and noise, which always add up to x_t again."""
    signal, spread = alpha_bar**0.5, (1 - alpha_bar) ** 0.5
    noise = predict_noise(x, torch.full((len(x),), t, device=x.device)).to(x.dtype)
    clean = (x - spread * noise) / signal  # Ho et al., Eq. 15
    if clamp is not None:
        clean = clean.clamp(*clamp)
        noise = (x - signal * clean) / spread
    return clean, noise
