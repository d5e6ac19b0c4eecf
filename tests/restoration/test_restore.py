import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import unsmear
from unsmear.models.weights import on_device
from unsmear.restoration.still import Restorer


def restore(image, kind="motion", scale=1, **settings):
    return unsmear.restore(image, kind, scale=scale, **settings)


def test_each_type_comes_back_as_itself_with_one_result(patch, tmp_path):
    expected, tensor = restore(patch), torch.tensor(patch).permute(2, 0, 1)
    assert (expected.dtype, expected.shape) == (np.uint8, patch.shape)
    assert cv2.PSNR(expected, patch) < 40
    Image.fromarray(patch).save(tmp_path / "a.png")
    np.testing.assert_array_equal(Image.open(restore(tmp_path / "a.png")), expected)
    np.testing.assert_array_equal(restore(Image.fromarray(patch)), expected)
    np.testing.assert_allclose(restore(patch / 255) * 255, expected, atol=0.501)
    np.testing.assert_array_equal(restore(tensor).permute(1, 2, 0), expected)
    batch = restore(torch.stack([tensor, tensor.flip(2)]).double() / 255)
    assert batch.dtype == torch.float64
    np.testing.assert_allclose(batch[0].permute(1, 2, 0) * 255, expected, atol=1.5)


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "CMYK", "I;16", "F"])
def test_pil_modes_survive(patch, mode):
    image = Image.fromarray(patch).convert("L" if mode == "I;16" else "RGB").convert(mode)
    image.info["icc_profile"] = b"profile"
    result = restore(image)
    assert (result.mode, result.size, result.info["icc_profile"]) == (mode, image.size, b"profile")


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (17, 2), (773, 669)])
@pytest.mark.parametrize("scale", [1, 0.3])
def test_any_size(size, scale):
    result = restore(np.full((*size, 3), 128, np.uint8), scale=scale)
    assert result.shape == (*size, 3)
    assert abs(result.astype(int) - 128).max() <= 4


def test_turbulence_model_removes_soft_blur(photo):
    soft = cv2.GaussianBlur(sharp := photo[100:356, 150:406], (0, 0), 2)
    assert cv2.PSNR(restore(soft, "turbulence"), sharp) > cv2.PSNR(soft, sharp) + 1


def test_a_smaller_scale_reaches_wider_blur(photo):
    large = cv2.resize(photo[150:310, 250:410], None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    wide = cv2.GaussianBlur(large, (0, 0), 10)
    assert cv2.PSNR(restore(wide, "turbulence", 0.25), large) > cv2.PSNR(restore(wide, "turbulence"), large) + 1


def test_strength_scales_the_change_and_the_input_is_untouched(patch):
    image = torch.tensor(patch).permute(2, 0, 1) / 255
    original = image.clone()
    torch.testing.assert_close(restore(image, strength=0.25), image.lerp(restore(image), 0.25))
    assert torch.equal(restore(image, strength=0), original)
    assert torch.equal(image, original)


def test_grey_stored_as_rgb_gets_the_grey_result(patch):
    grey = patch[..., 1]
    np.testing.assert_array_equal(restore(np.dstack([grey] * 3)), np.dstack([restore(grey)] * 3))


def test_sixteen_bits_keep_their_levels():
    ramp = np.tile(np.arange(40000, 40512, dtype=np.uint16), (32, 1))  # two levels of 8 bits, or of bfloat16
    assert len(np.unique(restore(ramp))) > 400


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((3, 20, 20), np.uint8), "channels"),
        (np.zeros((0, 4, 3), np.uint8), "channels"),
        (np.zeros((8, 8), np.int64), "int64"),
        (np.full((8, 8), np.nan), "NaN"),
        (torch.zeros(20, 20, 3), "channels"),
    ],
)
def test_a_wrong_array_is_named(image, cause):
    with pytest.raises(ValueError, match=cause):
        restore(image)


def test_progress_adds_up_to_one(tmp_path, patch):
    for index in range(3):
        Image.fromarray(patch[index:]).save(tmp_path / f"{index}.png")
    (tmp_path / "bad.png").write_text("no picture")
    shares = []
    unsmear.restore_files(tmp_path, tmp_path / "out", progress=shares.append)
    assert (sum(shares), len(shares) >= 3) == (pytest.approx(1), True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of peak memory")
def test_24_megapixels_need_under_3_gb(tmp_path, streaked):
    Image.fromarray(np.tile(streaked, (10, 10, 1))).save(tmp_path / "large.jpg")
    script = "import sys, unsmear; unsmear.restore(sys.argv[1], 'motion', scale=1, device='cpu')"
    script += "; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    kilobytes = subprocess.run([sys.executable, "-c", script, tmp_path / "large.jpg"], capture_output=True, check=True)
    assert int(kilobytes.stdout) < 3e9 / 1024
    assert Image.open(tmp_path / "large.restored.jpg").size == (6000, 4000)


def test_a_wide_blur_in_a_stack_is_restored_at_two_scales_and_averaged(photo):
    soft = torch.tensor(cv2.GaussianBlur(photo, (0, 0), 7)).permute(2, 0, 1)[None] / 255
    frame, stack = (Restorer("turbulence").held(soft, stacked) for stacked in (False, True))
    scales, shares = (stack.choice.scale, frame.choice.scale), []
    assert frame.choice.second_scale is None
    assert stack.choice.note.endswith("at scales {:g} and {:g}".format(*scales))
    first, second = (Restorer("turbulence", scale=scale)(soft) for scale in scales)
    assert (stack(soft, shares.append) - (first + second) / 2).abs().mean() < (first - second).abs().mean() / 50
    assert sum(shares) == pytest.approx(1)


@pytest.mark.parametrize(("sigma", "scale"), [(1.5, "auto"), (7, 0.5)])
def test_a_narrow_blur_or_a_given_scale_takes_one_pass_in_a_stack(photo, sigma, scale):
    soft = torch.tensor(cv2.GaussianBlur(photo, (0, 0), sigma)).permute(2, 0, 1)[None] / 255
    assert Restorer("turbulence", scale=scale).choose(soft, stacked=True).second_scale is None


def test_the_note_says_when_the_given_kind_overruled_the_finding(streaked):
    note = Restorer("turbulence").choose(torch.tensor(streaked).permute(2, 0, 1)[None] / 255).note
    assert note.startswith("found motion blur")
    assert "restored as turbulence" in note


def test_a_given_model_stays_on_its_own_device():
    model = unsmear.load("reblur")
    assert on_device(model, torch.device("cpu")) is model
    assert next(on_device(model, torch.device("meta")).parameters()).is_meta
    assert next(model.parameters()).is_cpu


def test_a_picture_that_is_left_unchanged_comes_back_as_a_copy():
    flat = np.full((64, 64, 3), 99, np.uint8)
    result = unsmear.restore(flat)
    assert np.array_equal(result, flat)
    assert not np.shares_memory(result, flat)


def test_a_caller_s_autocast_changes_little(patch):
    with torch.autocast("cpu"):
        result = restore(patch, scale=0.5)
    assert cv2.PSNR(result, restore(patch, scale=0.5)) > 40
