import struct

import numpy as np
import pytest
from footage import write_ser
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from unsmear.errors import UnsmearError
from unsmear.media.ser import Ser

RAMP = np.add.outer(np.arange(10), np.arange(14))[None, ..., None] / 22 * np.array([1, 0.5])[:, None, None, None]


@pytest.mark.parametrize("trailer", [False, True])
@pytest.mark.parametrize(
    ("stated", "real", "dtype"),
    [(8, 8, "u1"), (6, 6, "u1"), (10, 10, "<u2"), (12, 12, ">u2"), (16, 16, "<u2"), (12, 16, "<u2"), (8, 16, "<u2")],
)
def test_white_is_white_whatever_depth_the_header_states(tmp_path, stated, real, dtype, trailer):
    stored = np.rint(RAMP * (2**real - 1)).astype(dtype)
    ser = Ser(write_ser(tmp_path / "a.ser", stored, bits=stated, trailer=trailer))
    frames = np.stack([ser.frame(index) for index in range(ser.length)])
    assert frames.itemsize == stored.itemsize and ser.fault is None and not ser.looks_swapped
    np.testing.assert_allclose(frames / np.iinfo(frames.dtype).max, RAMP, atol=1 / 2**real)


@pytest.mark.parametrize(
    ("colour", "pattern"),
    {8: "RGGB", 9: "GRBG", 10: "GBRG", 11: "BGGR", 16: "CYYM", 17: "YCMY", 18: "YMCY", 19: "MYYC"}.items(),
)
def test_each_mosaic_gives_the_true_colour(tmp_path, colour, pattern):
    red, green, blue = 20000, 12000, 5000
    light = {"R": red, "G": green, "B": blue, "C": green + blue, "Y": red + green, "M": red + blue}
    mosaic = np.tile(np.array([light[letter] for letter in pattern], "<u2").reshape(2, 2), (4, 6))
    frame = Ser(write_ser(tmp_path / "a.ser", mosaic[None], colour=colour)).frame(0)
    assert frame.shape == (8, 12, 3)
    np.testing.assert_allclose(
        frame / frame[..., 1:2], np.broadcast_to([red / green, 1, blue / green], frame.shape), 1e-3
    )


@pytest.mark.parametrize(("colour", "expected"), [(100, [9, 5, 1]), (101, [1, 5, 9])])
def test_channel_order(tmp_path, colour, expected):
    stored = np.broadcast_to(np.uint8([9, 5, 1]), (1, 4, 6, 3))
    assert Ser(write_ser(tmp_path / "a.ser", stored, colour=colour)).frame(0)[2, 3].tolist() == expected


def test_a_wrong_byte_order_is_noticed_and_can_be_overruled(tmp_path):
    stored = (np.add.outer(np.arange(30), np.arange(50)) * 333).astype("<u2")[None, ..., None]
    path = write_ser(tmp_path / "a.ser", stored, flag=1)
    assert Ser(path).looks_swapped
    np.testing.assert_array_equal(Ser(path, "little").frame(0), stored[0])


def test_a_count_of_zero_is_replaced_by_the_frames_that_are_there(tmp_path):
    assert Ser(write_ser(tmp_path / "a.ser", np.ones((5, 4, 6), "u1"), count=0)).length == 5


@pytest.mark.parametrize(("offset", "value"), [(18, 7), (26, 0), (26, 2**31), (34, 17), (30, 10**4)])
def test_a_damaged_header_is_refused(tmp_path, offset, value):
    data = bytearray((path := write_ser(tmp_path / "a.ser", np.ones((5, 4, 6), "u1"))).read_bytes())
    struct.pack_into("<I", data, offset, value)
    path.write_bytes(data)
    with pytest.raises(UnsmearError):
        Ser(path)


@given(st.data(), st.sampled_from(["u1", "<u2", ">u2"]), st.sampled_from([1, 3]), st.booleans())
def test_any_capture_is_read_exactly(tmp_path_factory, data, dtype, channels, trailer):
    shape = data.draw(st.tuples(*[st.integers(1, 4)] * 3))
    stored = data.draw(arrays(dtype, (*shape, channels)))
    path = tmp_path_factory.getbasetemp() / "any.ser"
    ser = Ser(write_ser(path, stored, colour=100 if channels == 3 else 0, trailer=trailer))
    np.testing.assert_array_equal([ser.frame(index) for index in range(ser.length)], stored)


@given(
    st.sampled_from([0, 8, 11, 16, 100, 101, 7]),
    st.tuples(*[st.integers(0, 17) | st.just(2**32 - 1)] * 5),
    st.integers(0, 900),
)
def test_any_header_gives_whole_frames_or_a_refusal(tmp_path_factory, colour, fields, length):
    path = tmp_path_factory.getbasetemp() / "any.ser"
    path.write_bytes(struct.pack("<18x6I136x", colour, *fields) + np.random.default_rng(0).bytes(length))
    try:
        ser = Ser(path)
    except UnsmearError:
        return
    assert ser.frame(ser.length - 1).shape == (fields[2], fields[1], 3 if colour else 1)


def test_one_garbled_frame_does_not_overrule_the_depth(tmp_path):
    stored = np.full((8, 4, 6), 4095, "<u2")
    stored[3, 0, 0] = 65535
    assert Ser(write_ser(tmp_path / "a.ser", stored, bits=12)).frame(0).min() == 65535


@pytest.mark.parametrize(("count", "trailer", "uncounted"), [(4, False, 5), (9, True, 0), (0, False, 0)])
def test_frames_past_the_headers_count_are_noticed(tmp_path, count, trailer, uncounted):
    path = write_ser(tmp_path / "a.ser", np.ones((9, 4, 6), "u1"), count=count, trailer=trailer)
    assert Ser(path).uncounted == uncounted
