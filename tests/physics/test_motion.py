import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from unsmear import MotionBlur, MotionField, UsageError
from unsmear.physics.exposure import Motion, MovingObject, expose
from unsmear.physics.light import to_linear, to_srgb

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
CELL = 61
BUSY = {"length": 9, "angle": 20, "rotation": 3, "zoom": 0.04, "shake": 5, "parallax": 0.2}


def texture(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0))


def dot_grid(rows=1, columns=1):
    dots = torch.zeros(1, 1, rows * CELL, columns * CELL)
    dots[..., CELL // 2 :: CELL, CELL // 2 :: CELL] = 1
    return dots


def streak(cell):
    """The centre, and the vector from end to end (up to sign), of the one streak in a picture."""
    ys, xs = torch.meshgrid(*(torch.arange(n) - n // 2 for n in cell.shape), indexing="ij")
    points, light = torch.stack([xs, ys]).flatten(1).float(), to_linear(cell).flatten()
    variances, axes = torch.linalg.eigh(torch.cov(points, correction=0, aweights=light))
    return points @ light / light.sum(), axes[:, 1] * (12 * (variances[1] - variances[0])).sqrt()


def apart(found, wanted):
    return min((found - wanted).norm(), (found + wanted).norm())


def uniform(x, y, height, width):
    return Motion(torch.tensor([x, y]).float().view(1, 2, 1, 1).expand(1, 2, height, width))


@pytest.mark.parametrize("length", [3, 15, 40.5])
@pytest.mark.parametrize("angle", [0, 30, 90, 135])
def test_a_streak_has_its_length_and_angle_and_is_centred(length, angle):
    centre, found = streak(MotionBlur(length, angle)(dot_grid())[0, 0])
    wanted = length * torch.tensor([math.cos(math.radians(angle)), -math.sin(math.radians(angle))])
    assert apart(found, wanted) < 0.3
    assert centre.norm() < 0.01


def test_a_dot_grid_shows_the_field_within_a_pixel():
    dots = dot_grid(3, 4)
    y, x = torch.meshgrid(*(torch.arange(n) for n in dots.shape[2:]), indexing="ij")
    displacement = torch.stack([30 * torch.cos(x / 165), 8 + 20 * torch.sin(y / 135 + x / 300)])
    cells = MotionBlur(field=MotionField.from_displacement(displacement))(dots)[0, 0].view(3, CELL, 4, CELL)
    for row, column in np.ndindex(3, 4):
        centre, found = streak(cells[row, :, column])
        assert apart(found, displacement[:, row * CELL + CELL // 2, column * CELL + CELL // 2]) < 1
        assert centre.norm() < 1


@pytest.mark.parametrize(
    ("blur", "wanted"),
    [
        (MotionBlur(rotation=10), (0, CELL * math.radians(10))),
        (MotionBlur(zoom=0.2), (0.2 * CELL, 0)),
        (MotionBlur(10, 90, rotation=10), (0, 10 + CELL * math.radians(10))),  # counter-clockwise lifts the right side
    ],
)
def test_rotation_and_zoom_about_the_centre(blur, wanted):
    _, right = streak(blur(dot_grid(1, 3))[0, 0, :, 2 * CELL :])
    assert apart(right, torch.tensor(wanted)) < 0.5


def test_rotation_follows_arcs_and_not_chords():
    radius = torch.hypot(*torch.meshgrid(*[torch.arange(CELL) - 30.0] * 2, indexing="ij"))
    ring = torch.exp(-((radius - 20) ** 2) / 18)[None, None]
    assert (MotionBlur(rotation=120, linear=False)(ring) - ring)[0, 0, radius < 30].abs().max() < 0.03


@pytest.mark.parametrize("seed", range(4))
def test_shake_is_a_thin_centred_trail_of_the_given_size(seed):
    blur = MotionBlur(shake=25)
    light = to_linear(blur(dot_grid(), seed))[0, 0]
    offsets = torch.arange(CELL) - 30.0
    assert abs(light.sum(0) @ offsets) + abs(light.sum(1) @ offsets) < 0.05
    assert (12 * (light.sum(0) + light.sum(1)) @ offsets**2).sqrt() == pytest.approx(25, abs=0.5)
    assert blur.motion(dot_grid(), seed).extent().mean() == pytest.approx(25, abs=0.2)
    assert 25 < (light > 1e-4).sum() < 250  # a disc of that spread would cover 650 pixels
    assert not torch.equal(blur(dot_grid(), seed), blur(dot_grid(), seed + 1))


@pytest.mark.parametrize("blur", [MotionBlur(21, 33), MotionBlur(shake=15), MotionBlur(rotation=20)])
def test_light_is_conserved(blur):
    image = torch.nn.functional.pad(texture(1, 3, 21, 33), [30] * 4)
    assert_close(to_linear(blur(image, 0)).sum((2, 3)), to_linear(image).sum((2, 3)), rtol=1e-3, atol=0)


@pytest.mark.parametrize("shape", [(2, 3, 300, 41), (1, 1, 7, 530), (1, 2, 1, 1)])
@pytest.mark.parametrize("frames", [0, 5])
def test_one_kernel_gives_what_a_path_for_each_pixel_does(shape, frames):
    light = texture(*shape).double()
    even = MotionBlur(length=33, angle=110, shake=12).motion(light, 1)
    each = Motion(even.displacement.clone(memory_format=torch.contiguous_format), even.trail, even.tremor)
    assert not each.is_even
    assert even.is_even or shape[2:] == (1, 1)
    assert_close(expose(light, even, frames=frames), expose(light, each, frames=frames), atol=1e-4, rtol=0)


def test_flat_colour_stays_flat_up_to_the_borders():
    flat = torch.tensor([33, 25, 23]).view(1, 3, 1, 1).expand(1, 3, 19, 27) / 255
    assert_close(MotionBlur(**BUSY)(flat, 0), flat)


def test_exposure_adds_light_unless_asked_to_average_values():
    stripes = (torch.arange(40) % 2).float().expand(1, 1, 5, 40)
    assert MotionBlur(8)(stripes)[0, 0, 2, 20] == pytest.approx(to_srgb(torch.tensor(0.5)).item(), abs=1e-4)
    assert MotionBlur(8, linear=False)(stripes)[0, 0, 2, 20] == pytest.approx(0.5, abs=1e-4)


def test_frames_leave_separate_copies():
    row = MotionBlur(25, frames=5, linear=False)(dot_grid())[0, 0, 30]
    assert_close(row[20:41:5], torch.full((5,), 0.2), atol=1e-4, rtol=0)


def test_only_clipped_highlights_leave_brighter_trails():
    plain, glaring = MotionBlur(20), MotionBlur(20, highlights=4)
    assert_close(to_linear(glaring(dot_grid())), 5 * to_linear(plain(dot_grid())))
    assert torch.equal(glaring(0.9 * dot_grid()), plain(0.9 * dot_grid()))


def test_objects_hide_the_scene_instant_by_instant():
    """A black bar that travels with a lamp hides it for the whole exposure. Blurring each apart would not."""
    lamp, matte = dot_grid(), torch.zeros(1, 1, CELL, CELL)
    matte[..., 27:34] = 1
    travelling = uniform(28, 0, CELL, CELL)
    bar = MovingObject(torch.zeros_like(lamp), matte, travelling)
    assert expose(lamp, travelling, [bar]).max() < 1e-5
    # Before a lamp that stands still, the bar takes 7/28 of the exposure to pass.
    assert MotionBlur(linear=False)(lamp, objects=[bar])[0, 0, 30, 30] == pytest.approx(0.75, abs=0.01)


def test_a_still_object_stays_sharp_before_a_moving_scene():
    scene, picture, matte = texture(1, 3, 20, 30), texture(1, 3, 20, 30).flip(3), torch.zeros(1, 1, 20, 30)
    matte[..., 10:20] = 1
    seen = MotionBlur(12)(scene, objects=[MovingObject(picture, matte, uniform(0, 0, 20, 30))])
    assert_close(seen, MotionBlur(12)(scene).lerp(picture, matte), atol=1e-3, rtol=0)


def test_no_movement_changes_no_pixel():
    images = texture(2, 3, 17, 23)
    assert torch.equal(MotionBlur(highlights=3)(images), images)
    assert torch.equal(MotionBlur([0, 5])(images)[0], images[0])


@pytest.mark.parametrize("device", DEVICES)
def test_batched_equals_single(device):
    images, lengths, turns = texture(3, 3, 37, 53), [40, 3, 38], [0, 5, 0]
    together = MotionBlur(**BUSY | {"length": lengths, "rotation": turns})(images.to(device), [7, 8, 9]).cpu()
    for i in range(3):
        alone = MotionBlur(**BUSY | {"length": lengths[i], "rotation": turns[i]})(images[i : i + 1], 7 + i)
        assert_close(together[i], alone[0], atol=1e-3, rtol=0)


def test_the_accelerators_grouping_gives_the_same_pictures(monkeypatch):
    images, blur = texture(4, 3, 37, 53), MotionBlur(**BUSY | {"length": [40, 3, 40, 30], "frames": [9, 0, 9, 5]})
    singly = blur(images, 0)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert_close(blur(images, 0), singly, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 3, 1, 9), (1, 4, 9, 700)])
def test_any_shape_and_precision(shape, dtype):
    blurred = MotionBlur(**BUSY)(texture(*shape).to(dtype), 0)
    assert blurred.dtype == dtype
    assert_close(blurred.float(), MotionBlur(**BUSY)(texture(*shape), 0), atol=0.03, rtol=0)


def test_gradients_to_picture_and_field_match_finite_differences():
    image = (0.1 + 0.8 * texture(1, 2, 5, 6)).double().requires_grad_()
    displacement = (1 + 2 * texture(1, 2, 5, 6).flip(3)).double().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x, d: MotionBlur(field=MotionField.from_displacement(d))(x), (image, displacement), fast_mode=True
    )


def test_gradients_are_finite_where_nothing_moves():
    displacement = (3 * dot_grid().repeat(1, 2, 1, 1)).requires_grad_()
    MotionBlur(field=MotionField.from_displacement(displacement))(texture(1, 3, CELL, CELL)).sum().backward()
    assert displacement.grad.isfinite().all()
    assert displacement.grad.any()


def test_a_field_file_is_id_blaus(tmp_path):
    planes = np.array([[[0.6, np.nan]], [[-0.8, np.nan]], [[200, 0]]], np.float32)
    np.save(tmp_path / "theirs.npy", planes)
    field = MotionField.load(tmp_path / "theirs.npy")
    assert_close(field.displacement, torch.tensor([[[120.0, 0]], [[-160, 0]]]))
    MotionField.from_displacement(field.displacement[None]).save(tmp_path / "ours.npy")
    np.testing.assert_allclose(np.load(tmp_path / "ours.npy"), np.nan_to_num(planes), rtol=1e-6, strict=True)


def test_the_colour_wheel():
    right_up_left_half_still = torch.tensor([[[8.0, 0, -8, 4, 0]], [[0, -8, 0, 0, 0]]])
    colours = MotionField.from_displacement(right_up_left_half_still).colour_wheel()[:, 0].T
    assert_close(colours, torch.tensor([[1, 0, 0], [0.5, 1, 0], [0, 1, 1], [1, 0.5, 0.5], [1, 1, 1]]))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("length", lambda: MotionBlur(length=-1)),
        ("length", lambda: MotionBlur(length=1e9)),
        ("length", lambda: MotionBlur(length="far")),
        ("length", lambda: MotionBlur(length=[1, 2])(texture(3, 1, 4, 4))),
        ("angle", lambda: MotionBlur(angle=math.nan)),
        ("shake", lambda: MotionBlur(shake=math.inf)),
        ("images", lambda: MotionBlur(3)(texture(3, 4, 4))),
        ("field", lambda: MotionField(torch.zeros(4, 4, 2))),
        ("field magnitude", lambda: MotionField(-torch.ones(3, 4, 4))),
        ("field direction", lambda: MotionField(torch.ones(3, 4, 4))),
        ("field direction", lambda: MotionField(torch.full((3, 4, 4), math.nan))),
        ("field", lambda: MotionBlur(field=MotionField(torch.zeros(3, 4, 5)))(texture(1, 3, 5, 4))),
        ("field", lambda: MotionField.load(__file__)),
        ("displacement", lambda: expose(texture(1, 3, 5, 4), uniform(1, 1, 4, 5))),
        ("displacement", lambda: expose(texture(1, 3, 5, 4), uniform(math.nan, 1, 5, 4))),
    ],
)
def test_impossible_parameters_are_named_in_one_line(name, call):
    with pytest.raises(UsageError, match=rf"\A{name} [^\n]+\Z"):
        call()


def test_pictures_picked_from_a_batch_keep_their_single_kernel():
    motion = MotionBlur(length=[3, 9, 5]).motion(torch.zeros(3, 1, 8, 8))
    picked = motion.of(torch.tensor([2, 1]))
    assert picked.is_even
    assert torch.equal(picked.displacement, motion.displacement[[2, 1]])
