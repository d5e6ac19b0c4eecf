import numpy as np
import pytest
import torch
from torch.testing import assert_close

from unsmear import UsageError
from unsmear.physics.light import to_linear, to_srgb
from unsmear.physics.seeds import derive, noise_like, seeds_for


def test_neighbouring_seeds_share_no_images():
    assert len({each for seed in range(-50, 50) for each in seeds_for(seed, 100)}) == 10_000


def test_an_images_seed_does_not_depend_on_the_batch():
    assert seeds_for(5, 1) == seeds_for([5], 1) == seeds_for(np.int64(5), 1) == [5]
    assert seeds_for(5, 8)[:3] == seeds_for(5, 3)
    batch = torch.empty(3, 2, 5, 7)
    assert torch.equal(noise_like(batch, [1, 2, 2**70])[2:], noise_like(batch[:1], 2**70))


def test_purposes_are_independent():
    first, second = (noise_like(torch.empty(1, 10_000), 0, purpose) for purpose in ("a", "b"))
    assert_close(torch.cat([first, second]).cov(), torch.eye(2), atol=0.05, rtol=0)


@pytest.mark.parametrize("seed", [1.5, "ab", [1], [1.0, 2.0]])
def test_bad_seeds_are_refused(seed):
    with pytest.raises(UsageError, match="seed"):
        seeds_for(seed, 2)


def test_srgb_matches_the_standard():
    assert_close(to_linear(torch.tensor([0, 0.02, 0.5, 1])), torch.tensor([0, 0.001548, 0.214041, 1]))


def test_round_trip_has_unit_gradient_through_black_and_beyond_white():
    values = (torch.arange(-50, 400) / 255).requires_grad_()
    back = to_srgb(to_linear(values))
    assert_close(back, values)
    assert_close(torch.autograd.grad(back.sum(), values)[0], torch.ones(450))


def test_a_file_name_that_is_not_utf8_has_a_seed_of_its_own():
    assert derive(0, "\udcff.png") != derive(0, "\udcfe.png")
