import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from unsmear.nets.ddpm_unet import DDPMUNet
from unsmear.nets.time_embedding import sinusoidal_embedding
from unsmear.nets.variational import Decoder, Discriminator, Encoder, ParameterHead


def convs(net):
    return [module for module in net.modules() if isinstance(module, nn.Conv2d)]


def test_time_embedding_is_sines_then_cosines():
    angles = [101 * 10000 ** (-i / 32) for i in range(32)]
    expected = torch.tensor([[*map(math.sin, angles), *map(math.cos, angles)]])
    assert_close(sinusoidal_embedding(torch.tensor([101]), 64), expected, atol=2e-5, rtol=0)


def test_the_papers_unet_keeps_the_size_and_starts_at_zero():
    net = DDPMUNet(10)
    assert net.size_multiple == 8
    assert_close(net(torch.randn(1, 10, 16, 24), torch.tensor([5])), torch.zeros(1, 3, 16, 24))


def test_a_narrow_unet_follows_each_pictures_own_time_step():
    torch.manual_seed(0)
    net = DDPMUNet(6, widths=(8, 24), blocks=1)
    for conv in convs(net):
        conv.reset_parameters()
    x = torch.randn(1, 6, 6, 10)
    both = net(x.repeat(2, 1, 1, 1), torch.tensor([0, 500]))
    assert (both[0] - both[1]).abs().mean() > 1e-3
    assert_close(both[1:], net(x, torch.tensor([500])))
    both.sum().backward()
    assert all(parameter.grad is not None for parameter in net.parameters())  # distributed training needs them all


@pytest.mark.parametrize(("options", "channels"), [({}, 4), ({"width": 8, "latent_channels": 2}, 2)])
def test_variational_shapes(options, channels):
    degraded = torch.randn(2, 3, 12, 20)
    mean, log_variance = Encoder(**options)(degraded)
    assert mean.shape == log_variance.shape == (2, channels, 6, 10)
    assert Decoder(**options)(mean).shape == degraded.shape
    assert ParameterHead(**options)(mean).shape == (2, 1)


def test_the_papers_depths():
    assert [len(convs(net())) for net in (Encoder, Decoder, ParameterHead, Discriminator)] == [5, 5, 2, 11]


def test_discriminator_has_unit_spectral_norms_and_trains_in_mixed_precision():
    torch.manual_seed(0)
    net = Discriminator((4, 8, 8)).to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        real, fake = net(torch.randn(2, 3, 16, 24)), net(torch.randn(2, 3, 16, 24))
    (real - fake).sum().backward()
    assert real.shape == (2, 1, 2, 3)
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())
    for conv in convs(net):
        assert torch.linalg.matrix_norm(conv.weight.flatten(1), 2).item() == pytest.approx(1, abs=0.05)
