from fractions import Fraction

import numpy as np
import pytest
import torch
from footage import decoded, make_clip, sound, through_air, times
from PIL import Image

import unsmear
from unsmear.media.video import COLOUR_TAGS, Frame, open_video
from unsmear.media.video_output import write_video
from unsmear.restoration import still
from unsmear.restoration.diagnosis import Diagnosis

TAGS = {"colorspace": 1, "color_range": 1, "color_primaries": 9, "color_trc": 18}
VARIABLE = {"ticks": np.cumsum([0] + [17, 40, 33, 100] * 5).tolist(), "tick": Fraction(1, 1000)}


@pytest.mark.parametrize(("kind", "timing"), [("motion", {"ticks": range(241)}), ("turbulence", VARIABLE)])
def test_count_times_sound_turn_and_colour_tags_survive(cli, tmp_path, kind, timing):
    clip = make_clip(tmp_path / "a.mp4", size=(32, 16), turn=(90,), **timing, **TAGS)
    run = cli("restore", clip, "--kind", kind)
    restored = tmp_path / "a.restored.mp4"
    assert (run.code, run.out) == (0, f"{restored}\n") and restored.read_bytes() != clip.read_bytes()
    assert len(times(restored)) == len(timing["ticks"]) and times(restored) == times(clip)
    assert sound(restored) == sound(clip)
    first = decoded(restored)[0]
    assert {tag: getattr(first, tag) for tag in COLOUR_TAGS} == TAGS and first.rotation == 90


def test_a_truncated_video_gives_every_frame_that_can_be_read(cli, tmp_path):
    clip = make_clip(tmp_path / "a.mkv", range(30), codec="ffv1", sound=None)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 2 // 3])
    run = cli("restore", clip, "--kind", "turbulence")
    assert run.code == 1 and "cut short" in run.err and run.err.count("\n") == 1
    assert 10 < len(decoded(tmp_path / "a.restored.mkv")) == len(decoded(clip)) < 30


def test_a_folder_of_pictures_and_videos_with_a_report(cli, tmp_path, patch):
    (folder := tmp_path / "in").mkdir()
    Image.fromarray(patch).save(folder / "a.jpg")
    make_clip(folder / "b.MOV", range(5))
    (folder / "c.mp4").write_bytes(b"junk")
    Image.fromarray(patch).save(folder / "d.png")
    run = cli("restore", folder, "-o", tmp_path / "out", "--format", "png", "--report", tmp_path / "page.html")
    assert run.code == 1 and "c.mp4" in run.err
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.png", "b.MOV", "d.png"]
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "b.MOV, frame 3" in page and page.count('alt="After"') == 3


def test_strength_zero_copies_the_file(tmp_path):
    clip = make_clip(tmp_path / "a.mp4")
    assert unsmear.restore(clip, "turbulence", strength=0).read_bytes() == clip.read_bytes()
    assert unsmear.restore_files(clip, strength=0, kind="motion", overwrite=True)[0].note is None
    with pytest.raises(unsmear.UsageError, match="quality"):
        unsmear.restore_files(clip, quality=500)


def test_a_video_cannot_become_a_picture_nor_a_picture_a_video(cli, tmp_path, patch):
    Image.fromarray(patch).save(tmp_path / "b.png")
    assert cli("restore", make_clip(tmp_path / "a.mp4"), "-o", tmp_path / "c.png").code == 2
    assert cli("restore", tmp_path / "b.png", "-o", tmp_path / "c.mp4").code == 2


def clip_through_air(path, photo, tilt):
    frames, period = through_air([photo[150:246, 200:328] / 255] * 8, 0, tilt), Fraction(1, 25)
    images = (torch.from_numpy(frame).permute(2, 0, 1) for frame in frames)
    write_video(path, (Frame(image, at * period, period) for at, image in enumerate(images)))
    return path


@pytest.mark.parametrize(("tilt", "note"), [(1.2, "found the shimmer of turbulence"), (0, "left unchanged")])
def test_a_clip_of_sharp_frames_is_stilled_only_if_it_shimmers(tmp_path, photo, monkeypatch, tilt, note):
    monkeypatch.setattr(still, "diagnose", lambda *_: Diagnosis("sharp"))
    [outcome] = unsmear.restore_files(clip_through_air(tmp_path / "a.mkv", photo, tilt), kind="auto", scale=1)
    before, after = (
        torch.stack([frame.image for frame in open_video(path).frames()]).diff(dim=0).abs().mean()
        for path in (outcome.source, outcome.target)
    )
    assert note in outcome.note and (after < before / 3 if tilt else after == before)


def test_a_clip_that_is_called_out_of_focus_is_not_stilled(cli, tmp_path, photo, monkeypatch):
    monkeypatch.delattr("unsmear.restoration.video.still_shimmer")
    run = cli("restore", clip_through_air(tmp_path / "a.mkv", photo, 1.2), "--kind", "focus")
    assert (run.code, "restored as focus" in run.err) == (0, True)


@pytest.mark.parametrize(
    ("found", "tilt", "stilled"), [("focus", 0, False), ("focus", 1.2, True), ("turbulence", 0, True)]
)
def test_only_turbulence_has_its_shimmer_stilled(tmp_path, photo, monkeypatch, found, tilt, stilled):
    calls = []
    monkeypatch.setattr(still, "diagnose", lambda *_: Diagnosis(found, 4))
    monkeypatch.setattr("unsmear.restoration.video.still_shimmer", lambda frames, **_: calls.append(frames) or frames)
    unsmear.restore(clip_through_air(tmp_path / "a.mkv", photo, tilt))
    assert bool(calls) == stilled
