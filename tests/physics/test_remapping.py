import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

from unsmear import MotionBlur
from unsmear.physics import remapping
from unsmear.physics.exposure import MovingObject, expose

SHAPES = [(2, 3, 37, 53), (1, 1, 140, 130), (1, 2, 1, 9), (1, 5, 9, 1), (1, 9, 6, 7), (1, 1, 2, 32766)]
BUSY = MotionBlur(length=19, angle=20, rotation=0.03, shake=8, parallax=0.2)


def texture(*shape, seed=0):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("objects", [0, 2])
def test_an_exposure_is_what_torch_gives_in_double_precision(shape, objects):
    light, matte = texture(*shape), texture(shape[0], 1, *shape[2:], seed=1)
    fronts = [MovingObject(texture(*shape, seed=n), matte, BUSY.motion(light, n)) for n in range(2, 2 + objects)]
    motion = BUSY.motion(light, 0)
    exact = expose(light.double(), motion, fronts)
    assert_close(expose(light, motion, fronts), exact.float(), atol=1e-6 * max(shape) + 1e-5, rtol=0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "blur", [MotionBlur(3), MotionBlur(33, 110, shake=12), MotionBlur(300, 40, frames=5), MotionBlur(11, 90, frames=1)]
)
def test_one_kernel_is_too(shape, blur):
    light = texture(*shape)
    exact = expose(light.double(), blur.motion(light, 0), frames=blur.frames)
    assert_close(expose(light, blur.motion(light, 0), frames=blur.frames), exact.float(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("blur", [BUSY, MotionBlur(5)])
def test_torchs_function_transforms_still_see_the_blur(blur):
    images = texture(2, 3, 9, 11)
    expected = blur(images, 0)
    assert_close(torch.func.grad(lambda weights: (weights * blur(images, 0)).sum())(images), expected)
    assert_close(torch.vmap(lambda each: blur(each, 0), randomness="same")(images[None])[0], expected)


def test_a_picture_too_wide_for_opencv_is_still_blurred():
    stripes = (torch.arange(40_000) % 2).float().expand(1, 1, 2, -1)
    assert MotionBlur(8, zoom=1e-6, frames=8, linear=False)(stripes)[..., 9:-9].sub(0.5).abs().max() < 0.02


def test_threads_change_no_bit(monkeypatch):
    images, results = texture(1, 3, 40, 30), []
    monkeypatch.setattr(remapping, "_PIXELS", 100)
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        results.append(BUSY(images, 0))
    assert torch.equal(*results)


def blurred(images):
    return BUSY(images, 0)


def test_a_forked_worker_blurs_as_its_parent_did():
    images = texture(1, 3, 300, 300)
    expected = blurred(images)
    [seen] = DataLoader([images], None, collate_fn=blurred, num_workers=1, timeout=120, multiprocessing_context="fork")
    assert_close(seen, expected)
