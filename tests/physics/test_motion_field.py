"""Properties of any motion field, its file and its edits."""

from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.testing import assert_close

from unsmear import MotionBlur, MotionField, UsageError, edit_field

SHAPES = st.tuples(st.just(2), st.integers(1, 6), st.integers(1, 6))
DISPLACEMENTS = arrays(np.float32, SHAPES, elements=st.floats(-20, 20, width=32)).map(torch.from_numpy)
FIELDS = DISPLACEMENTS.map(MotionField.from_displacement)
NAMES = st.sampled_from(["direction", "rotate", "flip", "scale", "camera", "orient", "m10", "m30", "m80", "paper", ""])
NUMBERS = st.lists(st.floats().map(str) | st.integers(0, 1000).map(str) | st.text("xy-=. ", max_size=2), max_size=3)
EDITS = st.lists(NAMES | st.builds(lambda name, given: f"{name}={':'.join(given)}", NAMES, NUMBERS), max_size=3)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fields") / "a.npy"


@given(DISPLACEMENTS)
def test_a_displacement_survives_being_a_field_and_a_file(path, displacement):
    MotionField.from_displacement(displacement).save(path)
    field = MotionField.load(path)
    assert_close(field.displacement, displacement)
    assert 0 <= field.colour_wheel().min() <= field.colour_wheel().max() <= 1


@settings(max_examples=30)
@given(FIELDS)
def test_a_blur_stays_within_the_pictures_range_and_ignores_the_fields_sign(field):
    image = 0.25 + torch.rand(1, 3, *field.planes.shape[1:], generator=torch.Generator().manual_seed(0)) / 2
    blurred = MotionBlur(field=field)(image)
    assert 0.2 < blurred.min() <= blurred.max() < 0.8
    assert_close(
        MotionBlur(field=MotionField.from_displacement(-field.displacement))(image), blurred, atol=1e-4, rtol=0
    )


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 199), st.integers(0, 255), st.sampled_from([200, 150, 60]))
def test_a_damaged_file_is_a_field_or_is_named(path, place, value, length):
    MotionField.from_displacement(torch.ones(2, 2, 3)).save(path)
    data = bytearray(path.read_bytes())
    data[place] = value
    path.write_bytes(data[:length])
    try:
        assert MotionField.load(path).planes.isfinite().all()
    except UsageError as error:
        assert str(path) in str(error)


@settings(max_examples=200)
@given(FIELDS, EDITS.map(",".join) | st.text(max_size=8))
def test_any_edit_is_refused_or_repeatable_and_keeps_the_size(field, edit):
    with suppress(UsageError):
        edited = edit_field(field, edit, seed=3)
        assert edited.planes.shape == field.planes.shape
        assert torch.equal(edited.planes, edit_field(field, edit, seed=3).planes)


@given(FIELDS, st.floats(-720, 720))
def test_edits_can_be_undone(field, degrees):
    undone = edit_field(field, f"rotate={degrees},scale=2,flip=x,flip=x,scale=0.5,rotate={-degrees}")
    assert_close(undone.displacement, field.displacement, atol=1e-4, rtol=0)
