import json
import math
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from unsmear import UsageError
from unsmear.data.footage import CLEAN
from unsmear.data.random_turbulence import PAPER, WIDE, TurbulenceDistribution
from unsmear.data.sample import Degraded
from unsmear.physics.seeds import noise_like, seeds_for
from unsmear.physics.turbulence import Turbulence

BOTH = pytest.mark.parametrize("distribution", [WIDE, PAPER], ids=["wide", "paper"])
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def pictures(*shape):
    return noise_like(torch.empty(shape), 0).sigmoid()


def column(sample, name):
    return torch.tensor([each[name] for each in sample.parameters if name in each])


@BOTH
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (6, 3, 37, 52), (2, 1, 9, 300)])
def test_any_shape_gives_pairs_in_range_with_json_parameters(distribution, device, shape):
    images = pictures(*shape).to(device)
    sample = distribution(images, 0)
    for batch in (sample.degraded, sample.target):
        assert (batch.shape, batch.device) == (images.shape, images.device)
        assert 0 <= batch.min() <= batch.max() <= 1
    assert json.loads(json.dumps(sample.parameters, allow_nan=False)) == sample.parameters
    assert torch.equal(images.cpu(), pictures(*shape))


@pytest.mark.parametrize(
    "distribution",
    [replace(WIDE, footage=replace(CLEAN, shallow=0.5, reduced=0.5, noise=(0.01, 0.02))), PAPER],
    ids=["wide", "paper"],
)
def test_batched_equals_single(distribution):
    images = pictures(12, 3, 24, 31)
    together = distribution(images, 5)
    for index, seed in enumerate(seeds_for(5, 12)):
        alone = distribution(images[index, None], seed)
        assert_close(alone.degraded[0], together.degraded[index], atol=1e-4, rtol=0)
        assert_close(alone.target[0], together.target[index], atol=1e-4, rtol=0)
        assert alone.parameters[0]["d_over_r0"] == pytest.approx(together.parameters[index]["d_over_r0"])


def test_the_papers_pairs_are_the_exact_simulator_at_the_reported_strength():
    images = pictures(200, 1, 12, 12)
    sample = PAPER(images, 0)
    assert torch.equal(sample.target, images)
    assert_close(column(sample, "d_over_r0").sort().values, torch.linspace(0.5, 2, 200), atol=0.15, rtol=0)
    for image, degraded, drawn in zip(images[:4], sample.degraded, sample.parameters, strict=False):
        assert_close(Turbulence(drawn["d_over_r0"])(image[None], drawn["seed"])[0], degraded, atol=1e-4, rtol=0)


def test_wide_covers_its_ranges_and_keeps_some_sharp():
    sample = WIDE(pictures(400, 3, 8, 8), 0)
    sharp, blur_px = column(sample, "sharp"), column(sample, "blur_px")
    assert 35 < sharp.sum() < 75
    assert torch.equal(sample.degraded[sharp], sample.target[sharp])
    assert torch.equal(blur_px == 0, sharp)
    assert torch.equal(column(sample, "d_over_r0") == 0, sharp)
    assert blur_px[~sharp].min() < 2.2 < 14 < blur_px.max()
    for name in ("stacked", "warped_first", "linear", "jitter"):
        assert 0.1 < (column(sample, name) > 0).float().mean() < 0.9


@pytest.mark.parametrize(
    "distribution",
    [
        TurbulenceDistribution(stacked=1, seeing=(2, 2), haloed=0, footage=CLEAN),
        TurbulenceDistribution(d_over_r0=(1.5, 1.5), sampling=(3, 3), stacked=0, mixed=0, haloed=0, footage=CLEAN),
        PAPER,
    ],
    ids=["smooth", "speckle", "paper"],
)
def test_blur_px_is_the_blur_that_was_applied(distribution):
    """A grating at the frequency where a Gaussian of that width passes one half comes out at half its contrast."""
    blur_px = column(distribution(torch.zeros(32, 1, 1, 1), 0), "blur_px").view(-1, 1, 1, 1)
    grating = 0.5 + 0.05 * torch.cos(4 * math.log(2) / blur_px * torch.arange(96)).expand(-1, 1, 48, -1)
    contrast = distribution(grating, 0).degraded.std((1, 2, 3)) / grating.std((1, 2, 3))
    assert contrast.mean() == pytest.approx(0.5, rel=0.1)


def test_a_halo_takes_its_share_of_the_contrast_from_fine_detail_and_loses_no_light():
    stripes = (0.5 + 0.2 * torch.sin(torch.arange(128) * math.tau / 16)).expand(8, 1, 64, 128)
    calm = replace(WIDE, stacked=1, linear=0, seeing=(1, 1), halo=(14, 14), footage=CLEAN)
    plain, haloed = (replace(calm, haloed=share)(stripes, 0) for share in (0, 1))
    before, after = (each.degraded[..., 32:96].flatten(1) for each in (plain, haloed))
    assert_close(after.std(1) / before.std(1), 1 - column(haloed, "halo_share"), atol=0.02, rtol=0)
    assert_close(after.mean(1), before.mean(1), atol=0.003, rtol=0)
    assert_close(column(haloed, "blur_px"), column(plain, "blur_px"))


def test_a_reduced_picture_has_half_the_noise():
    grey, seeds = torch.full((40, 1, 48, 48), 0.25), list(range(40))
    whole, reduced = (
        replace(CLEAN, noise=(0.02, 0.02), reduced=share).record(Degraded(grey, grey, [{}] * 40), grey, seeds)
        for share in (0, 1)
    )
    white = torch.tensor([each["camera"]["grain"] == 0 for each in reduced.parameters])
    assert [each.degraded[white].std() for each in (whole, reduced)] == pytest.approx([0.02, 0.01], rel=0.05)


def test_the_target_keeps_the_sway_but_not_the_ripple():
    ramp = torch.linspace(0.2, 0.8, 128).expand(48, 1, 128, 128)  # on a ramp, brightness measures displacement
    faint_blur = {"d_over_r0": (0.1, 0.1), "sampling": (1, 1), "stacked": 0, "mixed": 0}
    sample = TurbulenceDistribution(**faint_blur, jittered=0, linear=0, footage=CLEAN)(ramp, 0)

    def moved(first, second):
        return ((first - second) * 127 / 0.6)[..., 16:-16, 16:-16].square().mean().sqrt()

    assert moved(sample.target, ramp) == pytest.approx(column(sample, "sway").square().mean().sqrt().item(), rel=0.15)
    ripple = column(sample, "ripple").square().mean().sqrt().item()
    assert moved(sample.degraded, sample.target) == pytest.approx(ripple, rel=0.15)


@pytest.mark.parametrize(
    "setting", [{"d_over_r0": (2, 1)}, {"d_over_r0": (1, 20)}, {"seeing": (1, math.nan)}, {"stacked": 2}]
)
def test_impossible_settings_are_named(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        TurbulenceDistribution(**setting)
