"""The fast reblurrer's network: the restorer's U-Net, which here predicts what a physical exposure misses."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unsmear.nets.unet import UNet, pad_to_multiple

_SCALE = 0.05  # of the outputs, which are small beside a picture's range


class ReblurNet(UNet):
    def __init__(self, widths: Sequence[int], down: Sequence[int], up: Sequence[int]) -> None:
        super().__init__(widths, down, up)
        self.stem = nn.Conv2d(4 * 9 + 4, widths[0], 3, padding=1)
        self.head = nn.Conv2d(widths[0], 4 * 4, 3, padding=1)
        for parameter in self.head.parameters():  # training starts from physics alone
            nn.init.zeros_(parameter)

    def missed(self, noisy: Tensor, signal: Tensor, exposure: Tensor, sharp: Tensor, field: Tensor) -> Tensor:
        """Blur minus exposure. `signal` is √ᾱ, (B, 1, 1, 1); the rest are (B, 3, H, W), of any size.

        The result is zero where nothing moves, and the same for a field and its reverse.
        """
        x, y, length = field.split(1, 1)
        moving = (length / 2).clamp(max=1)
        lost = sharp - exposure
        # The doubled angle is a direction without its sign, which one blurred picture cannot reveal.
        motion = [(x * x - y * y) * moving, 2 * x * y * moving, length.log1p() / 2 - 1, signal.expand_as(length)]
        fine, coarse = (
            pad_to_multiple(torch.cat(planes, 1), self.multiple)
            for planes in ([noisy * signal, (exposure - 0.5) * 4, lost * 8], motion)
        )
        planes = torch.cat([F.pixel_unshuffle(fine, 2), coarse[..., ::2, ::2]], 1)
        features = self.transform(self.stem(planes.contiguous(memory_format=torch.channels_last)))
        output = F.pixel_shuffle(self.head(features), 2)[..., : sharp.shape[2], : sharp.shape[3]].to(sharp.dtype)
        # Blur made from fast video holds a faint copy of the sharp frame, which the last channel lets through.
        return (output[:, :3] + 4 * output[:, 3:] * lost) * (_SCALE * moving)
