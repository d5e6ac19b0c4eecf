import io
import math

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data
from torch.testing import assert_close

from unsmear import Camera, UsageError
from unsmear.media.picture import to_tensor

PHOTO = data.astronaut()[100:201, 150:289]


def psnr(a, b):
    return -10 * (a - b).square().mean().log10()


@pytest.mark.parametrize(("mode", "subsample"), [("RGB", True), ("RGB", False), ("L", False)])
@pytest.mark.parametrize("quality", [15, 50, 80])
def test_jpeg_is_libjpegs(mode, subsample, quality):
    photo = Image.fromarray(PHOTO).convert(mode)
    photo.save(file := io.BytesIO(), "JPEG", quality=quality, subsampling=2 * subsample)
    sharp, real = (to_tensor(np.atleast_3d(image))[None] for image in (photo, Image.open(file)))
    assert psnr(Camera(jpeg_quality=quality, subsample=subsample)(sharp), real) > psnr(sharp, real) + 7


@pytest.mark.parametrize(("grain", "colour"), [(0, 1), (1, 0.5), (0.5, 0)])
def test_noise_has_its_level_grain_and_colour(grain, colour):
    flat = torch.full((1, 3, 200, 200), 0.25)
    noise = (Camera(noise=0.02, grain=grain, colour_noise=colour, bits=0)(flat, 0) - flat)[0] / 0.02
    assert noise.std((1, 2)).tolist() == pytest.approx([1, 1, 1], abs=0.05)
    assert (noise[0] * noise[1]).mean() == pytest.approx(1 - colour, abs=0.05)
    assert ((noise[..., 1:] * noise[..., :-1]).mean() > 0.15) == (grain > 0)


def test_sharpening_is_an_unsharp_mask():
    sharp = to_tensor(PHOTO)
    soft = torch.from_numpy(gaussian_filter(sharp, (0, 2, 2), mode="nearest", truncate=3))
    assert_close(
        Camera(sharpening=0.7, sharpening_radius=2, bits=0)(sharp[None])[0], (sharp + 0.7 * (sharp - soft)).clamp(0, 1)
    )


def test_quantisation_and_its_gradient():
    ramp = torch.linspace(0, 1, 999).view(1, 1, 1, -1).requires_grad_()
    assert len(Camera(bits=3)(ramp).unique()) == 8
    assert torch.equal(Camera(bits=0)(ramp), ramp)
    Camera(jpeg_quality=50)(0.25 + ramp / 2).sum().backward()
    assert_close(ramp.grad, torch.full_like(ramp, 0.5))


@pytest.mark.parametrize("shape", [(3, 3, 21, 35), (3, 1, 9, 8), (3, 3, 1, 1)])
def test_each_picture_gets_its_own_settings(shape):
    images = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    settings = {
        "noise": [0.02, 0, 0.05],
        "grain": [2, 0, 0.4],
        "sharpening": [0, 1, 0.5],
        "jpeg_quality": [30, 0, 90],
        "subsample": [True, True, False],
        "bits": [8, 4, 0],
    }
    together = Camera(**settings)(images, [0, 1, 2])
    for i in range(3):
        assert_close(together[i], Camera(**{name: each[i] for name, each in settings.items()})(images[i : i + 1], i)[0])


@pytest.mark.parametrize(("name", "value"), [("noise", -1), ("grain", math.nan), ("jpeg_quality", 101), ("bits", 99)])
def test_impossible_settings_are_named(name, value):
    with pytest.raises(UsageError, match=f"^{name} must"):
        Camera(**{name: value})
