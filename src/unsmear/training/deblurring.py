"""The losses of the ID-Blau paper's four deblurrers. Every output is clamped before it is compared."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unsmear.evaluation.pretrained import DEVIATION, MEAN, vgg_layers
from unsmear.models.deblurrers import Deblurrer, FFTformer, MimoUNet, Restormer, Stripformer
from unsmear.models.model import Model
from unsmear.training.objective import Batch, Objective, charbonnier, continued, scaled

_GAUSSIAN = (0.05, 0.25, 0.4, 0.25, 0.05)


def spectrum(error: Tensor) -> Tensor:
    """Real and imaginary parts of the unnormalised FFT over both axes."""
    return torch.view_as_real(torch.fft.fft2(error.float()))


def edges(images: Tensor) -> Tensor:
    """The finest level of the Laplacian pyramid."""
    taps = images.new_tensor(_GAUSSIAN)
    kernel = torch.outer(taps, taps).expand(images.shape[1], 1, 5, 5)

    def smooth(planes: Tensor) -> Tensor:
        with torch.autocast(planes.device.type, enabled=False):
            return F.conv2d(F.pad(planes, (2, 2, 2, 2), "replicate"), kernel, groups=len(kernel))

    sparse = torch.zeros_like(images)
    sparse[..., ::2, ::2] = 4 * smooth(images)[..., ::2, ::2]
    return images - smooth(sparse)


def contrast(features: Callable[[Tensor], Tensor], restored: Tensor, sharp: Tensor, blurred: Tensor) -> Tensor:
    """Distance from the sharp picture over distance from the blurred one, where those two differ."""
    own = features(restored).float()
    to_sharp, to_blurred = ((own - features(other)).abs().mean(1, keepdim=True) for other in (sharp, blurred))
    differs = ((sharp - blurred).abs().mean(1, keepdim=True) > 0.01).float()
    mask = F.interpolate(differs, own.shape[2:], mode="bilinear")
    return (mask * to_sharp / (to_blurred + 1e-7)).sum() / mask.sum().clamp(min=1e-7)


class _DeblurrerObjective(Objective):
    multiple = 8
    model: Deblurrer

    def __init__(self, start: Model | None, kind: type[Deblurrer], **sizes: Any) -> None:
        super().__init__()
        self.model = continued(start, kind) if start else kind(**sizes)


class MimoObjective(_DeblurrerObjective):
    def __init__(self, start: Model | None, width: float, plus: bool) -> None:
        super().__init__(start, MimoUNet, blocks=20 if plus else 8, dropout=0.1 * plus, width=scaled(32, width))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        errors = [
            answer.clamp(0, 1) - F.interpolate(batch.target, answer.shape[2:], mode="bilinear")
            for answer in self.model.answers(batch.degraded)
        ]
        content = torch.stack([charbonnier(error) for error in errors]).sum()
        spectral = torch.stack([charbonnier(spectrum(error)) for error in errors]).sum()
        return {"content": content, "spectral": spectral, "loss": content + 0.1 * spectral}


class StripformerObjective(_DeblurrerObjective):
    def __init__(self, start: Model | None, width: float) -> None:
        super().__init__(start, Stripformer, width=scaled(64, width))
        self.vgg = vgg_layers(19, 12)  # to relu3_1

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        restored = self.model(batch.degraded).clamp(0, 1)
        content, edge = charbonnier(restored - batch.target), charbonnier(edges(restored - batch.target))
        apart = contrast(self._features, restored, batch.target, batch.degraded)
        return {"content": content, "edge": edge, "contrast": apart, "loss": content + 0.05 * edge + 0.0005 * apart}

    def _features(self, images: Tensor) -> Tensor:
        mean, deviation = images.new_tensor([MEAN, DEVIATION])[..., None, None]
        return self.vgg((images - mean) / deviation)


class RestormerObjective(_DeblurrerObjective):
    def __init__(self, start: Model | None, width: float) -> None:
        super().__init__(start, Restormer, dim=scaled(48, width))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": (self.model(batch.degraded).clamp(0, 1) - batch.target).abs().mean()}


class FFTformerObjective(_DeblurrerObjective):
    multiple = 32

    def __init__(self, start: Model | None, width: float) -> None:
        super().__init__(start, FFTformer, dim=scaled(48, width))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        error = self.model(batch.degraded).clamp(0, 1) - batch.target
        terms = {"l1": error.abs().mean(), "spectral": spectrum(error).abs().mean()}
        return terms | {"loss": terms["l1"] + 0.1 * terms["spectral"]}
