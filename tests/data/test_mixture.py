import torch

from unsmear.data.mixture import Mixture
from unsmear.data.sample import Degraded


def scaling(factor):
    return lambda images, seeds: Degraded(factor * images, images, [{"factor": factor, "seed": s} for s in seeds])


def test_each_picture_keeps_its_place_seed_and_parameters():
    images = torch.rand(200, 1, 1, 1)
    sample = Mixture(scaling(2), scaling(3), share=0.25)(images, range(200))
    factors = torch.tensor([drawn["factor"] for drawn in sample.parameters]).view_as(images)
    assert [drawn["seed"] for drawn in sample.parameters] == list(range(200))
    assert torch.equal(sample.degraded, factors * sample.target)
    assert 35 < (factors == 2).sum() < 65
