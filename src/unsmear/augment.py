"""Random turbulence and motion blur as torchvision v2 transforms.

They take what other v2 transforms take, and also batches on any device, in which every picture gets a degradation
of its own. Randomness comes from torch's global generator, so `torch.manual_seed` repeats a run, and a `DataLoader`
gives every worker and epoch its own.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes, BoundingBoxFormat, KeyPoints, Mask

from unsmear.data.random_motion import MotionDistribution
from unsmear.data.sample import Dice, records
from unsmear.errors import UsageError
from unsmear.physics.atmosphere import Air
from unsmear.physics.motion import MotionBlur
from unsmear.physics.seeds import generators
from unsmear.physics.settings import require, require_range, spread
from unsmear.physics.turbulence import MAX_D_OVER_R0, Turbulence
from unsmear.physics.warp import warp

__all__ = ["RandomMotionBlur", "RandomTurbulence"]

_LABELS = (Mask, BoundingBoxes, KeyPoints)
_SAMPLES_AT_ONCE_ON_CPU = 2**20  # a larger batch falls out of the cache, and takes twice as long a picture
_OVERSHOOT = 0.45  # what bicubic resizing can add beyond black and white; it is clipped
_Columns = dict[str, Tensor]  # one CPU value for each picture


class _RandomDegradation(v2.Transform, ABC):
    def __init__(self, p: float) -> None:
        super().__init__()
        require("p", p, 0, 1)
        self.p = p

    def forward(self, *inputs: Any) -> Any:
        return self._run(inputs)[0]

    def with_parameters(self, *inputs: Any) -> tuple[Any, list[dict[str, Any]]]:
        """What a call returns, and what was drawn for each picture: `applied`, `seed` and the settings that vary."""
        result, drawn = self._run(inputs)
        return result, records(**drawn)

    def _run(self, inputs: tuple) -> tuple[Any, _Columns]:
        """As torchvision's `forward`, which does not tell `transform` where in the sample a label stands."""
        leaves, structure = tree_flatten(sample := inputs if len(inputs) > 1 else inputs[0])
        needed = self._needs_transform_list(leaves)
        params = self.make_params(chosen := list(compress(leaves, needed)))
        places = _places_in_lists(sample, chosen, len(params["drawn"]["seed"]))
        results = [
            self.transform(leaf, params | {"place": place}) if wanted else leaf
            for leaf, wanted, place in zip(leaves, needed, places, strict=True)
        ]
        return tree_unflatten(results, structure), params["drawn"]

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        pictures = [each for each in flat_inputs if not isinstance(each, _LABELS)]
        if not pictures:
            raise UsageError(f"{type(self).__name__} needs an image among its inputs")
        for picture in pictures:
            _require_unit_range(picture)
        counts = {_count(picture) for picture in pictures}
        if len(counts) > 1:
            raise UsageError(f"the images of one sample must agree in batch size, got {sorted(counts)}")
        size, seeds = v2.query_size(flat_inputs), torch.randint(2**53, (counts.pop(),))
        applied = Dice(seeds.tolist(), "applied").chance(self.p)
        drawn = {"applied": applied, "seed": seeds, **self._draw(seeds.tolist(), *size)}
        return {"drawn": drawn, "size": size}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if not params["drawn"]["applied"].any():
            return inpt
        if isinstance(inpt, _LABELS):
            return self._follow(inpt, params)
        if isinstance(inpt, Image.Image):
            if inpt.mode not in ("L", "RGB"):
                raise UsageError(f"a PIL image must have mode L or RGB, got {inpt.mode}")
            return v2.functional.to_pil_image(self.transform(v2.functional.pil_to_tensor(inpt), params), inpt.mode)
        pixels = inpt.as_subclass(Tensor)
        # A clip's frames become channels, so that they share one degradation and its labels hold for them all.
        images = pixels.reshape(_count(inpt), -1, *params["size"])
        together = max(1, _SAMPLES_AT_ONCE_ON_CPU // images[0].numel()) if images.is_cpu else len(images)
        groups = (slice(first, first + together) for first in range(0, len(images), together))
        done = [self._apply(images[rows], _some(params["drawn"], rows)) for rows in groups]
        result = torch.cat(done).reshape(pixels.shape)
        return tv_tensors.wrap(result, like=inpt) if isinstance(inpt, tv_tensors.TVTensor) else result

    def _apply(self, images: Tensor, drawn: _Columns) -> Tensor:
        """Degrade the chosen pictures of a (B, C, H, W) batch of any sample type."""
        if not len(rows := drawn["applied"].nonzero()[:, 0]):
            return images
        white = 1 if images.is_floating_point() else torch.iinfo(images.dtype).max
        values = images if white == 1 else images.float() / white
        if len(rows) == len(images):
            values = self._degrade(values, drawn)
        else:
            values = values.index_copy(0, rows.to(images.device), self._degrade(values[rows], _some(drawn, rows)))
        return values if white == 1 else (values * white).round_().to(images.dtype)

    @abstractmethod
    def _draw(self, seeds: list[int], height: int, width: int) -> _Columns: ...

    @abstractmethod
    def _degrade(self, images: Tensor, drawn: _Columns) -> Tensor: ...

    def _follow(self, label: Any, params: dict[str, Any]) -> Any:
        return label


class RandomMotionBlur(_RandomDegradation):
    """Streaks, shake, rotation and zoom. Every trail is centred on its sharp point, so labels hold as they are.

    Args:
        length: The lowest and highest length of the blur in pixels. Streak, shake, rotation and zoom share it.
        shaky: The share of pictures with a curved trail and not a straight one.
        turning: The share with rotation.
        zooming: The share with zoom.
        parallax: The lowest and highest smooth variation of the blur across a picture. With (0, 0), and no turning or
            zooming, each picture has one kernel, which is faster.
        p: The share that is blurred at all.
    """

    def __init__(
        self,
        length: tuple[float, float] = (2, 20),
        *,
        shaky: float = 0.3,
        turning: float = 0.3,
        zooming: float = 0.15,
        parallax: tuple[float, float] = MotionDistribution.parallax,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.length, self.shaky, self.turning, self.zooming, self.parallax = length, shaky, turning, zooming, parallax
        self._distribution = MotionDistribution(
            length, shaky, turning, zooming, parallax, ghosted=0, linear=1, highlights=0
        )

    def _draw(self, seeds: list[int], height: int, width: int) -> _Columns:
        settings = {name: getattr(self, name) for name in ("length", "shaky", "turning", "zooming", "parallax")}
        if any(value is not getattr(self._distribution, name) for name, value in settings.items()):  # a curriculum
            self._distribution = replace(self._distribution, **settings)
        return self._distribution.draw(seeds, height, width).settings(len(seeds))

    def _degrade(self, images: Tensor, drawn: _Columns) -> Tensor:
        settings: dict[str, Any] = {name: drawn[name] for name in drawn.keys() - {"applied", "seed"}}
        return MotionBlur(**settings)(images, drawn["seed"].tolist())


class RandomTurbulence(_RandomDegradation):
    """Short exposures through turbulence. Masks, boxes and keypoints are moved as the picture is.

    With a batch, give masks and keypoints the batch's leading dimension, or pass one for each picture in a list.
    Boxes always come as such a list.

    Args:
        d_over_r0: The lowest and highest strength, between which it is uniform.
        p: The share of pictures that is degraded at all.
        optics: Other fields of `Turbulence`, such as `sampling`.
    """

    def __init__(self, d_over_r0: tuple[float, float] = (0.5, 2.0), *, p: float = 1.0, **optics: Any) -> None:
        super().__init__(p)
        require_range("d_over_r0", d_over_r0, 0, MAX_D_OVER_R0)
        self.d_over_r0 = d_over_r0
        self._optics = Turbulence(d_over_r0[1], **optics)

    def _draw(self, seeds: list[int], height: int, width: int) -> _Columns:
        return {"d_over_r0": Dice(seeds, "strength").uniform(*self.d_over_r0)}

    def _degrade(self, images: Tensor, drawn: _Columns) -> Tensor:
        rngs = generators(drawn["seed"].tolist(), len(images), "turbulence")
        strongest = replace(self._optics, d_over_r0=self.d_over_r0[1])
        return strongest.photograph(images, Air.draw(rngs, drawn["d_over_r0"].to(images.device)))

    def _follow(self, label: Any, params: dict[str, Any]) -> Any:
        if not label.numel():
            return label
        drawn = _some(params["drawn"], _owners(label, params))
        canvas = torch.empty((), device=label.device).expand(len(drawn["seed"]), 1, *params["size"])
        unit = replace(self._optics, d_over_r0=1).displacement(canvas, drawn["seed"].tolist())
        tilt = unit * spread(drawn["applied"] * drawn["d_over_r0"] ** (5 / 6), unit)
        values = label.as_subclass(Tensor)
        if isinstance(label, Mask):
            moved = _moved_mask(values, tilt)
        else:
            moved = _moved_points(values, tilt) if isinstance(label, KeyPoints) else _moved_boxes(label, tilt)
            moved = (moved if values.is_floating_point() else moved.round()).to(values.dtype)
        result = tv_tensors.wrap(moved, like=label)
        return v2.functional.clamp_bounding_boxes(result) if isinstance(label, BoundingBoxes) else result


def _some(drawn: _Columns, rows: slice | Tensor) -> _Columns:
    return {name: column[rows] for name, column in drawn.items()}


def _require_unit_range(picture: Any) -> None:
    if isinstance(picture, Tensor) and picture.is_floating_point() and picture.numel():
        low, high = picture.detach().amin().item(), picture.detach().amax().item()
        if low < -_OVERSHOOT or high > 1 + _OVERSHOOT:
            raise UsageError(
                f"a float image must lie in [0, 1], not [{low:.3g}, {high:.3g}]: "
                "degrade it before Normalize, and convert it with ToDtype(scale=True)"
            )


def _count(picture: Any) -> int:
    if isinstance(picture, Image.Image):
        return 1
    return math.prod(picture.shape[: -4 if isinstance(picture, tv_tensors.Video) else -3])


def _places_in_lists(sample: Any, chosen: list[Any], count: int) -> Iterator[int | None]:
    """For each leaf, its index in a list that has an entry for each of `count` pictures, if it stands in one."""
    pictures = {id(each) for each in chosen if not isinstance(each, _LABELS)}

    def is_such_a_list(node: Any) -> bool:
        if not isinstance(node, list | tuple) or len(node) != count:
            return False
        kinds = {frozenset(type(leaf) for leaf in tree_leaves(entry) if isinstance(leaf, _LABELS)) for entry in node}
        alike = len(kinds) == 1  # unlike (masks, keypoints)
        return alike and pictures.isdisjoint(map(id, tree_leaves(node)))

    for node in tree_leaves(sample, is_such_a_list):
        if is_such_a_list(node):
            yield from (place for place, entry in enumerate(node) for _ in tree_leaves(entry))
        else:
            yield None


def _owners(label: Any, params: dict[str, Any]) -> slice:
    """Which pictures of the batch a label belongs to."""
    count = len(params["drawn"]["seed"])
    if (place := params.get("place")) is not None:
        return slice(place, place + 1)
    if count == 1 or (label.ndim > 2 and len(label) == count):
        return slice(None)
    raise UsageError(f"a batch of {count} needs a list of {count} {type(label).__name__}, or that leading dimension")


def _moved_mask(mask: Tensor, tilt: Tensor) -> Tensor:
    """Looks each pixel up, so that labels of any type and size stay exact."""
    count, _, height, width = tilt.shape
    places = torch.stack(torch.meshgrid(*(torch.arange(n).to(tilt) for n in (height, width)), indexing="ij"))
    rows, columns = warp(places.expand(count, -1, -1, -1), tilt, "nearest").long().flatten(2).split(1, 1)
    planes = mask.reshape(count, -1, height * width)
    return planes.gather(2, (rows * width + columns).expand_as(planes)).reshape(mask.shape)


def _moved_points(points: Tensor, tilt: Tensor) -> Tensor:
    """Solves p − tilt(p) = q for where each (x, y) ends up, by fixed-point iteration."""
    start = moved = points.reshape(len(tilt), 1, -1, 2).to(tilt)
    scale = 2 / tilt.new_tensor([tilt.shape[3], tilt.shape[2]])
    for _ in range(12):
        shift = F.grid_sample(tilt, ((moved + 0.5) * scale - 1).clamp(-1, 1), "bilinear", "reflection", False)
        moved = start + shift.permute(0, 2, 3, 1)
    return moved.reshape(points.shape)


def _moved_boxes(boxes: BoundingBoxes, tilt: Tensor) -> Tensor:
    """An upright box encloses its moved outline. A rotated one moves with its centre."""
    convert, values = v2.functional.convert_bounding_box_format, boxes.as_subclass(Tensor).float()
    if tv_tensors.is_rotated_bounding_format(boxes.format):
        centred = convert(values, boxes.format, BoundingBoxFormat.CXCYWHR)
        centred = torch.cat([_moved_points(centred[:, :2] - 0.5, tilt) + 0.5, centred[:, 2:]], 1)
        return convert(centred, BoundingBoxFormat.CXCYWHR, boxes.format)
    low, high = convert(values, boxes.format, BoundingBoxFormat.XYXY)[:, None].split(2, -1)
    shares = torch.cartesian_prod(*[torch.linspace(0, 1, 33)] * 2).to(low)
    outline = low.lerp(high, shares[(shares % 1 == 0).any(1)])
    outline = _moved_points(outline - 0.5, tilt) + 0.5  # boxes count from a pixel's corner, points from its centre
    return convert(torch.cat([outline.amin(1), outline.amax(1)], 1), BoundingBoxFormat.XYXY, boxes.format)
