import pytest
import torch
from diffusers import DDIMScheduler
from torch.testing import assert_close

import unsmear
from unsmear import MotionField, UsageError, reblur
from unsmear.data.conditions import random_field
from unsmear.models.model import Run
from unsmear.models.reblurrers import FastReblurrer, IdBlau, IdBlauRegression
from unsmear.models.tiler import Tiler
from unsmear.physics.seeds import noise_like


@pytest.fixture(scope="module")
def sharp(photo):
    return torch.tensor(photo[100:400, 100:420]).permute(2, 0, 1)[None] / 255


def test_id_blau_samples_as_the_paper_does(sharp, monkeypatch):
    monkeypatch.setattr("unsmear.models.devices.has_bfloat16", lambda device: False)
    sharp, field, model = sharp[..., :8, :12], random_field(8, 12), IdBlau(width=8)
    oracle = DDIMScheduler(2000, 1e-6, 1e-2, clip_sample=False, steps_offset=1, set_alpha_to_one=False)
    oracle.set_timesteps(20)
    seen = []

    def nearly_right(planes, t):
        """The noise that would be in a picture of a third of its conditions, and some that is not."""
        seen.append(planes)
        alpha_bar = oracle.alphas_cumprod[t]
        clean = (planes[:, 3:6] + planes[:, 6:]) / 3 + 0.01 * planes[:, :3]
        return (planes[:, :3] - alpha_bar.sqrt() * clean) / (1 - alpha_bar).sqrt()

    monkeypatch.setattr(model.net, "forward", nearly_right)
    found = reblur(sharp, field, model, seed=4)
    assert len(seen) == 20
    x, condition = noise_like(sharp, 4), torch.cat([field.direction, field.magnitude / 147])[None]
    assert_close(seen[0], torch.cat([x, sharp - 0.5, condition], 1))
    for t in oracle.timesteps:
        x = oracle.step(nearly_right(torch.cat([x, sharp - 0.5, condition], 1), t), t, x).prev_sample
    assert_close(found, (x + 0.5).clamp(0, 1), atol=1e-3, rtol=0)


@pytest.mark.parametrize("steps", [1, 2])
def test_an_untrained_fast_reblurrer_is_physics(sharp, steps):
    sharp, field = sharp[..., :21, :34], random_field(21, 34)
    assert_close(reblur(sharp, field, FastReblurrer(), steps=steps), reblur(sharp, field, None), atol=1e-5, rtol=0)


@pytest.mark.parametrize("model", [IdBlau(8), IdBlauRegression(8), "reblur"])
@pytest.mark.parametrize("shape", [(2, 1, 1, 1), (1, 3, 5, 19)])
def test_any_size_and_grey_keep_their_shape(model, shape):
    blurred = reblur(torch.rand(shape), random_field(*shape[2:]), model, steps=1)
    assert (blurred.shape, bool(blurred.min() >= 0), bool(blurred.max() <= 1)) == (shape, True, True)


def test_the_bundled_reblurrer_adds_a_little_to_physics_and_only_where_things_move(sharp):
    displacement = torch.zeros(2, *sharp.shape[2:])
    displacement[0, 150:] = 15
    field = MotionField.from_displacement(displacement)
    added = reblur(sharp, field) - reblur(sharp, field, None)
    assert added[..., :150, :].abs().max() < 1e-5
    assert 2e-4 < added[..., 150:, :].abs().mean() < 0.01
    assert_close(reblur(sharp, MotionField.from_displacement(-displacement)), reblur(sharp, field), atol=2e-3, rtol=0)


def test_tiles_agree_with_the_whole(sharp):
    model, field, cpu = unsmear.load("reblur"), random_field(*sharp.shape[2:]), torch.device("cpu")
    whole, tiled = (model.reblur(sharp, field, Run(Tiler(cpu, side), [0], 2)) for side in (1024, 256))
    assert (whole - tiled).square().mean() < 1e-6


def test_models_and_fields_that_do_not_fit_are_refused(sharp):
    with pytest.raises(UsageError, match="adds blur"):
        unsmear.restore(sharp, model="reblur")
    with pytest.raises(UsageError, match="adds blur"):
        reblur(sharp, random_field(300, 320), "motion")
    with pytest.raises(UsageError, match="field has shape"):
        reblur(sharp, random_field(8, 8), IdBlau(8))
    with pytest.raises(UsageError, match="steps"):
        reblur(sharp, random_field(300, 320), steps=3)
