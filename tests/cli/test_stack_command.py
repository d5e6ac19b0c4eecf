from fractions import Fraction

import av
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from footage import make_clip, psnr, through_air, write_ser
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from PIL.ExifTags import Base

import unsmear


@pytest.fixture(scope="module")
def frames(photo):
    return np.rint(np.stack(through_air([photo[160:225, 200:283] / 255] * 12)) * 255).astype("u1")


def saved(frames, path):
    match path.suffix:
        case "":
            path.mkdir()
            for number, frame in enumerate(frames, 8):
                Image.fromarray(frame).save(path / f"frame{number}.png")
        case ".ser":
            write_ser(path, frames, colour=100)
        case ".tif":
            for frame in frames:
                tifffile.imwrite(path, frame, append=True, photometric="rgb")
        case ".gif":
            Image.fromarray(frames[0]).save(path, save_all=True, append_images=map(Image.fromarray, frames[1:]))
        case ".avi":
            with av.open(path, "w") as file:
                stream = file.add_stream("ffv1", 25, width=frames.shape[2], height=frames.shape[1], pix_fmt="bgr0")
                for frame in [*map(av.VideoFrame.from_ndarray, frames), None]:
                    file.mux(stream.encode(frame))
    return path


@pytest.mark.parametrize("suffix", ["", ".ser", ".tif", ".gif", ".avi"])
def test_every_source_gives_the_same_still(cli, tmp_path, frames, suffix):
    run = cli("stack", saved(frames, tmp_path / f"né{suffix}"), "--no-restore")
    assert (run.code, run.out, run.err) == (0, f"{tmp_path / 'né.stacked.png'}\n", "Stacked 12 of 12 frames.\n")
    still = np.asarray(Image.open(tmp_path / "né.stacked.png")) / 255
    assert psnr(still, unsmear.stack(frames, restore=False) / 255) > (38 if suffix == ".gif" else 80)


@pytest.mark.parametrize("suffix", [".ser", ".tif", ".gif", ".avi"])
def test_a_truncated_file_gives_a_still_a_message_and_exit_1(cli, tmp_path, frames, suffix):
    path = saved(frames, tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 5 // 9])
    run = cli("stack", path, "--no-restore")
    assert run.code == 1 and run.err.startswith(f"error: {path}: ") and "Stacked" in run.err
    assert psnr(np.asarray(Image.open(tmp_path / "a.stacked.png")) / 255, frames.mean(0) / 255) > 28


def test_it_says_what_was_dropped_and_names_a_bad_file(cli, tmp_path, frames):
    folder = saved([*frames, frames[0] * 0], tmp_path / "a")
    (folder / "frame99.png").write_bytes(b"not a picture")
    run = cli("stack", folder, "--keep", 50)
    assert run.code == 1 and "frame99.png" in run.err
    assert "Stacked 6 of 13 frames; dropped 1 black or blank, 6 less sharp." in run.err


def test_crop_is_placed_in_the_first_frame_by_number(cli, tmp_path, photo):
    folder = saved([photo[160:225, 200 + 4 * step : 283 + 4 * step] for step in range(4)], tmp_path / "a")
    assert cli("stack", folder, "--crop", "20,10,40,30", "--no-restore", "-o", tmp_path / "b.png").code == 0
    assert psnr(np.asarray(Image.open(tmp_path / "b.png")) / 255, photo[170:200, 220:260] / 255) > 35
    as_a_shell_lists_them = sorted(folder.iterdir())
    unsmear.stack_file(as_a_shell_lists_them, tmp_path / "c.png", crop=(20, 10, 40, 30), restore=False)
    assert (tmp_path / "c.png").read_bytes() == (tmp_path / "b.png").read_bytes()


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_the_frames_of_one_file_keep_their_depth_and_are_turned_upright(tmp_path, frames, suffix):
    stored = frames[:3, ..., 1] * np.uint16(257)
    (exif := Image.Exif())[Base.Orientation] = 6
    first, *rest = map(Image.fromarray, stored)
    if suffix == ".tif":
        for frame in stored:
            tifffile.imwrite(tmp_path / "a.tif", frame, append=True, extratags=[(Base.Orientation, "H", 1, 6)])
    else:
        first.save(tmp_path / "a.png", save_all=True, append_images=rest, exif=exif)
    upright = unsmear.stack(np.rot90(stored, -1, (1, 2)), restore=False)
    np.testing.assert_array_equal(unsmear.stack(tmp_path / f"a{suffix}", restore=False), upright)


def test_a_misspelt_setting_is_refused_even_without_restoring(frames):
    with pytest.raises(TypeError, match="kep"):
        unsmear.stack(frames, restore=False, kep=10)


def test_fits_holds_sixteen_bits_in_planes_from_the_bottom_up(cli, tmp_path, frames):
    path = saved(frames, tmp_path / "a.ser")
    assert cli("stack", path, "-o", tmp_path / "a.fits", "--no-restore").code == 0
    assert cli("stack", path, "-o", tmp_path / "a.tif", "--no-restore", "--bits", 16).code == 0
    planes, header = fits.getdata(tmp_path / "a.fits", header=True)
    assert planes.dtype == np.uint16 and header["NCOMBINE"] == 12
    np.testing.assert_array_equal(planes.transpose(1, 2, 0)[::-1], tifffile.imread(tmp_path / "a.tif"))


def test_inputs_and_existing_outputs_are_kept(cli, tmp_path, frames):
    folder = saved(frames[:3], tmp_path / "a")
    (still := tmp_path / "a.stacked.png").write_bytes(b"mine")
    assert cli("stack", folder).code == 1 and still.read_bytes() == b"mine"
    assert cli("stack", folder, "-o", folder / "frame9.png", "--overwrite").code == 2
    np.testing.assert_array_equal(Image.open(folder / "frame9.png"), frames[1])
    assert cli("stack", *folder.iterdir(), "-o", still, "--overwrite").code == 0 and Image.open(still).size == (83, 65)


@pytest.mark.parametrize(
    "words", [("--crop", "1,2,3"), ("--crop", "a"), ("-o", "a.mp4"), ("-o", "a.jpg", "--bits", 16)]
)
def test_misuse_is_one_line(cli, tmp_path, words):
    run = cli("stack", tmp_path, *words)
    assert run.code == 2 and run.err.count("\n") == 1


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.lists(st.integers(-2, 30).map(str) | st.sampled_from(["", "1.5", "²", "9" * 30]), min_size=3, max_size=5))
@example(["3", "2", "1", "1"])
@example(["0", "0", "30", "20"])
@example(["9" * 30, "0", "5", "5"])
def test_any_crop_gives_that_size_or_is_misuse(cli, tmp_path, frames, numbers):
    path = saved(frames[:2, :20, :30], tmp_path / "a.ser")
    run = cli("stack", path, f"--crop={','.join(numbers)}", "--no-restore", "--overwrite")
    if run.code:
        assert (run.code, run.err.count("\n"), run.err.startswith("error: crop")) == (2, 1, True)
    else:
        assert Image.open(tmp_path / "a.stacked.png").size == tuple(map(int, numbers[2:]))


@pytest.mark.parametrize("name", ["", "missing.ser", "junk.ser", "junk.tif", "junk.gif", "junk.mp4", "black.ser"])
def test_nothing_to_stack_is_one_line(cli, tmp_path, name):
    if "junk" in name:
        (tmp_path / name).write_bytes(b"junk" * 99)
    write_ser(tmp_path / "black.ser", np.zeros((3, 20, 30), "u1"))
    run = cli("stack", tmp_path / name, "-o", tmp_path / "out.png")
    assert run.code == 1 and run.err.count("\n") == 1 and str(tmp_path / name) in run.err
    assert not (tmp_path / "out.png").exists()


def test_float_frames_give_a_tiff_by_default(cli, frames, tmp_path):
    assert cli("stack", saved(100 * frames.astype("f"), tmp_path / "a.tif"), "--no-restore").code == 0
    assert tifffile.imread(tmp_path / "a.stacked.tif").mean() == pytest.approx(100 * frames.mean(), rel=0.02)


@pytest.mark.parametrize(("turn", "shape"), [(None, (32, 64, 3)), ((90,), (64, 32, 3))])
def test_anamorphic_video_gives_a_still_of_square_pixels(tmp_path, turn, shape):
    clip = make_clip(tmp_path / "a.mp4", range(3), sound=None, turn=turn, sample_aspect_ratio=Fraction(4, 3))
    assert unsmear.stack(clip, restore=False).shape == shape


def test_restore_sends_a_capture_to_stack(cli, frames, tmp_path):
    assert "use `unsmear stack`" in cli("restore", saved(frames, tmp_path / "a.ser")).err


def test_an_earlier_still_among_the_frames_is_not_stacked_again(cli, frames, tmp_path):
    saved(frames, folder := tmp_path / "burst")
    assert cli("stack", *folder.iterdir(), "--no-restore").code == 0
    again = cli("stack", folder, "--no-restore")
    assert "frame8.stacked.png is an earlier result" in again.err
    assert (tmp_path / "burst.stacked.png").read_bytes() == (folder / "frame8.stacked.png").read_bytes()
    assert cli("stack", *folder.iterdir(), "--overwrite").code == 2


def test_several_recordings_are_not_taken_for_frames(cli, frames, tmp_path):
    captures = [write_ser(tmp_path / name, frames, colour=100) for name in ("a.ser", "b.ser")]
    assert "stack one at a time" in cli("stack", *captures).err
    assert "such as a.ser" in cli("stack", tmp_path).err


def test_a_still_carries_nothing_of_a_stray_or_of_what_was_cropped_away(frames, tmp_path):
    (folder := tmp_path / "burst").mkdir()
    for number, frame in enumerate([frames[0, :30], *frames[:3]]):
        exif = Image.Exif()
        exif[Base.Model] = "Tele" if number else "Phone"
        Image.fromarray(frame).save(folder / f"{number}.jpg", exif=exif.tobytes() + b"a thumbnail")
    for crop, thumbnails in ((None, 1), ((5, 5, 40, 40), 0)):
        unsmear.stack_file(folder, still := tmp_path / "still.jpg", crop=crop, restore=False, overwrite=True)
        assert Image.open(still).getexif()[Base.Model] == "Tele"
        assert still.read_bytes().count(b"a thumbnail") == thumbnails


@pytest.mark.parametrize("style", ["imagej", "ome", "shaped"])
def test_the_still_of_a_described_stack_is_one_picture(frames, tmp_path, style):
    tifffile.imwrite(tmp_path / "a.tif", frames[..., 0], metadata={"axes": "TYX", "unit": "um"}, **{style: True})
    assert unsmear.stack_file(tmp_path / "a.tif", tmp_path / "b.tif", restore=False).frames == 12
    with tifffile.TiffFile(tmp_path / "b.tif") as still:
        assert still.asarray().shape == frames.shape[1:3]
        assert ("unit" in still.pages.first.description) == (style != "ome")
    assert unsmear.restore_files(tmp_path / "b.tif")[0].error is None


@pytest.mark.parametrize("pixel_format", ["gray", "pal8"])
def test_a_mosaic_saved_as_grey_is_noticed_and_can_be_given_its_colours(cli, frames, tmp_path, pixel_format):
    frames = (frames[:, :64, :80] * (0.6, 1, 0.5)).astype("u1")
    mosaics = frames[..., 1].copy()
    mosaics[:, ::2, 1::2], mosaics[:, 1::2, ::2] = frames[:, ::2, 1::2, 0], frames[:, 1::2, ::2, 2]
    palette = np.column_stack([np.full(256, 255), *[range(256)] * 3]).astype("u1")
    with av.open(path := tmp_path / "raw.avi", "w") as file:
        stream = file.add_stream("rawvideo", 25, width=80, height=64, pix_fmt=pixel_format)
        for mosaic in mosaics:
            samples = (mosaic, palette) if pixel_format == "pal8" else mosaic
            file.mux(stream.encode(av.VideoFrame.from_ndarray(samples, pixel_format)))
    assert "--bayer" in cli("stack", path, "--no-restore", "-o", tmp_path / "grey.png").err
    assert Image.open(tmp_path / "grey.png").mode == "L"
    assert "warning" not in cli("stack", path, "--no-restore", "--bayer", "GRBG").err
    still = np.asarray(Image.open(tmp_path / "raw.stacked.png"))
    assert psnr(still / 255, unsmear.stack(frames, restore=False) / 255) > 35
    np.testing.assert_array_equal(unsmear.stack(mosaics, restore=False, bayer="grbg"), still)
    np.testing.assert_array_equal(unsmear.stack(mosaics[..., None].repeat(3, 3), restore=False, bayer="grbg"), still)
    assert "leave out --bayer" in cli("stack", saved(frames, tmp_path / "rgb.ser"), "--bayer", "rggb").err


def test_a_still_keeps_its_frames_colour_chunks(frames, tmp_path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (100_000).to_bytes(4))
    chunks.add_text("Comment", "frame 1")
    for number, frame in enumerate(frames[:3]):
        Image.fromarray(frame).save(tmp_path / f"{number}.png", pnginfo=chunks)
    unsmear.stack_file(tmp_path, tmp_path / "a.stacked.png", restore=False)
    assert Image.open(tmp_path / "a.stacked.png").info == {"gamma": 1}


def test_frames_lost_to_a_camera_s_turning_flag_are_explained(cli, frames, tmp_path):
    for number, frame in enumerate(frames[:4]):
        (tags := Image.Exif())[Base.Orientation] = 1 if number else 6
        Image.fromarray(frame).save(tmp_path / f"{number}.png", exif=tags)
    assert "orientations differ" in cli("stack", tmp_path, "--no-restore", "-o", tmp_path / "a.stacked.png").err


@pytest.mark.parametrize("description", ["shape=(12,65,83)", '{"axes": "TYX", "shape": [12, 65, 83]}'])
def test_other_ways_to_state_a_stack_s_shape_are_not_kept_either(frames, tmp_path, description):
    tifffile.imwrite(tmp_path / "a.tif", frames[..., 0], description=description, metadata=None)
    unsmear.stack_file(tmp_path / "a.tif", tmp_path / "b.tif", restore=False)
    assert tifffile.imread(tmp_path / "b.tif").shape == (65, 83)


def test_colours_on_pages_of_their_own_are_not_taken_for_frames(cli, frames, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", frames.transpose(0, 3, 1, 2), imagej=True, metadata={"axes": "TCYX"})
    assert "not one frame each" in cli("stack", tmp_path / "a.tif").err


def test_hdr_video_says_that_its_still_lacks_the_colour_tags(cli, tmp_path):
    assert "HDR" in cli("stack", make_clip(tmp_path / "a.mov", color_primaries=9, color_trc=18), "--no-restore").err


def test_counts_that_sixteen_bits_clip_are_reported(cli, frames, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", frames[..., 0].astype("f"))
    assert "clipped" in cli("stack", tmp_path / "a.tif", "-o", tmp_path / "a.png", "--bits", 16, "--no-restore").err


def test_options_of_the_restorer_are_named_when_it_does_not_run(cli, frames, tmp_path):
    words = "stack", saved(frames, tmp_path / "a.ser"), "--no-restore", "--overwrite", "--quiet"
    assert cli(*words).err == ""
    done = cli(*words, "--model", "nothing", "--strength", 7)
    assert (done.code, done.err) == (0, "warning: ignored with --no-restore: --model, --strength\n")
