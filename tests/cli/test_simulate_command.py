from fractions import Fraction

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from torch.testing import assert_close

from unsmear import Camera, MotionBlur, MotionField, Turbulence
from unsmear.media.read import read_picture
from unsmear.media.video import Frame, open_video
from unsmear.media.video_output import write_video
from unsmear.physics.light import to_linear


@pytest.fixture
def still(tmp_path, photo, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(photo[210:257, 300:369]).save("a.png")
    return read_picture(tmp_path / "a.png").tensor()[None]


def assert_rounded(found, exact):
    assert_close(found, exact, atol=0.51 / 255, rtol=0)


@pytest.mark.parametrize(
    ("words", "physics"),
    [
        ("turbulence", Turbulence()),
        ("turbulence --d-over-r0 3 --sampling 1.5", Turbulence(3, 1.5)),
        ("turbulence --aperture 0.1 --range 900 --cn2 2e-14", Turbulence.from_path(0.1, 900, cn2=2e-14)),
        ("motion --length 15 --angle 30", MotionBlur(15, 30)),
        ("motion --shake 9 --rotation 2 --zoom 0.1", MotionBlur(shake=9, rotation=2, zoom=0.1)),
        ("motion --field up.npy", MotionBlur(7, 90)),
        ("motion --length 5 --noise 0.02", lambda x, seed: Camera(noise=0.02)(MotionBlur(5)(x), seed)),
    ],
)
def test_the_command_gives_what_python_gives(cli, still, tmp_path, words, physics):
    MotionField(torch.tensor([0.0, -1, 7]).view(3, 1, 1).expand_as(still[0])).save("up.npy")
    run = cli("simulate", *words.split(), "a.png", "--seed", 4)
    assert (run.code, run.out, run.err) == (0, "a.simulated.png\n", "")
    assert_rounded(read_picture(tmp_path / "a.simulated.png").tensor(), physics(still, 4)[0])


def test_a_folder_gets_different_random_blur_and_survives_a_bad_file(cli, still, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in ("one.png", "два.png"):
        (folder / name).write_bytes((tmp_path / "a.png").read_bytes())
    (folder / "bad.mp4").write_text("?")
    run = cli("simulate", "motion", "in", "-o", "out")
    assert run.code == 1
    assert run.err.startswith("error: in/bad.mp4: it is not an MP4")
    one, two = (read_picture(tmp_path / "out" / name).tensor() for name in ("one.png", "два.png"))
    assert len(torch.stack([one, two, still[0]]).unique(dim=0)) == 3
    assert "exists and was kept" in cli("simulate", "motion", "in", "-o", "out").err


def test_a_still_becomes_a_video_of_evolving_air(cli, still, tmp_path):
    words = "simulate turbulence a.png -o a.mkv --frames 4 --rate 50 --coherence-time 9 --wind 0.1"
    assert cli(*words.split()).code == 0
    frames = list(open_video(tmp_path / "a.mkv").frames())
    assert [frame.time for frame in frames] == [Fraction(n, 50) for n in range(4)]
    for frame, exact in zip(frames, Turbulence(coherence_time=9, wind=0.1).stream([still] * 4, 0), strict=True):
        assert_rounded(frame.image, exact[0])


def test_a_video_is_degraded_frame_by_frame(cli, still, tmp_path):
    sharp = [Frame(still[0].roll(n, 2), Fraction(n * n, 10), Fraction(1, 10)) for n in range(3)]
    write_video(tmp_path / "in.mkv", sharp)
    assert cli("simulate", "motion", "in.mkv", "--length", 9).out == "in.simulated.mkv\n"
    for before, after in zip(sharp, open_video(tmp_path / "in.simulated.mkv").frames(), strict=True):
        assert after.time == before.time
        assert_rounded(after.image, MotionBlur(9)(before.image[None])[0])


def test_depth_and_grey_survive_and_zero_strength_changes_no_byte(cli, still, tmp_path):
    tifffile.imwrite("deep.tif", (still[0, 0] * 65535).numpy().astype(np.uint16))
    cli("simulate", "motion", "deep.tif", "--length", 5, "--noise", 0.01)
    deep = tifffile.imread("deep.simulated.tif")
    assert (deep.dtype, deep.shape) == (np.uint16, (47, 69))
    assert len(np.unique(deep)) > 256
    Image.open("a.png").save("a.jpg")
    cli("simulate", "turbulence", "a.jpg", "--d-over-r0", 0)
    assert (tmp_path / "a.simulated.jpg").read_bytes() == (tmp_path / "a.jpg").read_bytes()


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("motion --length -3", "length"),
        ("motion --length nan", "length"),
        ("motion --angle 10", "angle"),
        ("motion --field a.png", "field"),
        ("motion --field absent.npy", "No such file"),
        ("motion --noise 7", "noise"),
        ("turbulence --d-over-r0 -1", "d_over_r0"),
        ("turbulence --d-over-r0 1 --cn2 1e-14", "d_over_r0"),
        ("turbulence --aperture 0.1", "range"),
        ("turbulence --frames 0", "frames"),
        ("turbulence --frames 3 -o b.png", "video"),
        ("turbulence -o b.mp4", "--frames"),
        ("turbulence -o a.png --overwrite", "input"),
    ],
)
def test_misuse_gets_one_line_and_writes_nothing(cli, still, tmp_path, words, named):
    run = cli("simulate", *words.split(), "a.png")
    assert (run.code, run.err.count("\n")) == (2, 1)
    assert named in run.err
    assert {path.name for path in tmp_path.iterdir()} == {"a.png"}


def test_a_field_that_does_not_fit_is_misuse_but_in_a_folder_fails_one_file(cli, still, tmp_path):
    np.save("small.npy", np.zeros((3, 4, 4)))
    run = cli("simulate", "motion", "a.png", "--field", "small.npy")
    assert (run.code, run.err) == (2, "error: field has shape (3, 4, 4), but this picture needs (3, 47, 69)\n")
    Image.new("RGB", (4, 4)).save("b.png")
    run = cli("simulate", "motion", tmp_path, "-o", "out", "--field", "small.npy")
    assert (run.code, run.out, "a.png: field has shape" in run.err) == (1, "out/b.png\n", True)


def test_options_that_have_no_effect_are_named(cli, still):
    def warnings(words):
        done = cli("simulate", "turbulence", *words.split(), "--overwrite")
        assert done.code == 0
        return done.err

    assert warnings("a.png -o a.mkv --frames 2 --rate 5 --wind 3") == ""
    assert warnings("a.mkv --rate 5 --wind 3") == "warning: ignored without --frames: --rate\n"
    assert warnings("a.png --coherence-time 0 --wind 3") == "warning: ignored for one still: --coherence-time, --wind\n"


def test_a_random_movement_does_not_take_white_paper_for_a_lamp(cli, still, tmp_path):
    page = np.full((64, 80), 255, np.uint8)
    page[::6, ::4] = 0
    Image.fromarray(page).save("page.png")
    assert cli("simulate", "motion", "page.png", "--seed", 2).code == 0
    blurred = read_picture(tmp_path / "page.simulated.png").tensor()
    assert to_linear(blurred).mean() == pytest.approx(page.mean() / 255, abs=0.005)


@pytest.mark.parametrize("words", ["motion", "turbulence --frames 2"])
def test_floats_in_counts_are_refused_and_not_made_white(cli, still, tmp_path, words):
    tifffile.imwrite("counts.tif", still[0, 0].numpy() * 255)
    run = cli("simulate", *words.split(), "counts.tif")
    assert (run.code, "must be from 0 to 1" in run.err) == (1, True)
    assert not list(tmp_path.glob("*.simulated.*"))


def test_a_lamp_is_not_taken_for_counts(cli, still):
    samples = still[0, 0].numpy().copy()
    samples[:2, :2] = 500
    tifffile.imwrite("lamp.tif", samples)
    run = cli("simulate", "motion", "lamp.tif")
    assert (run.code, "clipped" in run.err) == (0, True)


def test_a_maps_blanks_and_a_slight_overshoot_are_not_taken_for_counts(cli, still):
    samples = still[0, 0].numpy().copy()
    samples[0, :2] = -9999, 1.2
    tifffile.imwrite("map.tif", samples, extratags=[(42113, "s", 0, "-9999")])
    run = cli("simulate", "motion", "map.tif")
    assert (run.code, "clipped" in run.err, tifffile.imread("map.simulated.tif")[0, 0]) == (0, True, -9999)
