import io
import struct
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from footage import FILM, decoded, make_clip, sound, times
from PIL import Image

from unsmear.errors import UnsmearError
from unsmear.media.video import DamagedVideo, Frame, open_video
from unsmear.media.video_output import write_video


def copy(source, target):
    video = open_video(source)
    return write_video(target, video.frames(), video)


def images(path):
    return torch.stack([frame.image for frame in open_video(path).frames()])


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".ts"])
def test_count_timestamps_and_sound_survive(tmp_path, suffix):
    source = make_clip(tmp_path / f"é{suffix}", range(241))
    assert copy(source, target := tmp_path / f"out{suffix}") == []
    assert len(times(target)) == 241
    assert times(target) == times(source)
    assert sound(target) == sound(source)
    assert open_video(target).rate == open_video(source).rate


@pytest.mark.parametrize(("suffix", "codec"), [(".mp4", "libx264"), (".mkv", "libx264"), (".webm", "libvpx-vp9")])
def test_a_variable_rate_and_the_title_survive(tmp_path, suffix, codec):
    ticks = [0, 30, 70, 75, 400, 433, 1500, 1510]
    source = make_clip(tmp_path / f"in{suffix}", ticks, Fraction(1, 1000), codec=codec, sound=None)
    copy(source, target := tmp_path / f"out{suffix}")
    assert times(target) == [Fraction(tick, 1000) for tick in ticks]
    with av.open(target) as file:
        assert file.metadata["title"] == "Süd"


@pytest.mark.parametrize("suffix", [".avi", ".mp4", ".mkv"])
def test_a_title_in_an_old_encoding_does_not_stop_the_clip(tmp_path, suffix):
    source = make_clip(tmp_path / "in.avi", range(5), codec="mpeg4", sound=None)
    source.write_bytes(source.read_bytes().replace("Süd".encode(), "Süds".encode("latin-1")))
    assert b"S\xfcds" in source.read_bytes()
    copy(source, target := tmp_path / f"out{suffix}")
    assert len(images(target)) == 5


@pytest.mark.parametrize(
    ("pix_fmt", "tags"),
    [
        ("yuv420p", (2, 0, 2, 2)),
        ("yuv420p", (1, 1, 1, 1)),
        ("yuv422p", (5, 2, 5, 6)),
        ("yuv420p10le", (9, 1, 9, 18)),
    ],
)
def test_colours_and_their_tags_survive(tmp_path, pix_fmt, tags):
    tags = dict(zip(("colorspace", "color_range", "color_primaries", "color_trc"), tags, strict=True))
    source = make_clip(tmp_path / "in.mp4", pix_fmt=pix_fmt, sample_aspect_ratio=Fraction(4, 3), **tags)
    copy(source, target := tmp_path / "out.mp4")
    before, after = open_video(source), open_video(target)
    assert replace(after, path=source) == before
    assert before.pixel_aspect == Fraction(4, 3)
    assert (images(source)[0, :, 20, 40] * 255).tolist() == pytest.approx([200, 40, 30], abs=3)
    assert (images(target) - images(source))[..., 16:, [4, 40]].mean((0, 2)).abs().max() < 1 / 255


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p", "yuv422p10le"])
@pytest.mark.parametrize(("colorspace", "color_range"), [(1, 1), (5, 2), (9, 1), (2, 0)])
def test_reading_and_writing_adds_no_tint(tmp_path, pix_fmt, colorspace, color_range):
    tags = {"colorspace": colorspace, "color_range": color_range}
    source = make_clip(tmp_path / "in.mkv", codec="ffv1", pix_fmt=pix_fmt, sound=None, **tags)
    copy(source, target := tmp_path / "out.mkv")
    assert torch.equal(images(target)[..., 24, [4, 44]], images(source)[..., 24, [4, 44]])
    assert images(source)[0, :, 2, 2].mean() * 255 == pytest.approx(250, abs=0.6)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
@pytest.mark.parametrize("turn", [(90,), (180,), (-90,), (0, True), (90, True), (-90, True)])
def test_frames_are_upright_and_stay_so(tmp_path, turn, suffix):
    source = make_clip(tmp_path / "in.mp4", range(2), turn=turn, sound=None)
    shown = np.rot90(decoded(source)[0].to_ndarray(format="gray"), turn[0] // 90)  # counter-clockwise, then mirrored
    shown = shown[:, ::-1] if turn[1:] else shown
    assert np.array_equal(images(source)[0, 1] > 0.8, shown > 204)
    copy(source, target := tmp_path / f"out{suffix}")
    assert (images(target) - images(source)).abs().mean() < 0.02
    assert decoded(target)[0].rotation == (0 if suffix == ".avi" else decoded(source)[0].rotation)


@pytest.mark.parametrize("suffix", [".mp4", ".webm", ".mkv", ".avi"])
@pytest.mark.parametrize("shape", [(3, 33, 47), (1, 20, 30), (3, 1, 1)])
def test_any_size_is_written_and_mkv_and_avi_lose_nothing(tmp_path, suffix, shape):
    image = (torch.linspace(40, 200, shape[2]).round() / 255).expand(shape)
    write_video(path := tmp_path / f"a{suffix}", [Frame(image, n / FILM, 1 / FILM) for n in range(3)])
    read = images(path)
    assert (len(read), *read.shape[2:]) == (3, *shape[1:])
    assert (read - image).abs().max() <= (0 if suffix in (".mkv", ".avi") else 6 / 255)


@pytest.mark.parametrize(("codec", "pix_fmt"), [("mjpeg", "yuvj420p"), ("libx264", "yuv420p")])
def test_avi_has_no_tags_or_timestamps_yet_keeps_its_contrast_and_order(tmp_path, codec, pix_fmt):
    source = make_clip(tmp_path / "in.avi", codec=codec, pix_fmt=pix_fmt, sound="pcm_s16le")
    assert copy(source, target := tmp_path / "out.avi") == []
    assert times(target) == [n / FILM for n in range(12)]
    assert (images(target) - images(source)).abs().mean() < 0.01


@pytest.mark.parametrize(("pix_fmt", "channels"), [("gray16le", 1), ("gbrp16le", 3)])
def test_deep_lossless_video_is_copied_exactly(tmp_path, pix_fmt, channels):
    source = make_clip(tmp_path / "in.mkv", codec="ffv1", pix_fmt=pix_fmt, sound=None)
    assert copy(source, tmp_path / "out.mkv") == []
    assert images(source).shape[1] == channels
    assert torch.equal(images(tmp_path / "out.mkv"), images(source))
    assert copy(source, tmp_path / "out.mp4") == ["its 16-bit samples became 10 bits"]


@pytest.mark.parametrize(
    ("suffix", "settings"),
    [(".mp4", {"options": {"movflags": "faststart"}}), (".mkv", {}), (".avi", {"codec": "ffv1", "sound": None})],
)
def test_a_truncated_file_gives_what_it_can_and_then_an_error(tmp_path, suffix, settings):
    source = make_clip(tmp_path / f"in{suffix}", range(100), **settings)
    assert len(images(source)) == 100
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 3 // 4])
    with pytest.raises(DamagedVideo, match=r"cut short.* after \d+ frames; those are in") as error:
        copy(source, target := tmp_path / f"out{suffix}")
    assert 10 < len(images(target)) < 100
    assert f" {len(images(target))} frames" in str(error.value)


@pytest.mark.parametrize("content", [b"", b"not a video" * 99, b"ffconcat version 1.0\nfile other.mp4\n"])
def test_anything_else_is_refused(tmp_path, content):
    make_clip(tmp_path / "other.mp4")
    (path := tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(UnsmearError, match="not an MP4"):
        open_video(path)


@pytest.mark.parametrize(("pix_fmt", "dtype", "step"), [("gray", "u1", 1), ("gray16le", "<u2", 256)])
def test_grey_of_limited_range_reaches_black_and_white(tmp_path, pix_fmt, dtype, step):
    with av.open(tmp_path / "a.mkv", "w") as file:
        stream = file.add_stream("ffv1", 25, width=2, height=2, pix_fmt=pix_fmt, color_range=1)
        frame = av.VideoFrame.from_ndarray((np.array([[16, 235], [89, 162]]) * step).astype(dtype), pix_fmt)
        file.mux([*stream.encode(frame), *stream.encode(None)])
    assert images(tmp_path / "a.mkv").flatten().tolist() == pytest.approx([0, 1, 1 / 3, 2 / 3], abs=1e-4)


def test_an_unsupported_colour_matrix_is_named(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as file:
        stream = file.add_stream("ffv1", 25, width=16, height=16, pix_fmt="yuv420p", colorspace=8)
        file.mux([*stream.encode(av.VideoFrame(16, 16)), *stream.encode(None)])
    with pytest.raises(UnsmearError, match="colour matrix"):
        images(tmp_path / "a.mkv")


def test_avi_starts_at_once_whatever_the_clock_of_its_source(tmp_path):
    copy(make_clip(tmp_path / "in.ts", range(240, 244), sound=None), tmp_path / "out.avi")
    assert times(tmp_path / "out.avi") == [n / FILM for n in range(4)]


def test_frames_of_another_size_are_scaled_with_a_warning(tmp_path):
    with av.open(tmp_path / "in.avi", "w") as file:
        stream = file.add_stream("mjpeg", 25, width=48, height=32, pix_fmt="yuvj420p")
        for index, size in enumerate([(48, 32), (96, 64)]):
            Image.new("RGB", size, "red").save(coded := io.BytesIO(), "JPEG")
            packet = av.Packet(coded.getvalue())
            packet.stream, packet.pts, packet.dts, packet.time_base = stream, index, index, Fraction(1, 25)
            file.mux(packet)
    [loss] = copy(tmp_path / "in.avi", tmp_path / "out.mkv")
    assert ("differ in size" in loss, images(tmp_path / "out.mkv").shape) == (True, (2, 3, 32, 48))


def test_sound_is_never_dropped_in_silence(tmp_path):
    with pytest.raises(UnsmearError, match="cannot hold its aac sound"):
        copy(make_clip(tmp_path / "in.mp4"), tmp_path / "out.webm")
    assert [path.name for path in tmp_path.iterdir()] == ["in.mp4"]


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def frames():
        yield Frame(torch.zeros(3, 16, 16), Fraction(0), 1 / FILM)
        raise KeyboardInterrupt

    (path := tmp_path / "a.mp4").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write_video(path, frames())
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize(("size", "matrix"), [((1280, 32), 1), ((720, 32), 5)])
def test_untagged_video_has_the_matrix_that_players_assume_for_its_size(tmp_path, size, matrix):
    tagged = make_clip(tmp_path / "a.mkv", range(2), size=size, codec="ffv1", sound=None, colorspace=matrix)
    copy(tagged, untagged := tmp_path / "b.avi")
    [first, _], [second, _] = decoded(tagged), decoded(untagged)
    assert (first.colorspace, second.colorspace) == (matrix, 2)
    assert np.abs(first.to_ndarray().astype(int) - second.to_ndarray()).mean() < 0.1
    assert (images(untagged) - images(tagged)).abs().mean() < 0.1 / 255


def with_notes(path, of_file, of_track=None, **options):
    plain = make_clip(path.with_stem("plain"), sound=None)
    with av.open(plain) as source, av.open(path, "w", options=options) as file:
        file.metadata.update(of_file)
        track = file.add_stream_from_template(source.streams.video[0])
        track.metadata.update(of_track or {})
        for packet in source.demux():
            if packet.size:
                packet.stream = track
                file.mux(packet)
    return path


def test_the_video_track_keeps_its_title_and_language(tmp_path):
    copy(with_notes(tmp_path / "a.mkv", {}, notes := {"title": "Süd", "language": "ger"}), tmp_path / "b.mkv")
    with av.open(tmp_path / "b.mkv") as file:
        assert notes.items() <= file.streams.video[0].metadata.items()


def test_an_iphones_notes_survive_or_their_loss_is_told(tmp_path):
    notes = {"com.apple.quicktime.make": "Apple"}
    source = with_notes(tmp_path / "a.mov", notes, movflags="use_metadata_tags")
    assert copy(source, tmp_path / "b.mov") == []
    with av.open(tmp_path / "b.mov") as file:
        assert notes.items() <= file.metadata.items()
    assert copy(source, tmp_path / "b.ts") == ["the container has no place for its com.apple.quicktime.make"]


def test_an_iphones_date_survives_a_second_pass(tmp_path):
    notes = {"com.apple.quicktime.make": "Apple", "creation_time": "2024-05-06T07:08:09.000000Z"}
    copy(with_notes(tmp_path / "a.mov", notes, movflags="use_metadata_tags"), tmp_path / "b.mov")
    with av.open(tmp_path / "b.mov") as file:
        assert set(file.metadata["creation_time"].split(";")) == {notes["creation_time"]}
        assert file.streams.video[0].metadata["creation_time"] == notes["creation_time"]
    header = (tmp_path / "b.mov").read_bytes().partition(b"mvhd")[2]
    assert int.from_bytes(header[4:8]) == 3_797_824_089  # seconds since 1904


def test_sound_that_was_trimmed_away_stays_away(tmp_path):
    with av.open(make_clip(tmp_path / "a.mp4", range(30))) as whole, av.open(tmp_path / "cut.mp4", "w") as cut:
        copies = [cut.add_stream_from_template(stream) for stream in whole.streams]
        for packet in (each for each in whole.demux() if each.size):
            trimmed = round(Fraction(20 * 1001, 24000) / packet.time_base)
            packet.pts, packet.dts = packet.pts - trimmed, packet.dts - trimmed
            packet.stream = copies[packet.stream.index]
            cut.mux(packet)
    copy(tmp_path / "cut.mp4", tmp_path / "b.ts")
    assert len(decoded(tmp_path / "b.ts")) == 10
    assert 0 <= times(tmp_path / "b.ts")[0] - sound(tmp_path / "b.ts")[0][0] <= 0.1
    copy(tmp_path / "cut.mp4", tmp_path / "b.mkv")
    assert (
        len({sum(each.samples for each in av.open(tmp_path / name).decode(audio=0)) for name in ("cut.mp4", "b.mkv")})
        == 1
    )


def test_the_container_that_is_advised_for_a_sound_holds_it(tmp_path):
    source = make_clip(tmp_path / "in.mov", sound="pcm_alaw")
    with pytest.raises(UnsmearError, match=r"pcm_alaw sound: name a \.mov file"):
        copy(source, tmp_path / "out.mkv")
    copy(source, tmp_path / "out.mov")
    assert sound(tmp_path / "out.mov") == sound(source)


def test_a_live_recording_s_frames_are_counted(tmp_path):
    source = make_clip(tmp_path / "a.webm", range(23), codec="libvpx", sound=None, options={"live": "1"})
    with av.open(source) as file:
        assert file.duration is None
    assert open_video(source).frame_count == 23


def test_a_fragmented_recording_s_frames_are_counted(tmp_path):
    source = make_clip(tmp_path / "a.mp4", range(40), sound=None, options={"movflags": "frag_keyframe"}, gop_size=10)
    assert open_video(source).frame_count == 40


def test_what_the_container_crops_stays_hidden(tmp_path):
    data = bytearray(make_clip(source := tmp_path / "a.mov", sound=None).read_bytes())
    whole, at = images(source), data.rindex(b"avcC") - 4
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        start = data.rindex(name, 0, at) - 4
        struct.pack_into(">I", data, start, struct.unpack_from(">I", data, start)[0] + 40)
    data[at:at] = struct.pack(">I4s8i", 40, b"clap", 40, 1, 20, 1, 0, 1, 0, 1)
    source.write_bytes(data)
    assert torch.equal(images(source), whole[..., 6:26, 4:44])


def test_sound_that_was_off_and_xmp_are_reported(tmp_path):
    data = bytearray(make_clip(source := tmp_path / "a.mp4").read_bytes())
    data[data.rindex(b"tkhd") + 7] = 0
    source.write_bytes(
        data + struct.pack(">I4s", 28, b"uuid") + bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + b"<x/>"
    )
    sound_loss, xmp_loss = copy(source, tmp_path / "b.mp4")
    assert ("switched off" in sound_loss, "xmp" in xmp_loss) == (True, True)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize(("switched_off", "sounds"), [([bytes.rindex], 0), ([bytes.index, bytes.rindex], 1), ([], 1)])
def test_sound_that_was_off_is_not_heard_again(tmp_path, suffix, switched_off, sounds):
    data = bytearray(whole := make_clip(source := tmp_path / "a.mp4").read_bytes())
    for find in switched_off:
        data[find(whole, b"tkhd") + 7] = 0
    source.write_bytes(data)
    copy(source, target := tmp_path / f"b{suffix}")
    with av.open(target) as written:
        assert len(written.streams.audio) == sounds


@pytest.mark.parametrize("suffix", [".mov", ".mp4"])
def test_a_timecode_survives_or_is_named(tmp_path, suffix):
    with av.open(make_clip(tmp_path / "plain.mov", sound=None)) as plain, av.open(tmp_path / "a.mov", "w") as timed:
        stream = timed.add_stream_from_template(plain.streams[0])
        stream.metadata["timecode"] = "10:20:30:04"
        stream.codec_context.framerate = FILM
        for packet in plain.demux():
            packet.stream = stream
            timed.mux(packet if packet.size else [])
    assert copy(tmp_path / "a.mov", tmp_path / f"b{suffix}") == []
    with av.open(tmp_path / f"b{suffix}") as written:
        assert written.streams.video[0].metadata["timecode"] == "10:20:30:04"
    assert "timecode 10:20:30:04" in copy(tmp_path / f"b{suffix}", tmp_path / "c.ts")[-1]


def joined(path, *ticks, sound):
    parts = (make_clip(path, each, sound=sound).read_bytes() for each in ticks)
    data, counts = bytearray(b"".join(parts)), {}
    for at in range(0, len(data), 188):  # as one recorder would number its packets
        stream = (data[at + 1] & 31, data[at + 2])
        counts[stream] = counts.get(stream, -1) + bool(data[at + 3] & 16)
        data[at + 3] = data[at + 3] & 240 | counts[stream] & 15
    path.write_bytes(data)
    return path


def test_sound_that_overlaps_at_a_join_is_played_once(tmp_path):
    source = joined(tmp_path / "a.ts", range(12), range(12, 24), sound="aac")  # both parts' sound begins at 0
    assert "sound that overlapped at a join was left out" in copy(source, tmp_path / "b.mp4")
    assert len(times(tmp_path / "b.mp4")) == 24


@pytest.mark.parametrize(("source", "codec", "target"), [("a.mkv", "flac", "b.mov"), ("a.ts", "aac", "b.avi")])
def test_sound_that_a_muxer_would_refuse_late_is_named(tmp_path, source, codec, target):
    with pytest.raises(UnsmearError, match=f"cannot hold its {codec} sound: name an .mkv file"):
        copy(make_clip(tmp_path / source, sound=codec), tmp_path / target)


def test_a_clock_that_starts_again_ends_the_video(tmp_path):
    joined(tmp_path / "a.ts", range(99, 111), range(12), sound=None)
    with pytest.raises(DamagedVideo, match="clock starts again after 12 frames"):
        copy(tmp_path / "a.ts", tmp_path / "b.mp4")
    assert len(times(tmp_path / "b.mp4")) == 12


def test_a_pause_is_no_clock_reset(tmp_path):
    frames = [Frame(torch.zeros(3, 16, 16), Fraction(at, 25), Fraction(3 if at == 1 else 1 / FILM)) for at in range(5)]
    write_video(tmp_path / "a.mkv", frames)  # B-frames can leave a pause's length on an earlier frame
    assert len(times(tmp_path / "a.mkv")) == 5


def test_mpeg_ts_keeps_a_camcorder_s_sound_and_refuses_what_it_would_hide(tmp_path):
    source = make_clip(tmp_path / "a.m2ts", sound="pcm_bluray")
    copy(source, tmp_path / "b.MTS")
    assert sound(tmp_path / "b.MTS") == sound(source)
    with pytest.raises(UnsmearError, match="cannot hold its flac sound"):
        copy(make_clip(tmp_path / "a.mkv", sound="flac"), tmp_path / "b.ts")


def test_an_avi_with_many_ticks_a_frame_is_whole(tmp_path):
    source = make_clip(tmp_path / "a.mov", range(0, 720, 24), Fraction(1, 600), codec="mpeg4", sound=None)
    with av.open(source) as original, av.open(tmp_path / "a.avi", "w") as remuxed:
        stream = remuxed.add_stream_from_template(original.streams[0])
        stream.time_base = Fraction(1, 600)
        for packet in (each for each in original.demux() if each.size):
            packet.stream = stream
            remuxed.mux(packet)
    assert len(images(tmp_path / "a.avi")) == 30
