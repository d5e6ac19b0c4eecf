import pytest
import torch
from conditions import recovery_error
from torch.testing import assert_close

from unsmear import MotionBlur, MotionField, UsageError, fit_field
from unsmear.physics.accumulation import accumulated_blur, accumulated_field


@pytest.fixture(scope="module")
def sharp(photo):
    return torch.tensor(photo[100:260, 150:390]).permute(2, 0, 1)[None] / 255


def panning(sharp, count, right, down):
    return [sharp.roll((down * index, right * index), (2, 3)) for index in range(count)]


def test_a_fit_recovers_a_known_smooth_field(sharp):
    error, length = recovery_error(sharp, length=12)
    assert (error < 1.5, length > 8) == (True, True)


def test_a_fit_finds_no_motion_where_there_is_none(sharp):
    assert fit_field(sharp[..., :48, :64], sharp[..., :48, :64]).magnitude.max() < 0.1


@pytest.mark.parametrize("size", [(1, 1), (3, 40)])
def test_tiny_and_flat_pictures_get_a_finite_field(size):
    flat = torch.full((2, 3, *size), 0.5)
    assert fit_field(flat, flat).planes.shape == (2, 3, *size)


def test_pictures_of_different_sizes_are_refused(sharp):
    with pytest.raises(UsageError, match="differ"):
        fit_field(sharp, sharp[..., 1:])


def test_the_condition_is_the_way_from_the_first_frame_to_the_last(sharp):
    field = accumulated_field(panning(sharp, 5, right=-2, down=1))
    assert_close(field.displacement.flatten(2).median(2).values, torch.tensor([[-8.0, 4]]), atol=0.2, rtol=0)


def test_still_frames_give_zeros_and_no_nan(sharp):
    assert not accumulated_field([sharp] * 3, lambda first, second: torch.zeros_like(first[:, :2])).planes.any()


def test_refining_keeps_the_flows_sign_and_reaches_the_whole_streak(sharp):
    frames = panning(sharp, 7, right=-1, down=0)
    field = fit_field(frames[3], accumulated_blur(frames), accumulated_field(frames))
    assert field.displacement[0, 0].median().item() == pytest.approx(-7, abs=0.3)


@pytest.mark.parametrize("linear", [False, True])
def test_accumulated_frames_equal_an_exposure_of_as_many_instants(sharp, linear):
    frames = panning(sharp, 5, right=2, down=0)
    field = MotionField.from_displacement(torch.tensor([10.0, 0]).view(2, 1, 1).expand(2, *sharp.shape[2:]))
    exposed = MotionBlur(field=field, frames=5, linear=linear)(frames[2])
    assert_close(accumulated_blur(frames, linear)[..., 12:-12], exposed[..., 12:-12], atol=1e-4, rtol=0)


def test_fitting_takes_a_stored_start_and_runs_in_inference_mode(patch):
    with torch.inference_mode():
        sharp = torch.tensor(patch).permute(2, 0, 1)[None] / 255
        start = MotionField.from_displacement(torch.tensor([5.0, 0]).view(2, 1, 1).expand(2, *sharp.shape[2:]))
        fitted = fit_field(sharp, MotionBlur(length=6, linear=False)(sharp), start)
    assert fitted.magnitude.median() == pytest.approx(6, abs=0.4)
    with pytest.raises(UsageError, match="start has shape"):
        fit_field(sharp[..., :-1], sharp[..., :-1], start)
