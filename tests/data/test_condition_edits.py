from itertools import product

import pytest
import torch
from torch.testing import assert_close

from unsmear import MotionField, UsageError, edit_field, reblur
from unsmear.data.conditions import random_field
from unsmear.data.triples import turned_sample


def uniform(right, down):
    return MotionField.from_displacement(torch.tensor([float(right), down]).view(2, 1, 1).expand(2, 3, 5))


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ("", (3, 4)),
        ("direction=0", (5, 0)),
        ("direction=90", (0, -5)),  # up, since y points down
        ("rotate=90", (4, -3)),
        ("rotate=30,rotate=60", (4, -3)),
        ("flip=x", (-3, 4)),
        ("flip=xy", (-3, -4)),
        ("scale=2", (6, 8)),
        ("camera=4:90", (3, 0)),
    ],
)
def test_edits_move_the_vectors(edit, expected):
    assert_close(edit_field(uniform(3, 4), edit).displacement, uniform(*expected).displacement, atol=1e-5, rtol=0)


@pytest.mark.parametrize("edit", ["spin", "scale", "scale=-1", "rotate=x", "rotate=nan", "flip=z", "m10=2", "m10,"])
def test_a_wrong_edit_is_named(edit):
    with pytest.raises(UsageError, match="edit must be"):
        edit_field(uniform(3, 4), edit)


@pytest.mark.parametrize(
    ("edit", "z", "low", "high"),
    [("m10", 0, 0.03, 0.2), ("m10", 0.5, 0.03, 0.15), ("m40", 0.25, 0.2, 0.4), ("m80", 0.3, 0.5, 0.9)],
)
def test_magnitude_presets_span_the_authors_ranges(edit, z, low, high):
    found = [edit_field(uniform(147 * z, 0), edit, seed).magnitude.mean().item() / 147 for seed in range(150)]
    assert (min(found), max(found)) == pytest.approx((low, high), abs=0.03)


def test_the_papers_edit_alternates_between_magnitude_and_direction():
    field = uniform(30, 40)
    for seed in range(8):
        assert edit_field(field, "paper", seed, turn=0).magnitude.max() < 20
        assert_close(edit_field(field, "paper", seed, turn=1).magnitude, field.magnitude)
    assert len({tuple(edit_field(field, "orient", s).displacement[:, 0, 0].round().tolist()) for s in range(80)}) == 8


@pytest.mark.parametrize("moves", list(product([False, True], repeat=3)))
def test_turning_a_sample_commutes_with_blurring_it(moves):
    sharp, field = torch.rand(1, 3, 21, 34, generator=torch.Generator().manual_seed(0)), random_field(21, 34, seed=3)
    blurred, _ = turned_sample(reblur(sharp, field, None), field, *moves)
    assert_close(reblur(*turned_sample(sharp, field, *moves), None), blurred, atol=1e-4, rtol=0)


def test_a_quarter_turn_takes_right_to_up():
    image = torch.rand(3, 3, 5)
    turned, field = turned_sample(image, uniform(3, 4), down=False, across=True, transpose=True)
    assert (torch.equal(turned, image.rot90(1, (1, 2))), field.displacement[:, 0, 0].tolist()) == (True, [4, -3])


def test_random_fields_follow_their_seed_and_vary_smoothly():
    fields = [random_field(90, 120, seed) for seed in range(12)]
    assert torch.equal(fields[0].planes, random_field(90, 120, 0).planes)
    lengths = [field.magnitude.mean() for field in fields]
    assert min(lengths) < 10 < 30 < max(lengths) < 90
    assert all(0 < field.displacement.diff().abs().median() < 0.5 for field in fields)


def test_camera_motion_stops_at_the_longest_streak():
    assert edit_field(uniform(1995, 0), "camera=20:0").magnitude.max().item() == pytest.approx(2000, abs=3)


@pytest.mark.parametrize("edit", ["m10", "m60,rotate"])
def test_a_field_s_edit_does_not_depend_on_the_rest_of_its_batch(edit):
    batch = MotionField(torch.stack([uniform(4, 0).planes, uniform(45, 0).planes, uniform(4, 0).planes]))
    first, _, third = edit_field(batch, edit, 3).planes
    assert_close(first, edit_field(uniform(4, 0), edit, 3).planes)
    assert not torch.allclose(first, third)
