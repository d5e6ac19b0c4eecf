import pytest
import torch

from unsmear.data.sample import Degraded
from unsmear.data.streaming import Streamed
from unsmear.physics.filters import gaussian_blur


def softened(images, seeds):
    return Degraded(gaussian_blur(images, torch.full([len(seeds)], 2.0)), images, [{}] * len(seeds))


@pytest.fixture(scope="module")
def crops(photo):
    return (0.2 + 0.6 * torch.tensor(photo[100:175, 200:291]).permute(2, 0, 1) / 255).expand(8, -1, -1, -1)


def faults(crops, seeds=range(8), **settings):
    sample = Streamed(softened, **settings)(crops, list(seeds))
    assert torch.equal(sample.target, softened(crops, seeds).degraded)
    return 255 * (sample.degraded - sample.target)


def test_a_coarser_quantiser_does_more_damage_and_none_shifts_the_colours(crops):
    fine, coarse = (faults(crops, share=1, quantiser=(each, each)) for each in (18, 40))
    assert 0.3 < fine.std() < coarse.std() / 1.3
    assert coarse.mean((2, 3)).abs().max() < 0.05


def test_only_a_share_is_coded_and_each_picture_by_its_own_seed(crops):
    together = faults(crops, share=0.5)
    assert 0 < together.flatten(1).any(1).sum() < len(crops)
    for seed, own in enumerate(together):
        torch.testing.assert_close(faults(crops[:1], [seed], share=0.5)[0], own)
