import json
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from unsmear import Camera, MotionBlur, UsageError
from unsmear.data.footage import CLEAN, Footage
from unsmear.data.random_motion import WIDE, MotionDistribution

PLAIN = replace(WIDE, objects=0, night=0, soft=0, highlights=0, footage=CLEAN)


def texture(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def many():
    return WIDE(texture(300, 3, 24, 32), 0)


def test_every_effect_turns_up(many):
    drawn = json.loads(json.dumps(many.parameters, allow_nan=False))
    blurred = [each for each in drawn if not each["sharp"]]
    assert {each["caption"] for each in drawn} == {None, "text", "bar"}
    assert min(each["blur_px"] for each in blurred) < 2
    assert max(each["blur_px"] for each in blurred) > 56
    for group, names in {
        "motion": ("rotation", "zoom", "highlights", "frames", "linear"),
        "camera": ("grain", "sharpening", "jpeg_quality", "subsample"),
        "scene": ("grey", "flat"),
    }.items():
        for name in names:
            assert {bool(each[group][name]) for each in blurred} == {False, True}, name
    for name in ("object", "night", "softness"):
        assert {bool(each[name]) for each in blurred} == {False, True}, name
    for pictures in (many.degraded, many.target):
        assert 0 <= pictures.min() < pictures.max() <= 1


def test_pictures_kept_sharp_equal_their_target_and_report_no_blur(many):
    sharp = [each["sharp"] for each in many.parameters]
    assert any(sharp)
    assert torch.equal(many.degraded[sharp], many.target[sharp])
    assert {each["blur_px"] for each in many.parameters if each["sharp"]} == {0}


def test_batched_equals_single(many):
    images = texture(300, 3, 24, 32)
    for i in range(0, 300, 11):
        alone = WIDE(images[i : i + 1], many.parameters[i]["seed"])
        assert (alone.degraded[0] - many.degraded[i]).abs().mean() < 1e-3  # rounding may tip a few values
        assert_close(alone.target[0], many.target[i], atol=1e-4, rtol=0)


def test_the_callers_mixed_precision_changes_nothing():
    distribution, images = replace(WIDE, night=0), texture(12, 3, 24, 32)
    with torch.autocast("cpu"):
        mixed = distribution(images, 0)
    assert torch.equal(mixed.degraded, distribution(images, 0).degraded)


def test_parameters_reproduce_the_picture():
    images = texture(8, 3, 31, 45)
    sample = replace(PLAIN, highlights=0.5, footage=replace(CLEAN, noise=(0.01, 0.02), sharpened=1))(images, 3)
    for image, degraded, drawn in zip(images, sample.degraded, sample.parameters, strict=True):
        again = Camera(**drawn["camera"])(MotionBlur(**drawn["motion"])(image[None], drawn["seed"]), drawn["seed"])
        assert_close(again[0], degraded, atol=1e-3, rtol=0)


def test_blur_px_is_the_spread_of_a_point():
    dots = torch.zeros(8, 1, 81, 81)
    dots[..., 40, 40] = 1
    sample = replace(PLAIN, length=(8, 30), turning=0, zooming=0, parallax=(0, 0), linear=0)(dots, 0)
    variance = (sample.degraded.sum(2) + sample.degraded.sum(3))[:, 0] @ (torch.arange(81.0) - 40) ** 2
    assert [each["blur_px"] for each in sample.parameters] == pytest.approx((12 * variance).sqrt().tolist(), abs=0.5)
    assert_close(sample.target, dots)


def test_captions_are_sharp_in_both_pictures():
    grey = torch.full((12, 3, 64, 96), 0.3)
    sample = replace(PLAIN, footage=replace(CLEAN, captions=1))(grey, 0)
    assert_close(sample.degraded, sample.target)
    assert ((sample.target - grey).abs().amax((1, 2, 3)) > 0.01).sum() >= 10


@pytest.mark.parametrize("shape", [(20, 1, 9, 14), (20, 3, 1, 1)])
def test_any_shape_and_the_input_is_left_alone(shape):
    sample = WIDE(images := texture(*shape), 0)
    assert sample.degraded.shape == sample.target.shape == shape
    assert sample.degraded.isfinite().all()
    assert torch.equal(images, texture(*shape))


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [(MotionDistribution, "length", (9, 3)), (MotionDistribution, "objects", 2), (Footage, "noise", (-1, 1))],
)
def test_impossible_ranges_are_named(make, name, value):
    with pytest.raises(UsageError, match=f"^{name} must"):
        make(**{name: value})
