"""Where a diffusion model invents detail: the places at which its results for different seeds disagree."""

import copy

import torch
from torch import Tensor

from unsmear.errors import UsageError
from unsmear.media.picture import Picture
from unsmear.media.transparency import visible
from unsmear.models.model import Model
from unsmear.models.tiler import Progress, ignore
from unsmear.physics.filters import gaussian_blur
from unsmear.physics.seeds import seeds_for
from unsmear.restoration.still import Restorer

SAMPLES = 8
WHITE = 8 / 255  # the spread that an uncertainty picture shows as white
_POOLING = 2.0  # pixels; a few samples give a noisy variance, and neighbours share theirs


def stochastic_model(restorer: Restorer) -> Model:
    if restorer.model is None or not restorer.model.stochastic:
        raise UsageError("uncertainty needs a diffusion model, such as --model vardiff")
    return restorer.model


def spread(restorer: Restorer, images: Tensor, progress: Progress = ignore, samples: int = SAMPLES) -> Tensor:
    """The standard deviation (B, 1, H, W) between restorations of (B, C, H, W) pictures, in their units."""
    if samples < 2:
        raise UsageError(f"samples must be at least 2, not {samples}")
    sampler = copy.copy(restorer)
    sampler.steps = max(restorer.steps or 0, stochastic_model(restorer).varied_steps or 0) or None
    mean, squares = torch.zeros_like(images, dtype=torch.float32), torch.zeros_like(images[:, :1], dtype=torch.float32)
    for count, seed in enumerate(seeds_for(restorer.seed, samples), 1):  # Welford's update: one sample at a time
        sampler.seed = seed
        deviation = sampler(images, lambda share: progress(share / samples)).float().sub_(mean)
        mean.add_(deviation, alpha=1 / count)
        squares += deviation.square_().mean(1, keepdim=True) * (1 - 1 / count)
    return gaussian_blur(squares / (samples - 1), torch.full((len(images),), _POOLING)).sqrt_()


def spread_pictures(restorer: Restorer, pictures: list[Picture], progress: Progress = ignore) -> list[Picture]:
    """Grey pictures on one fixed scale, so that two can be compared."""
    spreads = spread(restorer, torch.stack([visible(picture) for picture in pictures]), progress)
    return [Picture.from_tensor(each / WHITE) for each in spreads]
