"""AT-VarDiff's variational branch: the encoder that conditions the diffusion, and three networks that train it.

Pictures are (B, 3, H, W) with even sides. The latent c is (B, latent_channels, H/2, W/2).
"""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

_LEAK = 0.2


class Encoder(nn.Module):
    """q(c|y): maps a degraded picture to the mean and the log variance of its latent."""

    def __init__(self, width: int = 64, latent_channels: int = 4) -> None:
        super().__init__()
        self.layers = nn.Sequential(*_five_convs(3, width, 2 * latent_channels, nn.AvgPool2d(2)))

    def forward(self, degraded: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.layers(degraded).chunk(2, dim=1)
        return mean, log_variance


class Decoder(nn.Sequential):
    """ŷ = d(c): rebuilds the degraded picture from its latent."""

    def __init__(self, width: int = 64, latent_channels: int = 4) -> None:
        super().__init__(*_five_convs(latent_channels, width, 3, nn.Upsample(scale_factor=2)))


class ParameterHead(nn.Sequential):
    """P(c): estimates the simulator's parameter φ from the latent, as (B, 1)."""

    def __init__(self, width: int = 64, latent_channels: int = 4) -> None:
        super().__init__(
            nn.Conv2d(latent_channels, width, 3, padding=1),
            nn.LeakyReLU(_LEAK),
            nn.Conv2d(width, 1, 3, padding=1),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )


class Discriminator(nn.Sequential):
    """D: logits that a picture is a true degraded one, as (B, 1, h, w). Each width halves the size, rounding up."""

    def __init__(self, widths: Sequence[int] = (64, 128, 256, 512, 512)) -> None:
        super().__init__()
        previous = 3
        for width in widths:
            for stride in (1, 2):
                self.extend([spectral_norm(nn.Conv2d(previous, width, 3, stride, padding=1)), nn.LeakyReLU(_LEAK)])
                previous = width
        self.append(spectral_norm(nn.Conv2d(previous, 1, 3, padding=1)))


def _five_convs(in_channels: int, width: int, out_channels: int, resize: nn.Module) -> list[nn.Module]:
    """`resize` follows the first convolution; the last is linear."""
    layers = [nn.Conv2d(in_channels, width, 3, padding=1), nn.ReLU(), resize]
    for _ in range(3):
        layers += [nn.Conv2d(width, width, 3, padding=1), nn.ReLU()]
    return [*layers, nn.Conv2d(width, out_channels, 3, padding=1)]
