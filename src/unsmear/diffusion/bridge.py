"""A diffusion that ends at a known picture instead of pure noise, so that a few steps cross it.

With x₀ the picture that is sought and y the one at hand, x_t = (1 − t)·x₀ + t·y + σ·√t·ε for t in [0, 1]: the
residual-shifting chain of Yue et al. 2023, "ResShift", with η_t = t.
"""

from collections.abc import Callable, Sequence

from torch import Tensor

# Takes x_t (B, C, H, W) and t (B,), returns the estimate of x₀.
CleanPredictor = Callable[[Tensor, Tensor], Tensor]


def bridge_state(clean: Tensor, start: Tensor, noise: Tensor, t: Tensor, sigma: float) -> Tensor:
    """x_t, for (B,) times `t` and unit Gaussian `noise`."""
    t = t.view(-1, 1, 1, 1)
    return clean.lerp(start, t) + sigma * t.sqrt() * noise


def cross_bridge(predict_clean: CleanPredictor, start: Tensor, noises: Sequence[Tensor], sigma: float) -> Tensor:
    """Sample x₀ from y = `start` in even steps: one network call for each unit Gaussian tensor in `noises`."""
    steps = len(noises)
    x = start + sigma * noises[0]
    for done, noise in enumerate(noises[1:]):
        t, s = 1 - done / steps, 1 - (done + 1) / steps
        clean = predict_clean(x, start.new_full((len(x),), t))
        x = clean.lerp(x, s / t) + sigma * (s * (t - s) / t) ** 0.5 * noise  # q(x_s | x_t, x₀)
    return predict_clean(x, start.new_full((len(x),), 1 / steps))
