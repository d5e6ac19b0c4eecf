"""Files as people save them come back whole. Other libraries write the inputs and read the outputs."""

import io
import struct
import zlib
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps, PngImagePlugin, TiffImagePlugin
from PIL.ExifTags import GPS, IFD, Base

import unsmear
from unsmear.media.files import WRITABLE
from unsmear.media.picture import Metadata, Picture
from unsmear.media.read import read_picture
from unsmear.media.write import write_picture

SETTINGS = {"kind": "motion", "scale": 1}
ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><dc:title>Pier</dc:title></x:xmpmeta>'
ARTIST = "Åse ©".encode()


def restore(source, output=None, **options):
    [outcome] = unsmear.restore_files(source, output, **SETTINGS, **options)
    assert outcome.error is None
    return outcome


def expected(samples):
    restored = unsmear.restore(samples, **SETTINGS)
    assert not np.array_equal(restored, samples)
    return restored


def camera_exif(orientation=1):
    exif = Image.Exif()
    exif.update({Base.Make: "Maker", Base.Artist: ARTIST, Base.Orientation: orientation})
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2020:01:02 03:04:05", Base.ISOSpeedRatings: 400}
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N"}
    return exif


def with_channels(rgb, channels):
    alpha = np.linspace(0, np.iinfo(rgb.dtype).max, rgb[..., 0].size).reshape(*rgb.shape[:2], 1).astype(rgb.dtype)
    return {1: rgb[..., 1], 2: np.dstack([rgb[..., 1], alpha]), 3: rgb, 4: np.dstack([rgb, alpha])}[channels].copy()


def deep(samples):
    return (samples * np.uint16(256)) + np.random.default_rng(0).integers(256, size=samples.shape, dtype=np.uint16)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("suffix", [".png", ".TIF"])
def test_depth_grey_and_alpha_survive(tmp_path, patch, suffix, bits, channels):
    samples = with_channels(deep(patch) if bits == 16 else patch, channels)
    source = tmp_path / f"a{suffix}"
    if suffix == ".png":
        source.write_bytes(imagecodecs.png_encode(samples))
    else:
        extra = {"extrasamples": ["unassalpha"]} if channels in (2, 4) else {}
        tifffile.imwrite(
            source, samples, photometric="rgb" if channels > 2 else "minisblack", compression="lzw", **extra
        )
    outcome = restore(source)
    decode = imagecodecs.png_decode if suffix == ".png" else imagecodecs.tiff_decode
    result = decode(outcome.target.read_bytes())
    assert (outcome.target.name, outcome.losses, result.dtype) == (f"a.restored{suffix}", (), samples.dtype)
    np.testing.assert_array_equal(result, expected(samples))
    if channels in (2, 4):
        np.testing.assert_array_equal(result[..., -1], samples[..., -1])


@pytest.mark.parametrize(
    "layout",
    [
        {"planarconfig": "separate"},
        {"byteorder": ">"},
        {"bigtiff": True},
        {"bigtiff": True, "byteorder": ">"},
        {"tile": (16, 16), "compression": "zlib", "predictor": True},
    ],
    ids=str,
)
def test_every_tiff_layout_gives_one_result(tmp_path, patch, layout):
    samples = deep(patch)
    stored = np.moveaxis(samples, 2, 0) if "planarconfig" in layout else samples
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", **layout)
    np.testing.assert_array_equal(tifffile.imread(restore(tmp_path / "a.tif").target), expected(samples))


def test_white_is_zero_tiff_is_shown_the_same_way_round(tmp_path, patch):
    tifffile.imwrite(tmp_path / "a.tif", 255 - patch[..., 0], photometric="miniswhite")
    np.testing.assert_array_equal(Image.open(restore(tmp_path / "a.tif").target), expected(patch[..., 0]))


def test_tall_tiff_is_written_in_several_strips(tmp_path):
    samples = np.random.default_rng(0).integers(65536, size=(700, 600, 3), dtype=np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(samples))
    target = restore(tmp_path / "a.png", strength=0, format="tif").target
    assert len(tifffile.TiffFile(target).pages[0].dataoffsets) > 1
    np.testing.assert_array_equal(cv2.imread(str(target), cv2.IMREAD_UNCHANGED)[..., ::-1], samples)


def test_float_tiff_keeps_its_range(tmp_path, patch):
    unit = (patch / patch.max()).astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", unit * 4096, photometric="rgb")
    np.testing.assert_allclose(tifffile.imread(restore(tmp_path / "a.tif").target) / 4096, expected(unit), atol=1e-6)


@pytest.mark.parametrize(("suffix", "channels"), [(".webp", 3), (".webp", 4), (".bmp", 1), (".bmp", 3), (".bmp", 4)])
def test_webp_and_bmp(tmp_path, patch, suffix, channels):
    samples, source = with_channels(patch, channels), tmp_path / f"a{suffix}"
    if suffix == ".bmp":
        source.write_bytes(imagecodecs.bmp_encode(samples))
    else:
        Image.fromarray(samples).save(source, lossless=True, exact=True)
    np.testing.assert_array_equal(Image.open(restore(source).target), expected(samples))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
def test_palette_is_restored_as_its_colours_with_a_warning(tmp_path, patch, suffix):
    indexed = Image.fromarray(patch).quantize(200)
    indexed.save(source := tmp_path / f"a{suffix}")
    outcome = restore(source)
    np.testing.assert_array_equal(Image.open(outcome.target), expected(np.asarray(indexed.convert("RGB"))))
    assert "palette" in outcome.losses[0]


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
def test_one_bit_picture(tmp_path, patch, suffix):
    bilevel = Image.fromarray(patch[..., 0] > 150)
    bilevel.save(source := tmp_path / f"a{suffix}")
    result = Image.open(restore(source, tmp_path / "b.png", strength=1e-6).target)
    np.testing.assert_array_equal(result, bilevel.convert("L"))


def test_transparent_palette_entry_becomes_alpha(tmp_path, patch):
    indexed = Image.fromarray(patch).quantize(16)
    indexed.save(tmp_path / "a.png", transparency=3)
    alpha = Image.open(restore(tmp_path / "a.png").target).getchannel("A")
    np.testing.assert_array_equal(np.asarray(alpha) == 0, np.asarray(indexed) == 3)


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_cmyk_stays_cmyk_and_gets_sharper(tmp_path, photo, streaked, suffix):
    def inks(rgb):  # with half of the grey moved to the black plate
        black = (255 - rgb.max(2, keepdims=True)) // 2
        return np.dstack([255 - rgb - black, black])[120:312, 200:456]

    options = {"quality": 98} if suffix == ".jpg" else {}
    Image.frombytes("CMYK", (256, 192), inks(streaked).tobytes()).save(source := tmp_path / f"a{suffix}", **options)
    result = Image.open(restore(source).target)
    assert result.mode == "CMYK"
    assert cv2.PSNR(np.asarray(result), inks(photo)) > cv2.PSNR(inks(streaked), inks(photo)) + 1


@pytest.mark.parametrize("target", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("source", [".jpg", ".png", ".tif", ".webp"])
def test_icc_exif_and_xmp_survive_between_any_formats(tmp_path, patch, source, target):
    exif, text = camera_exif(), PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", XMP.decode())
    if source == ".tif":
        exif[Base.XMLPacket] = XMP
    tags = {"tiffinfo": dict(exif)} if source == ".tif" else {"exif": exif.tobytes()}
    Image.fromarray(patch).save(tmp_path / f"a{source}", icc_profile=ICC, xmp=XMP, pnginfo=text, **tags)
    outcome = restore(tmp_path / f"a{source}", tmp_path / f"b{target}")
    result = Image.open(outcome.target)
    tags = result.getexif()
    assert (result.info["icc_profile"], result.info["xmp"], outcome.losses) == (ICC, XMP, ())
    assert (tags[Base.Make], tags[Base.Artist].encode("latin-1")) == ("Maker", ARTIST)
    assert tags.get_ifd(IFD.Exif)[Base.DateTimeOriginal] == "2020:01:02 03:04:05"
    assert tags.get_ifd(IFD.GPSInfo)[GPS.GPSLatitudeRef] == "N"


@pytest.mark.parametrize("target", [".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_picture_is_restored_and_shown_upright(tmp_path, patch, orientation, target):
    Image.fromarray(patch).save(source := tmp_path / "a.png", exif=camera_exif(orientation))
    shown = np.asarray(ImageOps.exif_transpose(Image.open(source)))
    result = Image.open(restore(source, tmp_path / f"b{target}").target)
    assert result.getexif()[Base.Orientation] == (orientation if target == ".png" else 1)
    np.testing.assert_array_equal(ImageOps.exif_transpose(result), expected(shown))


def test_jpeg_keeps_its_exif_bytes_caption_and_resolution(tmp_path, patch):
    caption = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + struct.pack(">I", 10) + b"\x1c\x02\x78\0\x05Quay."
    extra = b"\xff\xed" + struct.pack(">H", len(caption) + 2) + caption
    Image.fromarray(patch).save(
        source := tmp_path / "a.JPEG", exif=camera_exif(6), dpi=(300, 300), extra=extra, comment="hi"
    )
    before, after = Image.open(source), Image.open(restore(source).target)
    assert after.size == before.size
    for key in ("exif", "dpi", "photoshop", "comment"):
        assert after.info[key] == before.info[key]


def test_png_keeps_its_gamma_and_text(tmp_path, patch):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 100000))
    chunks.add_text("Title", "Pier")
    Image.fromarray(patch).save(tmp_path / "a.png", pnginfo=chunks, dpi=(254, 254))
    assert Image.open(restore(tmp_path / "a.png").target).info == {"gamma": 1.0, "Title": "Pier", "dpi": (254, 254)}


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("quality", [30, 97, 100])
def test_jpeg_is_never_quantised_more_coarsely(tmp_path, patch, quality, mode):
    Image.fromarray(patch).convert(mode).save(source := tmp_path / "a.jpg", quality=quality)
    before, after = Image.open(source), Image.open(restore(source).target)
    assert after.mode == mode
    for (*_, old), (_, across, down, new) in zip(before.layer, after.layer, strict=True):
        assert (across, down) == (1, 1)
        assert (np.array(after.quantization[new]) <= before.quantization[old]).all()


def test_quality_can_be_chosen(tmp_path, patch):
    Image.fromarray(patch).save(tmp_path / "a.jpg", quality=100)
    Image.fromarray(patch).save(reference := io.BytesIO(), "JPEG", quality=60)
    assert Image.open(restore(tmp_path / "a.jpg", quality=60).target).quantization == Image.open(reference).quantization


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".png"])
def test_strength_zero_changes_no_pixel(tmp_path, patch, suffix):
    Image.fromarray(patch).save(source := tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(Image.open(restore(source, strength=0).target), Image.open(source))


def test_what_jpeg_cannot_hold_is_reported(tmp_path, patch):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(with_channels(deep(patch), 4)))
    outcome = restore(tmp_path / "a.png", format="jpg")
    assert ["16-bit" in outcome.losses[0], "transparency" in outcome.losses[1]] == [True, True]
    assert min(Image.open(outcome.target).getpixel((0, 0))) > 250


def test_a_misnamed_file_keeps_its_real_format(tmp_path, patch):
    Image.fromarray(samples := with_channels(patch, 4)).save(tmp_path / "a.jpg", "PNG")
    np.testing.assert_array_equal(Image.open(restore(tmp_path / "a.jpg").target), expected(samples))


def test_a_picture_named_as_raw_is_still_read(tmp_path, patch):
    Image.fromarray(patch).save(tmp_path / "a.nef", "PNG")
    np.testing.assert_array_equal(read_picture(tmp_path / "a.nef").pixels, patch)


def test_sizes_and_resolutions_turn_with_a_converted_picture(tmp_path, patch):
    exif = camera_exif(6)
    exif[IFD.Exif] = {Base.ExifImageWidth: 69, Base.ExifImageHeight: 47}
    Image.fromarray(patch).save(tmp_path / "a.jpg", exif=exif, dpi=(254, 508))
    result = Image.open(restore(tmp_path / "a.jpg", strength=0, format="png").target)
    own = result.getexif().get_ifd(IFD.Exif)
    assert (own[Base.ExifImageWidth], own[Base.ExifImageHeight]) == result.size == (47, 69)
    assert result.info["dpi"] == (508, 254)


def test_damaged_exif_does_not_stop_a_picture(tmp_path, patch):
    Image.fromarray(patch).save(tmp_path / "a.jpg", exif=b"Exif\0\0nonsense")
    assert Image.open(restore(tmp_path / "a.jpg").target).size == patch.shape[1::-1]


def exif_block(order, *directories):
    """The main directory, and the EXIF one if given, from (tag, type, count, bytes). Each takes 512 bytes."""
    block = {"<": b"II*\0", ">": b"MM\0*"}[order] + struct.pack(order + "I", 8)
    for entries in directories:
        start, table, values = len(block), b"", b""
        if start == 8 and len(directories) > 1:
            entries = [*entries, (IFD.Exif, 4, 1, struct.pack(order + "I", 520))]
        for *head, data in entries:
            field = data if len(data) <= 4 else struct.pack(order + "I", start + 6 + 12 * len(entries) + len(values))
            table += struct.pack(order + "HHI4s", *head, field)
            values += data if len(data) > 4 else b""
        block += (struct.pack(order + "H", len(entries)) + table + bytes(4) + values).ljust(512, b"\0")
    return block


@pytest.mark.parametrize(("order", "utf16"), [("<", "utf-16-le"), (">", "utf-16-be")])
def test_exif_keeps_its_types_and_text_on_the_way_to_tiff(tmp_path, patch, order, utf16):
    odd = [(Base.Make, 3, 1, b"\5\5"), (Base.XResolution, 2, 2, b"A\0"), (Base.Artist, 2, 10**6, b"past the end")]
    own = [
        (Base.BrightnessValue, 10, 1, struct.pack(order + "ii", 5, 2)),
        (Base.UserComment, 7, 12, b"UNICODE\0" + "hé".encode(utf16)),
        (Base.LensModel, 2, 8, ARTIST + b"\0"),
    ]
    block = exif_block(order, [*odd, (Base.Orientation, 3, 1, struct.pack(order + "H", 6))], own)
    Image.fromarray(patch).save(tmp_path / "a.png", exif=block)
    result = Image.open(restore(tmp_path / "a.png", format="tif").target)
    result.fp.seek(result.getexif()[IFD.Exif])
    (kept := TiffImagePlugin.ImageFileDirectory_v2()).load(result.fp)
    assert (result.size, kept.tagtype) == (patch.shape[:2], {code: type for code, type, *_ in own})
    assert (kept[Base.BrightnessValue], kept[Base.LensModel].encode("latin-1")) == (2.5, ARTIST)
    assert kept[Base.UserComment] == b"UNICODE\0h\0\xe9\0"


def test_a_long_maker_note_costs_neither_the_orientation_nor_the_other_tags(tmp_path, patch):
    block = exif_block(
        "<", [(Base.Make, 2, 3, b"Me\0"), (Base.Orientation, 3, 1, b"\6")], [(37500, 7, 70000, bytes(70000))]
    )
    parts = block[:60000], block[60000:]
    extra = b"".join(b"\xff\xe1" + struct.pack(">H", len(part) + 8) + b"Exif\0\0" + part for part in parts)
    Image.fromarray(patch).save(tmp_path / "a.jpg", extra=extra)
    outcome = restore(tmp_path / "a.jpg")
    result = Image.open(outcome.target)
    assert (ImageOps.exif_transpose(result).size, result.getexif()[Base.Make]) == (patch.shape[:2], "Me")
    assert "maker note" in outcome.losses[0]


def test_xmp_does_not_promise_a_gain_map_or_film_that_was_left_out(tmp_path, patch):
    pointing = (
        b'<rdf:Description hdrgm:Version="1.0" GCamera:MotionPhoto="1" xmp:Rating="4"><Container:Directory>\n'
        b'<Container:Item Item:Semantic="GainMap"/></Container:Directory></rdf:Description>'
    )
    Image.fromarray(patch).save(tmp_path / "a.jpg", xmp=pointing)
    outcome = restore(tmp_path / "a.jpg")
    assert Image.open(outcome.target).info["xmp"] == b'<rdf:Description xmp:Rating="4"></rdf:Description>'
    assert "gain map" in outcome.losses[0]


def test_a_tiff_channel_that_is_not_alpha_hides_nothing(tmp_path, patch):
    tifffile.imwrite(source := tmp_path / "a.tif", with_channels(patch, 4), photometric="rgb", extrasamples=[0])
    assert tifffile.TiffFile(restore(source).target).pages[0].extrasamples == (0,)
    outcome = restore(source, format="png")
    np.testing.assert_array_equal(Image.open(outcome.target), expected(patch))
    assert "extra channel" in outcome.losses[0]


def test_premultiplied_colours_stay_within_their_alpha(tmp_path, patch):
    samples = with_channels(patch, 4)
    samples[..., :3] = np.minimum(patch, samples[..., 3:])
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", extrasamples=["assocalpha"])
    page = tifffile.TiffFile(restore(tmp_path / "a.tif").target).pages[0]
    assert (page.extrasamples, (page.asarray() <= samples[..., 3:]).all()) == ((1,), True)


@pytest.mark.parametrize("beneath", [0, 1])
def test_a_tiff_that_begins_with_a_thumbnail_keeps_its_picture_and_place(tmp_path, patch, beneath):
    with tifffile.TiffWriter(tmp_path / "a.tif", byteorder=">", bigtiff=True) as file:
        file.write(
            patch[::4, ::4], subfiletype=1, subifds=beneath, metadata=None, extratags=[(Base.Make, "s", 0, "Me")]
        )
        file.write(patch, metadata=None, extratags=[(33550, "d", 3, (0.5, 2, 0))])
    page = tifffile.TiffFile(restore(tmp_path / "a.tif").target).pages[0]
    np.testing.assert_array_equal(page.asarray(), expected(patch))
    assert (page.tags[Base.Make].value, page.tags[33550].value) == ("Me", (0.5, 2, 0))


def test_linear_grey_looks_the_same_as_webp(tmp_path):
    grey = Picture(np.full((4, 4, 1), 55, np.uint8), metadata=Metadata(icc=imagecodecs.cms_profile("gray", gamma=1)))
    assert "grey" in write_picture(grey, tmp_path / "a.webp")[0]
    result = Image.open(tmp_path / "a.webp")
    assert (result.getpixel((0, 0)), result.info.get("icc_profile")) == (pytest.approx((128,) * 3, abs=1), None)


@pytest.mark.parametrize("icc", [b"junk" * 40, ICC], ids=["damaged", "rgb"])
def test_cmyk_with_an_unusable_profile_still_converts(tmp_path, patch, icc):
    Image.fromarray(patch).convert("CMYK").save(tmp_path / "a.tif", icc_profile=icc)
    np.testing.assert_array_equal(Image.open(restore(tmp_path / "a.tif", strength=0, format="png").target), patch)


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif"])
def test_pictures_one_pixel_wide_or_tall_are_written(tmp_path, patch, suffix):
    for height, width, channels, turn in product([1, 3], [1, 3], [1, 3, 4], [1, 6]):
        samples = with_channels(patch, channels)[:height, :width].copy()
        metadata = Metadata(WRITABLE[suffix], turn, exif=camera_exif(turn).tobytes()[6:])
        write_picture(Picture.from_array(samples, metadata if suffix != ".bmp" else None), tmp_path / f"a{suffix}")
        np.testing.assert_array_equal(read_picture(tmp_path / f"a{suffix}").array(), np.atleast_3d(samples))


def test_clipping_floats_is_reported(tmp_path, patch):
    tifffile.imwrite(tmp_path / "a.tif", patch.astype(np.float32), photometric="rgb")
    assert "clipped" in restore(tmp_path / "a.tif", format="png").losses[0]


def test_heic_becomes_an_upright_jpeg(tmp_path):
    # Stored 64×48 with a red left half and a blue right half, to be shown after a quarter turn clockwise.
    result = Image.open(restore(Path(__file__).with_name("turned.heic"), tmp_path).target)
    shown = np.asarray(ImageOps.exif_transpose(result))
    assert (result.format, result.getexif()[Base.Make], shown.shape) == ("JPEG", "Maker", (64, 48, 3))
    assert "icc_profile" in result.info
    assert (shown[8, 24].argmax(), shown[56, 24].argmax()) == (0, 2)


def test_raw_becomes_an_upright_16_bit_tiff(tmp_path):
    mosaic = np.full((64, 96), 2000, np.uint16)
    mosaic[::2, :48:2] = mosaic[1::2, 49::2] = 40000  # red on the left, blue on the right
    tags = [
        (Base.Make, "s", 0, "Maker"),
        (Base.Orientation, "H", 1, 6),
        (Base.DNGVersion, "B", 4, (1, 4, 0, 0)),
        (Base.CFARepeatPatternDim, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (Base.AsShotNeutral, "2I", 3, (1, 1) * 3),
        (Base.XMLPacket, "B", 0, XMP + b'<a tiff:Orientation="6"/>'),
    ]
    tifffile.imwrite(tmp_path / "a.DNG", mosaic, photometric="cfa", extratags=tags, metadata=None)
    target = restore(tmp_path / "a.DNG").target
    result, page = tifffile.imread(target), tifffile.TiffFile(target).pages[0]
    assert (target.name, result.dtype, result.shape) == ("a.restored.tif", np.uint16, (96, 64, 3))
    assert (result[16, 32].argmax(), result[80, 32].argmax()) == (0, 2)
    assert (page.tags["Make"].value, page.tags["Orientation"].value, bool(page.iccprofile)) == ("Maker", 1, True)
    assert page.tags["XMP"].value == XMP + b'<a tiff:Orientation="1"/>'


@pytest.mark.parametrize(("green", "profile"), [((0.21, 0.71), "Adobe RGB (compatible)"), ((0.3, 0.6), None)])
def test_a_camera_s_adobe_rgb_is_still_known_in_another_format(tmp_path, patch, green, profile):
    exif = camera_exif()
    exif[Base.PrimaryChromaticities] = (0.64, 0.33, *green, 0.15, 0.06)
    Image.fromarray(patch).save(tmp_path / "a.jpg", exif=exif)
    icc = Image.open(restore(tmp_path / "a.jpg", format="tif").target).info.get("icc_profile")
    assert (icc and ImageCms.ImageCmsProfile(io.BytesIO(icc)).profile.profile_description) == profile


@pytest.mark.parametrize(("name", "losses"), [(b"MotionPhoto_Data", 1), (b"Image_UTC_Data", 0)])
def test_the_film_in_a_samsung_trailer_is_not_dropped_in_silence(tmp_path, patch, name, losses):
    Image.fromarray(patch).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes() + name + bytes(99) + b"SEFH" + bytes(24) + b"SEFT")
    assert len(restore(path).losses) == losses


def test_a_resolution_that_webp_cannot_hold_is_reported(tmp_path, patch):
    Image.fromarray(patch).save(tmp_path / "a.png", dpi=(300, 300))
    assert restore(tmp_path / "a.png", tmp_path / "a.webp").losses == ("WebP has no place for its resolution",)


def test_24_bit_floats_stay_floats(tmp_path, patch):
    grey = patch[..., 0] / np.float32(256)
    tifffile.imwrite(path := tmp_path / "a.tif", grey, metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        page, packed = file.pages.first, imagecodecs.float24_encode(grey)
        page.tags["BitsPerSample"].overwrite(24)
        page.tags["StripByteCounts"].overwrite(len(packed))
        file.filehandle.seek(page.dataoffsets[0])
        file.filehandle.write(packed)
    np.testing.assert_array_equal(read_picture(path).pixels[..., 0], grey)


@pytest.mark.parametrize(
    ("dtype", "white", "blank"), [(np.float32, 1, -9999), (np.float32, 1, -3.4028234663852886e38), (np.uint8, 255, 0)]
)
def test_a_map_s_blanks_stay_blank_and_spare_the_rest(tmp_path, streaked, dtype, white, blank):
    whole = (streaked[200:328, 300:428, 0].clip(1) * (white / 255)).astype(dtype)
    holed = np.where(np.arange(128)[:, None] < 20, blank, whole).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", holed, extratags=[(42113, "s", 0, str(blank))], metadata=None)
    result = tifffile.imread(restore(tmp_path / "a.tif").target)
    assert np.array_equal(result == blank, holed == blank)
    assert abs(result[64:].astype(float) - expected(whole)[64:]).mean() < 0.01 * white


@pytest.mark.parametrize("imagej", [True, False])
def test_a_stack_with_one_directory_is_not_cut_to_its_first_frame(tmp_path, imagej):
    frames = np.zeros((5, 20, 30), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", frames, imagej=imagej, truncate=True, photometric="minisblack")
    [outcome] = unsmear.restore_files(tmp_path / "a.tif")
    assert "holds 5 pictures" in outcome.error
    with pytest.raises(unsmear.UnsmearError, match="not one frame each"):
        unsmear.stack(tmp_path / "a.tif")


def _huge_png(path, picture):
    data = bytearray(imagecodecs.png_encode(np.ascontiguousarray(picture)))
    data[16:24] = struct.pack(">II", 20000, 20000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)


def _huge_jpeg(path, picture, side=20000):
    Image.fromarray(picture).save(path)
    path.write_bytes(
        path.read_bytes().replace(struct.pack(">HH", *picture.shape[:2]), struct.pack(">HH", side, side), 1)
    )


def _huge_webp(path, picture):
    Image.fromarray(picture).save(path, lossless=True)
    data = bytearray(path.read_bytes())
    data[21:25] = struct.pack("<I", 2**28 - 1)  # two sides of 14 bits
    path.write_bytes(data)


def _truncated(path, picture):
    Image.fromarray(picture).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])


def _two_frames(path, picture):
    Image.fromarray(picture).save(path, save_all=True, append_images=[Image.fromarray(255 - picture)])


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.png", _huge_png, "250 megapixels"),
        ("a.jpg", _huge_jpeg, "250 megapixels"),
        ("a.jpg", partial(_huge_jpeg, side=2000), "too short for the 2000×2000"),
        ("a.webp", _huge_webp, "megapixels"),
        *[(f"a.{suffix}", _truncated, "truncated") for suffix in ("jpg", "png", "tif", "bmp")],
        ("a.webp", _truncated, "damaged"),
        *[(f"a.{suffix}", _two_frames, "2 pictures") for suffix in ("png", "tif", "webp")],
        ("a.jpg", lambda path, _: path.touch(), "empty"),
        ("a.jpg", lambda path, _: path.write_text("<html>Not found</html>"), "not a JPEG"),
        ("a.mpg", lambda path, _: path.write_bytes(b"\0\0\1\xba" + bytes(99)), "convert it to MP4"),
        ("a.fits", lambda path, _: path.write_text("SIMPLE  =  T"), "a FITS file"),
        ("a.nef", lambda path, _: path.write_text("nothing that a camera wrote"), "damaged"),
        ("a.tif", lambda path, _: tifffile.imwrite(path, np.full((8, 8), np.nan, np.float32)), "NaN"),
        ("a.tif", lambda path, _: tifffile.imwrite(path, np.zeros((8, 8), np.int32)), "int32"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, patch, name, make, cause):
    make(tmp_path / name, patch)
    [outcome] = unsmear.restore_files(tmp_path / name, **SETTINGS)
    assert cause in outcome.error
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.filterwarnings("error")
def test_a_jpeg_past_pillows_limit_is_read_and_the_limit_stays(tmp_path, patch, monkeypatch):
    Image.fromarray(patch).save(tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read_picture(tmp_path / "a.jpg").pixels.shape == patch.shape
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize("description", ['{"shape": "round"}', "shape=round", "ImageJ=1\nimages=many"])
def test_a_description_that_looks_like_a_layout_is_only_text(tmp_path, patch, description):
    tifffile.imwrite(tmp_path / "a.tif", patch, description=description, metadata=None)
    np.testing.assert_array_equal(read_picture(tmp_path / "a.tif").pixels, patch)


@pytest.mark.parametrize("style", ["imagej", "ome", "shaped"])
def test_a_described_layout_is_kept_only_while_it_holds(tmp_path, patch, style):
    tifffile.imwrite(source := tmp_path / "a.tif", patch, photometric="rgb", **{style: True})
    before, after = (Image.open(path).tag_v2[Base.ImageDescription] for path in (source, restore(source).target))
    assert after == before or (style == "imagej" and after.splitlines()[0] == before.splitlines()[0])
    picture = read_picture(source)
    write_picture(Picture(picture.pixels[:20, :30], None, picture.metadata), tmp_path / "b.tif")
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        np.testing.assert_array_equal(file.asarray(), patch[:20, :30])
        assert not file.is_ome and not file.is_shaped
