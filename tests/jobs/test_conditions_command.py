import xml.etree.ElementTree as ET
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image

import unsmear
from unsmear import MotionField
from unsmear.data.layouts import find_pairs
from unsmear.jobs.condition_plot import histograms
from unsmear.media.video import Frame
from unsmear.media.video_output import write_video


def save(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.*"))


def motion(path):
    return MotionField.load(path).displacement.flatten(1).median(1).values.tolist()


@pytest.fixture(scope="module")
def frames(photo):
    """The scene moves 2 px to the left in each."""
    return [photo[200:264, 280 + 2 * index : 360 + 2 * index] for index in range(7)]


@pytest.fixture
def gopro_all(frames, tmp_path):
    for number, frame in enumerate(frames, 1):
        save(frame, tmp_path / f"all/train/GOPR0001_03_00/{number:06d}.png")
    return tmp_path / "all"


def test_gopro_all_gives_the_papers_blur_sharp_frame_and_condition(cli, gopro_all, frames, tmp_path):
    out = tmp_path / "out"
    assert cli("conditions", gopro_all, "-o", out, "--no-refine").code == 0
    assert names(out / "conditions") == [f"train/GOPR0001_03_00/00000{number}.npy" for number in (1, 2)]
    blur, sharp = (np.asarray(Image.open(out / side / "train/GOPR0001_03_00/000002.png")) for side in ("blur", "sharp"))
    assert np.array_equal(sharp, frames[4])
    assert np.array_equal(blur, np.mean(frames[3:6], 0).round())
    assert motion(out / "conditions/train/GOPR0001_03_00/000002.npy") == pytest.approx([-4, 0], abs=0.2)

    again = cli("conditions", gopro_all, "-o", out)
    assert (again.code, again.err.count("exists and was kept")) == (1, 2)


def test_an_interrupted_exposure_is_finished_and_another_picture_is_kept(cli, gopro_all, frames, tmp_path):
    words = ["conditions", gopro_all, "-o", out := tmp_path / "out", "--no-refine"]
    cli(*words)
    for condition in list(out.rglob("*.npy")):
        condition.unlink()
    save(frames[0], theirs := out / "blur/train/GOPR0001_03_00/000002.png")
    assert f"{theirs} exists and was kept" in cli(*words).err
    assert names(out / "conditions") == ["train/GOPR0001_03_00/000001.npy"]
    assert np.array_equal(Image.open(theirs), frames[0])


def test_exposures_can_follow_a_published_set(gopro_all, frames, tmp_path):
    for side in ("blur", "sharp"):
        for name, index in (("000040", 0), ("000041", 3)):  # the first has no frames before it
            save(frames[index], tmp_path / f"large/train/GOPR0001_03_00/{side}/{name}.png")
    unsmear.make_conditions(gopro_all, tmp_path / "out", like=tmp_path / "large")
    assert names(tmp_path / "out/conditions") == ["train/GOPR0001_03_00/000041.npy"]
    assert np.array_equal(Image.open(tmp_path / "out/sharp/train/GOPR0001_03_00/000041.png"), frames[3])


def test_exposures_that_are_not_the_set_s_are_told(gopro_all, frames, tmp_path):
    save(frames[3], tmp_path / "large/GOPR0001_03_00/sharp/1.png")
    save(np.mean(frames, 0).round().astype("u1"), tmp_path / "large/GOPR0001_03_00/blur/1.png")
    for count in (3, 7):
        [made] = unsmear.make_conditions(gopro_all, tmp_path / f"{count}", like=tmp_path / "large", frames=count)
        assert ["check --frames" in loss for loss in made.losses] == [True] * (count == 3)
    (tmp_path / "large/GOPR0001_03_00").rename(tmp_path / "large/other")
    [failed] = unsmear.make_conditions(gopro_all, tmp_path / "out", like=tmp_path / "large")
    assert "no clip called GOPR0001_03_00" in failed.error


def test_frames_that_lie_far_apart_are_told(photo, tmp_path):
    for number in range(3):
        save(photo[100:292, 100 + 24 * number : 356 + 24 * number], tmp_path / f"clip/{number}.png")
    [made] = unsmear.make_conditions(tmp_path / "clip", tmp_path / "out", frames=3, refine=False)
    assert "successive frames?" in made.losses[0]


def test_the_pairs_of_every_split_get_a_condition(frames, tmp_path):
    for split, side in product(["train", "val", "test"], ["blur", "sharp"]):
        save(frames[0], tmp_path / f"set/{split}/{side}/a.png")
    unsmear.make_conditions(tmp_path / "set", tmp_path / "out", random=True)
    assert names(tmp_path / "out") == ["test/a.npy", "train/a.npy", "val/a.npy"]


def test_a_video_gives_the_whole_streak(frames, tmp_path):
    tick = Fraction(1, 240)
    timed = (Frame(torch.tensor(x).permute(2, 0, 1) / 255, index * tick, tick) for index, x in enumerate(frames))
    write_video(tmp_path / "fast.mkv", timed, None)
    [outcome] = unsmear.make_conditions(tmp_path / "fast.mkv", tmp_path / "out", frames=5)
    assert motion(outcome.target) == pytest.approx([-10, 0], abs=0.6)


def test_raft_runs_from_a_file_of_torchvisions_weights(frames, tmp_path):
    from torchvision.models.optical_flow import raft_large

    from unsmear.models.raft import Raft

    net = raft_large()
    head = net.update_block.flow_head.conv2  # made to answer one step of 1/8 px right, at an eighth of the size
    head.weight.data.zero_()
    head.bias.data = torch.tensor([1 / 64, 0])
    torch.save(net.state_dict(), tmp_path / "raft.pth")
    flow = Raft(tmp_path / "raft.pth", torch.device("cpu"))(torch.rand(1, 1, 40, 51), torch.rand(1, 1, 40, 51))
    assert (flow.shape, flow[0, :, 20, 25].tolist()) == ((1, 2, 40, 51), pytest.approx([20 / 8, 0], abs=1e-3))

    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pth")
    with pytest.raises(unsmear.UnsmearError, match="raft_large"):
        Raft(tmp_path / "other.pth", torch.device("cpu"))


def test_pairs_are_fitted_and_a_bad_one_stops_no_other(cli, photo, streaked, tmp_path):
    for name in ("a", "b"):
        save(photo[200:264, 280:360], tmp_path / f"pairs/sharp/{name}.png")
    save(streaked[200:264, 280:360], tmp_path / "pairs/blur/b.png")
    (tmp_path / "pairs/blur/a.png").write_bytes(b"not a picture")
    done = cli("conditions", tmp_path / "pairs", "-o", tmp_path / "out", "--plot", tmp_path / "set.svg")
    assert (done.code, "a.png" in done.err, names(tmp_path / "out")) == (1, True, ["b.npy"])
    assert np.abs(motion(tmp_path / "out/b.npy")) == pytest.approx([11, 0], abs=0.4)
    assert len(ET.parse(tmp_path / "set.svg").findall("{*}polygon")) == 36


def test_sharp_pictures_get_random_fields_of_their_size(cli, photo, tmp_path):
    for name in ("a", "b"):
        save(photo[:30, :50], tmp_path / f"sharp/{name}.jpg")
    assert "ask for random" in cli("conditions", tmp_path / "sharp", "-o", tmp_path / "out").err
    assert cli("conditions", tmp_path / "sharp", "-o", tmp_path / "out", "--random").code == 0
    a, b = (np.load(tmp_path / f"out/{name}.npy") for name in "ab")
    assert (a.shape, a.dtype, np.array_equal(a, b)) == ((3, 30, 50), np.float32, False)


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["--frames", 4], 2, "frames must be odd"),
        (["--frames", 9], 1, "no run of 9 frames"),
        (["--flow", "other"], 2, "flow must be"),
        (["--random", "--linear"], 2, "apply to video"),
        (["--plot", "set.png"], 2, ".svg"),
    ],
)
def test_impossible_requests_write_nothing(cli, gopro_all, tmp_path, words, code, message):
    done = cli("conditions", gopro_all, "-o", tmp_path / "out", *words)
    assert (done.code, message in done.err, (tmp_path / "out").exists()) == (code, True, False)


def test_the_chart_counts_directions_as_displayed_and_leaves_still_pixels_out():
    displacement = torch.zeros(2, 2, 4)
    displacement[1, 0] = -10  # the top row moves up
    directions, magnitudes = histograms([MotionField.from_displacement(displacement)])
    assert (directions[9], magnitudes[0], magnitudes[3]) == (1, 0.5, 0.5)


def test_exposures_never_replace_their_own_frames_or_the_set_they_follow(cli, gopro_all, frames, tmp_path):
    for number, frame in enumerate(frames, 1):
        save(frame, tmp_path / f"data/sharp/clip/{number:06d}.png")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/clip").symlink_to(tmp_path / "data/sharp/clip")
    for source in ("data/sharp", "links"):
        done = cli("conditions", tmp_path / source, "-o", tmp_path / "data", "--frames", 3, "--overwrite")
        assert (done.code, "must lie apart" in done.err) == (2, True)
    assert np.array_equal(Image.open(tmp_path / "data/sharp/clip/000001.png"), frames[0])

    for side in ("blur", "sharp"):
        save(frames[3], real := tmp_path / f"real/{side}/train/GOPR0001_03_00/000001.png")
    assert cli("conditions", gopro_all, "-o", tmp_path / "real", "--like", tmp_path / "real", "--overwrite").code == 2
    assert np.array_equal(Image.open(tmp_path / "real/blur" / real.relative_to(tmp_path / "real/sharp")), frames[3])


def test_deep_frames_keep_their_depth(frames, tmp_path):
    deep = [frame[..., 1] * np.uint16(250) for frame in frames[:3]]
    for number, frame in enumerate(deep):
        save(frame, tmp_path / f"clip/{number}.png")
    unsmear.make_conditions(tmp_path / "clip", tmp_path / "out", frames=3, refine=False)
    assert np.array_equal(Image.open(tmp_path / "out/sharp/clip/000001.png"), deep[1])


def test_a_wrong_condition_is_named(cli, tmp_path):
    np.save(tmp_path / "flow.npy", np.zeros((2, 4, 4)))
    assert "flow.npy: field must be" in cli("conditions", tmp_path, "--plot", tmp_path / "set.svg").err


@pytest.mark.parametrize("clip", ["train_sharp/000", "sharp/street", "street.mp4", "input.mp4"])
def test_exposures_make_a_set_of_pairs_that_another_run_can_follow(frames, tmp_path, clip):
    if clip.endswith(".mp4"):
        pictures = (torch.tensor(frame).permute(2, 0, 1) / 255 for frame in frames)
        write_video(
            tmp_path / "all" / clip, (Frame(x, Fraction(i, 25), Fraction(1, 25)) for i, x in enumerate(pictures))
        )
    else:
        for number, frame in enumerate(frames):
            save(frame, tmp_path / f"all/{clip}/{number}.png")
    source = tmp_path / "all" / (clip if clip == "input.mp4" else "")  # its stem alone would mark a side
    unsmear.make_conditions(source, tmp_path / "one", frames=3, refine=False)
    assert len(find_pairs(tmp_path / "one", "train").pairs) == 2
    unsmear.make_conditions(source, tmp_path / "two", frames=3, refine=False, like=tmp_path / "one")
    assert names(tmp_path / "two") == names(tmp_path / "one")


def test_exposures_that_an_earlier_run_left_are_named_and_kept(cli, gopro_all, tmp_path):
    words = "conditions", gopro_all, "-o", tmp_path / "out", "--no-refine", "--overwrite"
    assert [cli(*words).err for _ in range(2)] == ["", ""]
    done = cli(*words, "--frames", 7)
    assert (done.code, len(done.out.splitlines()), len(names(tmp_path / "out"))) == (0, 1, 6)
    assert "1 exposures of an earlier run remain" in done.err
    assert done.err.endswith(": train/GOPR0001_03_00/000002\n")


def test_a_chart_alone_names_the_options_that_it_ignores(cli, tmp_path):
    MotionField.from_displacement(torch.ones(2, 4, 4)).save(tmp_path / "a.npy")
    words = "conditions", tmp_path, "--plot", tmp_path / "set.svg", "--overwrite"
    assert cli(*words).err == ""
    done = cli(*words, "--random", "--frames", 4, "--flow", "other", "--no-refine")
    assert (done.code, done.err) == (0, "warning: ignored without -o: --random, --frames, --flow, --no-refine\n")
