"""The motion field that explains a blurred picture, given the sharp one.

A search among uniform streaks finds the rough field, and Gauss-Newton steps through the exposure refine it from
coarse to fine. A streak looks the same when reversed, so the unknown is the doubled-angle vector r·(cos 2θ, sin 2θ),
which is smooth wherever the blur is. It lives on a coarse grid, too coarse to paint the picture's detail.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.errors import UsageError
from unsmear.physics.exposure import Motion, expose
from unsmear.physics.motion_field import MotionField
from unsmear.physics.settings import require_images

_SEARCH_SIDE = 320  # the longer side of the pictures that are searched, at most
_SEARCH_LONGEST = 28  # pixels at that size
_FINEST_PIXELS = 2**20  # larger pictures are fitted at a reduced size
_CELL = 16  # pixels between the grid's nodes
_STIFFNESS = 1e-5  # the price of a pixel's difference between nodes, in squared error
_OUTLIER = 0.02  # errors beyond this count less than their square
_KINK = 1.0  # pixels between nodes beyond which a difference does too: objects have edges


@torch.inference_mode(False)  # the Jacobian needs autograd
def fit_field(sharp: Tensor, blurred: Tensor, start: MotionField | None = None) -> MotionField:
    """The (B, 3, H, W) field whose straight streaks turn `sharp` into `blurred`, both (B, C, H, W) in [0, 1].

    The pictures must be aligned and equally bright. A `start` of shape ([B,] 3, H, W) takes the place of the search
    and lends the vectors its signs; without one, they are arbitrary.
    """
    require_images(sharp)
    if blurred.shape != sharp.shape:
        raise UsageError(f"the blurred and the sharp picture differ in shape: {[*blurred.shape]}, {[*sharp.shape]}")
    pairs = torch.stack([sharp.detach().float().mean(1), blurred.detach().float().mean(1)], 1)
    if pairs.is_mps:  # it lacks uneven adaptive pooling
        pairs = pairs.cpu()
    if start is not None and (start.planes.shape[-2:], start.displacement.numel()) != (pairs.shape[2:], pairs.numel()):
        raise UsageError(f"start has shape {[*start.planes.shape]}, which does not fit {[*sharp.shape]}")
    starts = [None] * len(pairs) if start is None else start.displacement.to(pairs).reshape_as(pairs).split(1)
    fitted = torch.cat([_fit(*each) for each in zip(pairs.split(1), starts, strict=True)])
    return MotionField.from_displacement(fitted.to(sharp.device))


def _fit(pair: Tensor, start: Tensor | None) -> Tensor:
    """(1, 2, H, W) grey pictures, sharp then blurred, to the displacement."""
    size = pair.shape[2:]
    coarsest = max(0, math.ceil(math.log2(max(size) / _SEARCH_SIDE)))
    finest = min(coarsest, max(0, math.ceil(math.log(size.numel() / _FINEST_PIXELS, 4))))
    levels = [_resized(pair, [math.ceil(side / 2**n) for side in size]) for n in range(coarsest, finest - 1, -1)]
    longer = max(levels[-1].shape[2:])
    nodes = [math.ceil(side / _CELL) for side in levels[-1].shape[2:]]
    if start is None:
        doubled = _resized(_search(levels[0]), nodes) * longer / max(levels[0].shape[2:])
    else:
        doubled = _resized(_doubled_angle(start), nodes) * longer / max(size)
    for level in levels:
        for _ in range(10 if level is levels[0] else 2 if level is levels[-1] else 4):
            doubled = _refined(doubled, level, max(level.shape[2:]) / longer)
    displacement = _halved_angle(_resized(doubled * max(size) / longer, list(size)))
    towards = _main_axis(displacement) if start is None else start
    return torch.where((displacement * towards).sum(1, keepdim=True) < 0, -displacement, displacement)


def _search(pair: Tensor) -> Tensor:
    """The uniform streak that fits best around every fourth pixel, as a doubled-angle vector."""
    size, reach = pair.shape[2:], _SEARCH_LONGEST // 2 + 2
    spectrum = torch.fft.rfft2(padded := F.pad(pair[:, :1], (reach,) * 4, mode="replicate"))
    down = torch.fft.fftfreq(padded.shape[2], device=pair.device)[:, None]
    across = torch.fft.rfftfreq(padded.shape[3], device=pair.device)
    streaks, costs, cells = [(0.0, 0.0)], [], (math.ceil(size[0] / 4), math.ceil(size[1] / 4))
    for length in (1, 2, 3, 4.5, 6, 8, 10, 12.5, 15, 18, 21, 24.5, _SEARCH_LONGEST):
        count = min(24, round(3 + 1.5 * length))
        streaks += [(length, math.pi * turn / count) for turn in range(count)]
    for length, angle in streaks:
        transfer = torch.sinc(length * (math.cos(angle) * across + math.sin(angle) * down))
        trial = torch.fft.irfft2(spectrum * transfer, padded.shape[2:])[..., reach:-reach, reach:-reach]
        costs.append(F.adaptive_avg_pool2d((trial - pair[:, 1:]).abs(), cells))
    cost = torch.cat(costs, 1)
    # Wider and wider surroundings have a smaller and smaller say, which decides where the picture is flat.
    cost = _local_mean(cost, 3) + 0.5 * _local_mean(cost, 9) + 0.1 * _local_mean(cost, 27)
    lengths, angles = pair.new_tensor(streaks)[cost[0].argmin(0)].unbind(-1)
    return torch.stack([lengths * (2 * angles).cos(), lengths * (2 * angles).sin()])[None]


def _refined(doubled: Tensor, pair: Tensor, scale: float) -> Tensor:
    """One Gauss-Newton step, on a `pair` that is `scale` times the size in whose pixels `doubled` counts."""
    nodes = list(doubled.shape[2:])
    with torch.enable_grad():
        dense = _resized(doubled, list(pair.shape[2:])).requires_grad_()
        displacement = _halved_angle(dense * scale)
        error = expose(pair[:, :1], Motion(displacement)) - pair[:, 1:]
        # Each pixel depends on its own vector alone, so one backward pass gives the whole Jacobian.
        [slope] = torch.autograd.grad(error.sum(), dense)
    error = error.detach()
    weighted = slope * (1 + (error / _OUTLIER) ** 2).rsqrt() * stays_inside(displacement.detach())
    curvature = _resized((weighted[:, :, None] * slope[:, None]).flatten(1, 2), nodes).unflatten(1, (2, 2))
    return doubled + _solve(curvature, _resized(weighted * error, nodes), doubled)


def stays_inside(displacement: Tensor) -> Tensor:
    """Where the streak lies within the picture. The others gathered light that the sharp picture does not show."""
    down, across = (torch.arange(side).to(displacement) + 0.5 for side in displacement.shape[2:])
    x, y = displacement.abs().split(1, 1)
    return (x / 2 <= across.minimum(across.flip(0))) & (y / 2 <= down.minimum(down.flip(0))[:, None])


def _solve(curvature: Tensor, gradient: Tensor, current: Tensor) -> Tensor:
    """The step that minimises the linearised error plus the field's roughness, by conjugate gradients."""
    links = {axis: (1 + current.diff(dim=axis).square().sum(1, keepdim=True) / _KINK**2).rsqrt() for axis in (2, 3)}

    def tension(field: Tensor) -> Tensor:
        down, across = (links[axis] * field.diff(dim=axis) for axis in (2, 3))
        return -_STIFFNESS * (F.pad(down, (0, 0, 1, 1)).diff(dim=2) + F.pad(across, (1, 1)).diff(dim=3))

    step = torch.zeros_like(current)
    left = direction = -gradient - tension(current)
    for _ in range(60):
        if (norm := left.square().sum()) < 1e-24:
            break
        pushed = (curvature * direction[:, None]).sum(2) + tension(direction) + 0.01 * _STIFFNESS * direction
        stride = norm / (direction * pushed).sum()
        step, left = step + stride * direction, left - stride * pushed
        direction = left + left.square().sum() / norm * direction
    return step.clamp(-8, 8)  # the linearisation holds no further


def _halved_angle(doubled: Tensor) -> Tensor:
    x, y = doubled.split(1, 1)
    x = x + 1e-6  # keeps the gradient finite at rest
    angle = torch.atan2(y, x) / 2
    return torch.hypot(x, y) * torch.cat([angle.cos(), angle.sin()], 1)


def _doubled_angle(displacement: Tensor) -> Tensor:
    x, y = displacement.split(1, 1)
    return torch.cat([x * x - y * y, 2 * x * y], 1) / torch.hypot(x, y).clamp(min=1e-6)


def _main_axis(displacement: Tensor) -> Tensor:
    """(1, 2, 1, 1). Vectors that all lean towards it seldom oppose their neighbours."""
    return _halved_angle(_doubled_angle(displacement).mean((2, 3), keepdim=True))


def _local_mean(planes: Tensor, side: int) -> Tensor:
    for window in ((side, 1), (1, side)):
        padding = (window[0] // 2, window[1] // 2)
        planes = F.avg_pool2d(F.pad(planes, (padding[1],) * 2 + (padding[0],) * 2, mode="replicate"), window, 1)
    return planes


def _resized(planes: Tensor, size: list[int]) -> Tensor:
    return F.interpolate(planes, size, mode="bilinear", antialias=True)
