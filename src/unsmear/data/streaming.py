"""What H.264 does to a frame of shimmering footage, which is how most of it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.data.sample import Degraded, Dice, Distribution
from unsmear.physics.camera import Camera
from unsmear.physics.filters import wave_pattern
from unsmear.physics.warp import warp

Range = tuple[float, float]
_QUANTISER = (16, 33)
_ENLARGEMENT = (0.7, 2.6)  # at least 1: wide blur is coded before its working scale is chosen
_PRESETS = ("ultrafast", "superfast", "veryfast", "faster")  # the first does no deblocking


@dataclass(frozen=True)
class Streamed:
    """Puts a share of another distribution's pictures through the codec. The target is the picture before that."""

    distribution: Distribution
    share: float = 0.4
    quantiser: Range = _QUANTISER

    def __call__(self, images: Tensor, seeds: Sequence[int]) -> Degraded:
        sample = self.distribution(images, seeds)
        coded = sample.degraded.clone()
        for row in Dice(seeds, "streamed").chance(self.share).nonzero()[:, 0].tolist():
            coded[row] = through_codec(coded[row, None].cpu(), seeds[row], self.quantiser)[0]
        return Degraded(coded, sample.degraded, sample.parameters)


def through_codec(picture: Tensor, seed: int, quantiser: Range = _QUANTISER) -> Tensor:
    """A (1, 3, H, W) picture as the last of a few frames that ripple about it, each with noise of its own."""
    dice = Dice([seed], "codec")
    factor = max(1, dice.uniform(*_ENLARGEMENT).item())
    height, width = (2 * round(side * factor / 2) for side in picture.shape[2:])
    large = F.interpolate(picture, (height, width), mode="bicubic")
    ripple = wave_pattern(dice.normal((4, 16, 4)), dice.log_uniform(6, 30), height, width) * dice.uniform(0, 2)
    frames = torch.cat([warp(large.expand(2, -1, -1, -1), ripple.view(2, 2, height, width), "bilinear"), large])
    colour_noise = dice.uniform() * picture.diff(dim=1).any()
    camera = Camera(dice.log_uniform(0.001, 0.015), dice.uniform(0, 0.8), colour_noise)
    frames = camera(frames[dice.seeds()[0] % len(frames) :].clamp(0, 1), dice.seeds()[0])
    last = _last_through_h264(frames, round(dice.uniform(*quantiser).item()), _PRESETS[dice.seeds()[0] % 4])
    faults = F.interpolate(last - large, picture.shape[2:], mode="bicubic", antialias=True)
    # The conversion of colours darkens by a level, which a restorer must not learn to expect.
    return (picture + faults - faults.mean((2, 3), keepdim=True)).clamp(0, 1)


def _last_through_h264(frames: Tensor, quantiser: int, preset: str) -> Tensor:
    import av

    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    encoder.height, encoder.width = frames.shape[2:]
    encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, 25), 1
    encoder.options = {"qp": str(quantiser), "preset": preset, "tune": "zerolatency"}
    for pixels in frames.mul(255).round().byte().permute(0, 2, 3, 1).contiguous().numpy():
        [packet] = encoder.encode(av.VideoFrame.from_ndarray(pixels).reformat(format="yuv420p"))
        [decoded] = decoder.decode(packet)
    return torch.from_numpy(decoded.to_ndarray(format="rgb24")).permute(2, 0, 1)[None] / 255
