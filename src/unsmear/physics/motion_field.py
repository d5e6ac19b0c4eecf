"""How far, and which way, each pixel moves during one exposure."""

import math
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from unsmear.errors import UsageError, cause
from unsmear.media.drafts import atomic
from unsmear.physics.settings import require

LONGEST = 2000  # pixels; an exposure takes a sample for each


@dataclass(frozen=True, eq=False)
class MotionField:
    """ID-Blau's blur condition, (3, H, W) or (B, 3, H, W): a unit direction (x right, y down), then pixels moved.

    The direction may be zero where nothing moves.
    """

    planes: Tensor

    def __post_init__(self) -> None:
        shape = tuple(self.planes.shape)
        if len(shape) not in (3, 4) or shape[-3] != 3 or 0 in shape or not self.planes.is_floating_point():
            raise UsageError(f"field must be floats of shape (3, H, W), got {self.planes.dtype} {shape}")
        require("field direction", self.direction)
        require("field magnitude", self.magnitude, 0, LONGEST)
        if (((_length(self.direction) - 1).abs() > 0.01) & (self.magnitude > 0.01)).any():
            raise UsageError("field direction must have length 1 wherever the magnitude is not 0")

    @classmethod
    def from_displacement(cls, displacement: Tensor) -> Self:
        """From ([B,] 2, H, W) pixels moved right and down between the opening and the closing of the shutter."""
        if displacement.ndim not in (3, 4) or displacement.shape[-3] != 2:
            raise UsageError(f"displacement must have shape (2, H, W), got {tuple(displacement.shape)}")
        require("displacement", displacement)
        magnitude = _length(displacement)
        return cls(torch.cat([displacement / torch.where(magnitude > 0, magnitude, 1), magnitude], -3))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a `.npy` whose magnitude is in pixels."""
        try:
            with Path(path).open("rb") as file:
                stored = np.lib.format.read_array(file).astype(np.float32, copy=False)
        except OSError as error:
            raise UsageError(f"field {path}: {cause(error)}") from None
        except Exception:  # NumPy reads the header as Python source, so damage raises all sorts
            raise UsageError(f"field {path} is not a whole .npy array of numbers") from None
        try:
            return cls.from_stored(stored)
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None

    @classmethod
    def from_stored(cls, stored: np.ndarray) -> Self:
        """From a copy of such a file's array, or of a window of it."""
        planes = torch.from_numpy(np.array(stored, np.float32))
        if planes.ndim == 3 and len(planes) == 3:
            planes[:2].masked_fill_(planes[:2].isnan() & (planes[2] == 0), 0)  # ID-Blau's script leaves 0/0 there
        return cls(planes)

    def save(self, path: str | Path) -> None:
        """Write the float32 `.npy` that `load` and ID-Blau read. A batch of one is written as (3, H, W)."""
        # Through memory, since NumPy's own writing does not say why it failed.
        np.save(stored := BytesIO(), self.planes.detach().squeeze(0).float().cpu().numpy())
        with atomic(Path(path)) as draft:
            draft.write_bytes(stored.getvalue())

    @property
    def direction(self) -> Tensor:
        """([B,] 2, H, W) unit vectors."""
        return self.planes[..., :2, :, :]

    @property
    def magnitude(self) -> Tensor:
        """([B,] 1, H, W) pixels."""
        return self.planes[..., 2:, :, :]

    @property
    def displacement(self) -> Tensor:
        """([B,] 2, H, W) pixels."""
        return self.direction * self.magnitude

    def colour_wheel(self, longest: float | None = None) -> Tensor:
        """A ([B,] 3, H, W) picture of the field. Hue is the direction: red is right, then counter-clockwise as shown.

        White is still, and full colour is `longest` pixels: by default, the field's own longest streak.
        """
        if longest is not None:
            require("longest", longest, 1e-6)
        scale = longest or self.magnitude.amax((-2, -1), keepdim=True).clamp(min=1e-6)
        x, y = self.direction.split(1, -3)
        sector = (torch.atan2(-y, x) * (3 / math.pi) + self.planes.new_tensor([5, 3, 1]).view(3, 1, 1)) % 6
        return 1 - (self.magnitude / scale).clamp(max=1) * torch.minimum(sector, 4 - sector).clamp(0, 1)


def _length(vectors: Tensor) -> Tensor:
    squared = vectors.square().sum(-3, keepdim=True)
    return torch.where(squared > 0, squared.clamp(min=torch.finfo(squared.dtype).tiny).sqrt(), 0)  # finite gradient
