"""Properties that hold for any picture, any directory of tags, and any damage to them."""

import io
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageOps
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from unsmear.errors import UnsmearError
from unsmear.media import directory, exif
from unsmear.media.files import WRITABLE, natural_order
from unsmear.media.picture import Metadata, Picture, to_samples, to_tensor
from unsmear.media.read import read_picture
from unsmear.media.write import encode, write_picture

pytestmark = pytest.mark.filterwarnings(r"ignore::UserWarning:PIL\..*")

SHAPES = st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 4))
WHOLE = arrays(st.sampled_from([np.uint8, np.uint16]), SHAPES)
FLOATS = arrays(np.float32, SHAPES, elements=st.floats(-1024, 1024, width=32))
TURNS = st.integers(1, 8)
BYTES_EACH = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8}  # TIFF 6.0, section 2
VALUES = st.tuples(st.sampled_from(list(BYTES_EACH)), st.integers(1, 5)).flatmap(
    lambda own: st.tuples(st.just(own[0]), st.binary(min_size=(size := BYTES_EACH[own[0]] * own[1]), max_size=size))
)
FLAT_TAGS = st.dictionaries(st.integers(0, 999), VALUES, min_size=1, max_size=4)
DAMAGE = st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4)
DESCRIBED = {Base.Make: (2, b"Maker\0"), IFD.Exif: {Base.ExifImageWidth: directory.numbers(directory.LONG, 7)}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("any")


def turned(turn, format=""):
    tags = DESCRIBED | {Base.Orientation: directory.numbers(directory.SHORT, turn)}
    return Metadata(format, turn, exif=directory.pack(tags), xmp=b"<x/>", dpi=(72, 96))


def damaged(data, changes):
    data = bytearray(data)
    for place, value in changes:
        data[place % len(data)] = value
    return bytes(data)


def sample_file(format):
    samples = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
    encode(Picture.from_array(samples, turned(6, format)), file := io.BytesIO(), format)
    return file.getvalue()


@given(WHOLE)
def test_samples_survive_being_a_tensor(samples):
    np.testing.assert_array_equal(to_samples(to_tensor(samples), samples.dtype), samples)


@given(st.tuples(st.just(".png"), WHOLE) | st.tuples(st.just(".tif"), WHOLE | FLOATS), TURNS, st.booleans())
def test_png_and_tiff_lose_nothing(folder, case, turn, converted):
    suffix, samples = case
    metadata = turned(turn, "" if converted else WRITABLE[suffix])
    assert write_picture(Picture.from_array(samples, metadata), folder / f"a{suffix}") == []
    read = read_picture(folder / f"a{suffix}")
    np.testing.assert_array_equal(read.array(), samples, strict=True)
    assert (read.metadata.xmp, exif.parse(read.metadata.exif)[Base.Make]) == (b"<x/>", DESCRIBED[Base.Make])


@given(WHOLE | FLOATS, TURNS, st.sampled_from([".jpg", ".png", ".webp", ".bmp"]))
def test_any_picture_is_shown_at_its_size_in_any_format(folder, samples, turn, suffix):
    write_picture(Picture.from_array(samples, turned(turn, "TIFF")), folder / f"a{suffix}")
    with Image.open(folder / f"a{suffix}") as image:
        assert ImageOps.exif_transpose(image).size == samples.shape[1::-1]


@given(st.sampled_from(["JPEG", "PNG", "TIFF", "WEBP", "BMP"]), st.integers(1, 2000))
def test_a_truncated_file_is_refused_or_lost_no_pixel(folder, format, cut):
    (path := folder / "a").write_bytes(data := sample_file(format))
    whole = read_picture(path).array()
    path.write_bytes(data[: cut % len(data)])
    with suppress(UnsmearError):
        np.testing.assert_array_equal(read_picture(path).array(), whole)


@settings(max_examples=300)
@given(st.sampled_from(["JPEG", "PNG", "TIFF", "WEBP", "BMP"]), DAMAGE)
def test_a_damaged_file_is_refused_in_one_line_or_can_be_written(folder, format, changes):
    (path := folder / "a").write_bytes(damaged(sample_file(format), changes))
    try:
        with pytest.MonkeyPatch.context() as patched:
            patched.setattr("unsmear.media.picture.MAX_PIXELS", 10**4)
            picture = read_picture(path)
    except UnsmearError as error:
        assert len(str(error).splitlines()) == 1
        return
    for target in (format, "PNG", "TIFF"):
        encode(picture, file := io.BytesIO(), target)
        path.write_bytes(file.getvalue())
        assert read_picture(path).pixels.shape[:2] == picture.pixels.shape[:2]


@given(st.sampled_from([b"tEXt", b"prVt", b"prVT", b"pHYs", b"iTXt", b"iCCP", b"eXIf"]), st.binary(max_size=30))
def test_an_odd_png_chunk_costs_no_pixel_and_is_copied_only_if_safe(folder, name, body):
    (path := folder / "a.png").write_bytes(data := sample_file("PNG"))
    whole = read_picture(path).array()
    chunk = len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)
    path.write_bytes(data[:33] + chunk + data[33:])
    read = read_picture(path)
    np.testing.assert_array_equal(read.array(), whole)
    if name != b"pHYs" and not body.startswith(b"XML:"):  # these may be understood, and not just copied
        assert ((name, body) in read.metadata.records) == (name in (b"tEXt", b"prVt", b"iTXt"))


@given(FLAT_TAGS, st.dictionaries(st.sampled_from([IFD.Exif, IFD.GPSInfo]), FLAT_TAGS))
def test_any_directory_is_read_back_and_pillow_sees_the_same_types(flat, nested):
    block = directory.pack(flat | nested)
    assert directory.read(io.BytesIO(block), range(2**16)) == flat | nested
    (file := io.BytesIO(block)).seek(8)
    (theirs := ImageFileDirectory_v2(block[:8])).load(file)
    assert {code: theirs.tagtype[code] for code in flat} == {code: type for code, (type, _) in flat.items()}


@given(st.sampled_from([b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"]), DAMAGE, st.integers(0, 120))
def test_damaged_exif_gives_tags_that_can_be_written_again(start, changes, length):
    block = damaged(start + turned(6).exif[4:], changes)[:length]
    tags = exif.parse(block)
    assert exif.parse(exif.serialise(tags)) == tags
    assert exif.as_shown(Picture(np.zeros((2, 3, 1), np.uint8), None, Metadata(exif=block))).pixels.size == 6


@given(st.lists(st.integers(0, 10**6), unique=True), st.text("aZ_é ", max_size=3))
def test_frames_sort_by_their_numbers(folder, numbers, stem):
    paths = {number: folder / f"{stem}{number}.png" for number in numbers}
    assert sorted(paths.values(), key=natural_order) == [paths[number] for number in sorted(numbers)]
