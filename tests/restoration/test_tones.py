import cv2
import numpy as np
import pytest
import torch
from footage import psnr

import unsmear
from unsmear.restoration.still import Restorer


@pytest.fixture(scope="module")
def sharp(photo):
    return (photo[150:278, 200:360] / 255).astype("f")


@pytest.fixture(scope="module")
def soft(sharp):
    return cv2.GaussianBlur(sharp, (0, 0), 1.8)


def spot(peak, x, y, spread, size=(128, 160)):
    down, across = np.indices(size)
    return (peak * np.exp(-((across - x) ** 2 + (down - y) ** 2) / spread))[..., None].astype("f")


@pytest.mark.parametrize("stacked", [False, True])
def test_the_sun_in_a_float_picture_spoils_nothing_else(sharp, soft, stacked):
    sunny = soft + spot(1000, 140, 12, 8)
    result = unsmear.stack([sunny] * 2) if stacked else unsmear.restore(sunny, "turbulence")
    assert psnr(result[40:], sharp[40:]) > psnr(soft[40:], sharp[40:]) + 1
    assert stacked or result.min() >= 0
    assert result.max() == pytest.approx(sunny.max(), rel=0.02)


@pytest.mark.parametrize("gradient", [0, 100])
def test_a_small_planet_in_counts_is_not_taken_for_the_sun(gradient):
    sky = np.random.default_rng(0).normal(np.linspace(10, 10 + gradient, 160)[:, None], 4, (128, 160, 1)).astype("f")
    blurred = sky + cv2.GaussianBlur((spot(1, 80, 60, 25) > 0.5) * np.float32(4000), (0, 0), 1.8)[..., None]
    assert (
        np.abs(np.diff(unsmear.restore(blurred, "turbulence", scale=1), axis=0)).max()
        > 1.2 * np.abs(np.diff(blurred, axis=0)).max()
    )


def test_ten_bits_stored_in_sixteen_gain_about_as_much_as_a_full_range(sharp, soft):
    full, dark = (
        unsmear.restore((soft * top).round().astype("u2"), "turbulence", scale=1) / top for top in (65535, 1023)
    )
    assert psnr(dark, sharp) > psnr(full, sharp) - 0.5 > psnr(soft, sharp) + 1


def test_a_clip_s_dark_frames_and_those_for_a_named_model_are_not_brightened(soft):
    dark = torch.from_numpy(soft / 10).permute(2, 0, 1)[None]
    default = Restorer("turbulence", scale=1)
    named = Restorer(model="turbulence", scale=1)(dark)
    assert torch.equal(default.held(dark)(dark), named)
    assert not torch.allclose(default(dark), named, atol=1e-3)
