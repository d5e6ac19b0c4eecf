import itertools
import math
import weakref

import pytest
import torch
from torch.testing import assert_close

from unsmear import UsageError
from unsmear.physics.seeds import noise_like, seeds_for
from unsmear.physics.turbulence import Turbulence
from unsmear.physics.varying_blur import Cells, blur, frequencies
from unsmear.physics.warp import warp

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def pictures(*shape):
    return noise_like(torch.empty(shape), 0).sigmoid()


def test_zero_strength_is_the_identity():
    images = pictures(2, 3, 17, 23)
    assert torch.equal(Turbulence(0)(images), images)
    assert not Turbulence(0).displacement(images, 0).any()


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 3, 1, 70), (1, 4, 131, 2), (1, 2, 67, 129)])
@pytest.mark.parametrize("sampling", [0.5, 2, 3.3])
def test_flat_pictures_of_any_shape_stay_flat(shape, sampling):
    flat = pictures(*shape[:2], 1, 1).expand(shape)
    assert_close(Turbulence(3, sampling)(flat, 0), flat, atol=1e-4, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_every_device_and_dtype_gives_the_same_picture(device, dtype):
    images = pictures(2, 3, 37, 300)
    result = Turbulence()(images.to(device, dtype), 0)
    assert (result.device.type, result.dtype) == (device, dtype)
    assert_close(result.cpu().float(), Turbulence()(images, 0), atol=max(torch.finfo(dtype).eps, 1e-4), rtol=0)


def test_mixed_precision_around_the_call_changes_nothing():
    images = pictures(1, 3, 40, 50)
    with torch.autocast("cpu"):
        result = Turbulence()(images, 0)
    assert torch.equal(result, Turbulence()(images, 0))


def test_batched_equals_single():
    images, turbulence = pictures(3, 3, 70, 45), Turbulence(wind=0.2)
    together = torch.stack(list(turbulence.stream([images] * 3, 7)), 1)
    for image, seed, expected in zip(images, seeds_for(7, 3), together, strict=True):
        assert_close(torch.cat(list(turbulence.stream([image[None]] * 3, seed))), expected, atol=1e-4, rtol=0)


def test_seeds_repeat_and_differ():
    images, turbulence = pictures(1, 1, 33, 40).expand(2, -1, -1, -1), Turbulence()
    state = torch.get_rng_state()
    result = turbulence(images, 0)
    assert torch.equal(result, turbulence(images, 0))
    assert not torch.allclose(result[0], result[1], atol=0.01)
    assert not torch.equal(turbulence(images), turbulence(images))
    assert torch.equal(state, torch.get_rng_state())


def test_gradients_are_right_even_after_use_in_inference_mode():
    turbulence = Turbulence(4.2, 1)
    with torch.inference_mode():
        turbulence(pictures(1, 1, 5, 7), 0)
    images = pictures(1, 1, 5, 7).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: turbulence(x, 0), images, fast_mode=True)
    black = torch.zeros(1, 1, 5, 7, requires_grad=True)
    assert torch.autograd.grad(turbulence(black, 0).sum(), black)[0].isfinite().all()


def test_an_endless_stream_is_lazy_and_lets_go_of_its_frames():
    stream = Turbulence().stream((pictures(1, 1, 9, 9) for _ in itertools.count()), seed=0)
    early = [weakref.ref(frame) for frame in itertools.islice(stream, 20)]
    next(stream)
    assert not any(frame() is not None for frame in early)


def test_frozen_air_without_wind_does_not_change():
    first, second = Turbulence(coherence_time=math.inf).stream([pictures(1, 1, 20, 30)] * 2, 0)
    assert torch.equal(first, second)


def test_a_crop_sees_the_same_tilt_as_the_whole():
    whole = Turbulence().displacement(torch.empty(1, 1, 900, 200), 4)
    assert_close(Turbulence().displacement(torch.empty(1, 1, 31, 50), 4), whole[..., :31, :50], atol=1e-4, rtol=0)


def test_warp_moves_right_and_down():
    images = pictures(1, 2, 9, 12)
    moved = warp(images, torch.tensor([3.0, 1.0]).view(1, 2, 1, 1).expand(1, 2, 9, 12))
    assert_close(moved[..., 1:, 3:], images[..., :-1, :-3], atol=1e-5, rtol=0)


def test_varying_blur_blends_the_kernels_of_the_surrounding_anchors():
    light, rows, columns = pictures(1, 1, 20, 33), Cells(20, 10, 3), Cells(33, 11, 3)
    fy, fx = frequencies(rows, columns, light.device)
    # The anchor in row i and column j moves the picture i down and j to the right.
    shifts = [[torch.exp(-2j * math.pi * (i * fy[:, None] + j * fx)) for j in range(4)] for i in range(3)]
    result = blur(light, (torch.stack(row)[None] for row in shifts), rows, columns)

    def weight(cells, anchor):
        return (1 - ((torch.arange(cells.length) + 0.5) / cells.size - anchor).abs()).clamp(min=0)

    expected = sum(
        weight(rows, i)[:, None] * weight(columns, j) * light.roll((i, j), (2, 3)) for i in range(3) for j in range(4)
    )
    assert_close(result[..., 2:, 3:], expected[..., 2:, 3:], atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["d_over_r0", "sampling", "fresnel_number", "coherence_time", "kernel_spacing"])
@pytest.mark.parametrize("value", [-1, math.nan, "2", [1, 2]])
def test_impossible_settings_are_named(name, value):
    with pytest.raises(UsageError, match=name):
        Turbulence(**{name: value})


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Turbulence(31), "d_over_r0"),
        (lambda: Turbulence(20, 16), "limit is 1024"),
        (lambda: Turbulence(wind=math.inf), "wind"),
        (lambda: Turbulence.from_path(-0.1, 1000), "aperture"),
        (lambda: Turbulence.from_path(0.1, math.nan), "range"),
        (lambda: Turbulence.from_path(0.1, 1000, wavelength=525), "wavelength"),
        (lambda: Turbulence.from_path(0.1, 1000, cn2=-1e-14), "cn2"),
        (lambda: Turbulence.from_path(1, 20_000, cn2=1e-13), "limit is 30"),
        (lambda: Turbulence()(torch.zeros(3, 8, 8)), "images"),
        (lambda: Turbulence()(torch.zeros(1, 3, 8, 8, dtype=torch.uint8)), "images"),
        (lambda: Turbulence()(torch.zeros(2, 3, 8, 8), [1]), "seed"),
        (lambda: list(Turbulence().stream(torch.zeros(n, 1, 8, 8) for n in (1, 2))), "batch size"),
    ],
)
def test_impossible_requests_are_refused(attempt, message):
    with pytest.raises(UsageError, match=message):
        attempt()
