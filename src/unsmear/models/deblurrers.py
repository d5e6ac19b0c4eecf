"""The deblurrers of the ID-Blau paper, and NAFNet. By default each has its published size."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from unsmear.errors import UsageError, needs_extra
from unsmear.models.model import Model, Run
from unsmear.nets.mimo_unet import MimoNet
from unsmear.nets.stripformer import StripformerNet
from unsmear.nets.unet import pad_to_multiple

INPUT_RANGES = {"unit": 0.0, "centred": 0.5}  # what is taken off a picture in [0, 1]


class Deblurrer(Model):
    """One pass of a published architecture. `input_range` belongs to the weights: [0, 1], or centred on 0."""

    multiple: ClassVar[int] = 8  # the authors' padding, which their scores depend on
    net: nn.Module

    def __init__(self, input_range: str = "centred", **sizes: Any) -> None:
        if input_range not in INPUT_RANGES:
            raise UsageError(f"input_range must be {' or '.join(INPUT_RANGES)}, not {input_range!r}")
        super().__init__(input_range=input_range, **sizes)
        self.net = self.build(**sizes)

    def build(self, **sizes: Any) -> nn.Module:
        raise NotImplementedError

    def answers(self, images: Tensor) -> list[Tensor]:
        """Every output of the network for (B, 3, H, W) in [0, 1], unclamped: the smallest first, the result last."""
        offset = INPUT_RANGES[self.config["input_range"]]
        padded = pad_to_multiple(images - offset, self.multiple)
        outputs = self.net(padded)
        answers = []
        for output in outputs if isinstance(outputs, list) else [outputs]:
            height, width = (-(-side * output.shape[-1] // padded.shape[-1]) for side in images.shape[-2:])
            answers.append(output[..., :height, :width] + offset)
        return answers

    def forward(self, images: Tensor) -> Tensor:
        return self.answers(images)[-1]

    def restore(self, images: Tensor, run: Run) -> Tensor:
        def in_float32(tile: Tensor) -> Tensor:  # the precision of the published scores
            with torch.autocast(tile.device.type, enabled=False):
                return self(tile)

        return run.tiler(in_float32, images, run.progress)


class MimoUNet(Deblurrer):
    architecture = "mimo-unet"

    def build(self, **sizes: Any) -> nn.Module:
        return MimoNet(**sizes)


class Stripformer(Deblurrer):
    architecture = "stripformer"

    def build(self, **sizes: Any) -> nn.Module:
        return StripformerNet(**sizes)


class Restormer(Deblurrer):
    architecture = "restormer"

    def build(self, **sizes: Any) -> nn.Module:
        with _importing("restormer"):
            from spandrel_extra_arches.architectures.Restormer import Restormer as Net
        return Net(**sizes)


class FFTformer(Deblurrer):
    architecture = "fftformer"
    multiple = 32

    def build(self, num_blocks: Sequence[int] = (6, 6, 12), **sizes: Any) -> nn.Module:
        with _importing("published"):
            from spandrel.architectures.FFTformer import FFTformer as Net
        net = Net(num_blocks=list(num_blocks), **sizes)
        net.reduce_chan_level2.requires_grad_(False)  # never used, and distributed training would wait for it
        return net


class NAFNet(Deblurrer):
    architecture = "nafnet"
    multiple = 1  # it pads for itself, with zeros

    def build(self, **sizes: Any) -> nn.Module:
        with _importing("published"):
            from spandrel.architectures.NAFNet import NAFNet as Net
        return Net(**sizes)


@contextmanager
def _importing(extra: str) -> Iterator[None]:
    """Models are built on the meta device, where the constants of a module must not land."""
    with needs_extra(extra), torch.device("cpu"):
        yield


DEBLURRERS = (MimoUNet, Stripformer, Restormer, FFTformer, NAFNet)
