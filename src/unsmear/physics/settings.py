"""Settings that hold for a whole batch, or differ from picture to picture."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from unsmear.errors import UsageError

Setting = float | Sequence[float] | Tensor


def require(name: str, setting: Setting, low: float = -math.inf, high: float = math.inf) -> None:
    """Refuse a setting unless all of it is finite and within [low, high]."""
    if _is_plainly_within(setting, low, high):
        return
    try:
        values = torch.as_tensor(setting).detach().flatten()
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(f"{name} must be a number, got {setting!r}") from None
    wrong = values[~(values.isfinite() & (values >= low) & (values <= high))]
    if len(wrong):
        bounds = f"between {low:g} and {high:g}" if high < math.inf else f"finite and at least {low:g}"
        raise UsageError(f"{name} must be {bounds if low > -math.inf else 'finite'}, got {wrong[0].item():g}")


def _is_plainly_within(setting: Setting, low: float, high: float) -> bool:
    """A shortcut, since blurring one small crop checks dozens of settings."""
    if isinstance(setting, Tensor) and setting.ndim == 1 and not setting.is_complex():
        values = setting.tolist()
    elif isinstance(setting, int | float):
        values = [setting]
    else:
        return False
    return all(low <= each <= high and abs(each) < 2**63 for each in values)


def require_range(name: str, bounds: tuple[float, float], low: float = -math.inf, high: float = math.inf) -> None:
    """Refuse anything but an ordered pair within [low, high]."""
    require(name, bounds, low, high)
    if torch.as_tensor(bounds).shape != (2,) or bounds[0] > bounds[1]:
        raise UsageError(f"{name} must be a pair (lowest, highest), got {bounds!r}")


def require_images(images: Tensor) -> None:
    """Refuse anything but a float batch."""
    if not isinstance(images, Tensor) or images.ndim != 4 or not images.is_floating_point() or not images.numel():
        got = f"{images.dtype} {tuple(images.shape)}" if isinstance(images, Tensor) else type(images).__name__
        raise UsageError(f"images must be a float tensor of shape (B, C, H, W), got {got}")


def per_image(name: str, setting: Setting, count: int) -> Tensor:
    """The setting as `count` float32 values on the CPU, where branching on them does not stall an accelerator."""
    if isinstance(setting, Tensor) and setting.shape == (count,) and setting.dtype == torch.float32 and setting.is_cpu:
        return setting
    values = torch.as_tensor(setting, dtype=torch.float32, device="cpu").flatten()
    if (given := values.numel()) not in (1, count):
        raise UsageError(f"{name} has {given} entries for {count} images")
    return values if given == count else values.expand(count)


def spread(values: Tensor, images: Tensor) -> Tensor:
    """One value a picture, (B,), made to broadcast against the (B, C, H, W) `images`."""
    return values.to(images).view(-1, 1, 1, 1)


def where_chosen(chosen: Tensor, make: Callable[[], Tensor], others: Tensor) -> Tensor:
    """What `make` gives for the pictures that the CPU flags (B,) mark, else `others`. No copy if all agree."""
    flags = chosen.tolist()
    if not any(flags):
        return others
    return make() if all(flags) else torch.where(spread(chosen, others) > 0, make(), others)
