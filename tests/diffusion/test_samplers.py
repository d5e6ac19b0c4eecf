import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler
from torch.testing import assert_close

from unsmear.diffusion.samplers import ddim, ddpm
from unsmear.diffusion.schedule import add_noise, alpha_bars, ddim_timesteps, linear_betas
from unsmear.errors import UsageError

AT_VARDIFF, ID_BLAU = (1000, 1e-4, 0.02), (2000, 1e-6, 1e-2)
SHAPE = (2, 3, 5, 7)


def noise(seed):
    return torch.randn(SHAPE, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def oracle(scheduler_type, schedule, **options):
    count, first, last = schedule
    scheduler = scheduler_type(num_train_timesteps=count, beta_start=first, beta_end=last, **options)
    assert_close(scheduler.betas, linear_betas(*schedule).float())
    # In float32, diffusers' 1 − ᾱ₀ is 1% off on ID-Blau's schedule.
    scheduler.alphas_cumprod = (1 - torch.linspace(first, last, count, dtype=torch.float64)).cumprod(0)
    if getattr(scheduler, "final_alpha_cumprod", 1) != 1:
        scheduler.final_alpha_cumprod = scheduler.alphas_cumprod[0]
    return scheduler


def gaussian_predictor(betas, mean=0.3, deviation=1.0):
    """The exact noise predictor for pictures whose pixels are independent Gaussians."""
    schedule = alpha_bars(betas)

    def predict(x, t):
        a = schedule[t].view(-1, 1, 1, 1)
        return (1 - a).sqrt() * (x - a.sqrt() * mean) / (a * deviation**2 + 1 - a)

    return predict


@pytest.mark.parametrize("schedule", [AT_VARDIFF, ID_BLAU])
def test_noising_agrees_with_diffusers(schedule):
    t = torch.tensor([0, 700])
    expected = oracle(DDPMScheduler, schedule).add_noise(noise(0), noise(1), t)
    assert_close(add_noise(noise(0), noise(1), t, linear_betas(*schedule)), expected)


@pytest.mark.parametrize("clamp", [None, (-1, 1)])
def test_ddpm_agrees_with_diffusers(clamp):
    betas = linear_betas(*AT_VARDIFF)
    predict = gaussian_predictor(betas)
    scheduler = oracle(DDPMScheduler, AT_VARDIFF, variance_type="fixed_large", clip_sample=bool(clamp))
    expected, theirs, ours = noise(0), torch.Generator().manual_seed(1), torch.Generator().manual_seed(1)
    for t in scheduler.timesteps:
        expected = scheduler.step(predict(expected, t), t, expected, generator=theirs).prev_sample

    result = ddpm(
        predict, noise(0), betas, lambda: torch.randn(SHAPE, generator=ours, dtype=torch.float64), clamp=clamp
    )
    assert_close(result, expected)


@pytest.mark.parametrize("schedule", [AT_VARDIFF, ID_BLAU])
@pytest.mark.parametrize("clamp", [None, (-1, 1)])
@pytest.mark.parametrize("end_clean", [False, True])
def test_ddim_agrees_with_diffusers(schedule, clamp, end_clean):
    betas = linear_betas(*schedule)
    predict = gaussian_predictor(betas)
    scheduler = oracle(DDIMScheduler, schedule, clip_sample=bool(clamp), steps_offset=1, set_alpha_to_one=end_clean)
    scheduler.set_timesteps(20)
    expected = noise(0)
    for t in scheduler.timesteps:
        expected = scheduler.step(predict(expected, t), t, expected, use_clipped_model_output=True).prev_sample

    assert_close(ddim(predict, noise(0), betas, 20, clamp=clamp, end_clean=end_clean), expected)


def test_ddpm_draws_from_the_distribution_that_the_predictor_describes():
    betas, generator = linear_betas(*AT_VARDIFF), torch.Generator().manual_seed(0)

    def draw():
        return torch.randn(1, 1, 64, 64, generator=generator)

    pixels = ddpm(gaussian_predictor(betas, 0.3, 0.2), draw(), betas, draw)
    assert pixels.dtype == torch.float32
    assert (pixels.mean().item(), pixels.std().item()) == pytest.approx((0.3, 0.2), abs=0.01)


def test_ddim_time_steps_span_the_schedule_whatever_their_number():
    assert ddim_timesteps(2000, 20) == list(range(1901, 0, -100))
    assert ddim_timesteps(2000, 1001)[0] == 1999  # a whole-number stride would start at 1001
    assert ddim_timesteps(2000, 2000) == list(range(1999, 0, -1))


@pytest.mark.parametrize("steps", [0, -1, 1001])
def test_impossible_step_counts_are_refused(steps):
    with pytest.raises(UsageError, match="steps"):
        ddim_timesteps(1000, steps)
