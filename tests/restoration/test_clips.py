from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import cv2
import numpy as np
import pytest
import torch
from footage import psnr, through_air
from PIL import Image, ImageDraw, ImageFont

from unsmear.restoration.bars import between_bars
from unsmear.restoration.shimmer import REACH, shimmers, still_shimmer
from unsmear.restoration.still import Restorer
from unsmear.restoration.video import restore_frames


@pytest.fixture(scope="module")
def view(photo):
    return lambda x=200, y=150: (photo[y : y + 95, x : x + 126] / 255).astype("f")


def tensors(frames):
    return [torch.from_numpy(frame).permute(2, 0, 1).contiguous() for frame in frames]


def arrays(frames):
    return np.stack([frame.permute(1, 2, 0).numpy() for frame in frames])


def change(frames):
    return np.abs(np.diff(frames, axis=0)).mean()


def test_a_static_scene_is_stilled_and_every_frame_is_sharper_than_the_mean(view):
    frames = through_air([view()] * 18)
    restorer = Restorer("turbulence").held(torch.stack(tensors(frames)))
    restored = arrays(restore_frames(tensors(frames), restorer, shimmering=True))
    assert change(restored) < change(frames) / 4
    mean = np.mean(frames, 0)
    assert min(change(frame) for frame in restored) > change(mean)  # from row to row, which is sharpness
    assert psnr(restored, view()) > psnr(mean, view())


@pytest.mark.parametrize("speed", [0.6, 5])
def test_a_pan_is_kept_and_its_shimmer_removed(view, speed):
    scenes = [view(170 + round(speed * step), 150 + round(speed * step / 3)) for step in range(18)]
    frames = through_air(scenes)
    assert psnr(arrays(still_shimmer(tensors(frames))), scenes) > psnr(frames, scenes) + 1


def test_frames_that_are_shown_twice_are_stilled_as_well(view):
    frames = through_air([view()] * 18, noise=0.03)
    once, twice = (arrays(still_shimmer(tensors(np.repeat(frames, times, 0)))) for times in (1, 2))
    assert change(twice[::2]) < 2.5 * change(once)


@pytest.mark.parametrize("bars", [((30, 30), (0, 0), (0, 0)), ((0, 0), (40, 41), (0, 0))])
def test_a_pan_between_black_bars_is_stilled_as_if_they_were_not_there(view, bars):
    scenes = [view(170 + 2 * step, 150 + step) for step in range(12)]
    bare = through_air([0.3 + scene / 3 for scene in scenes], noise=0.002)
    frames = tensors([np.pad(frame, bars) for frame in bare])
    stilled = arrays(between_bars(still_shimmer, frames[::3])(frames))
    (top, _), (left, _), _ = bars
    assert psnr(stilled[:, top:, left:][:, 8:87, 8:118], arrays(still_shimmer(tensors(bare)))[:, 8:87, 8:118]) > 45
    assert not stilled[:, :top].any() and not stilled[:, :, :left].any()


def test_a_shot_that_fills_the_frame_between_barred_ones_is_stilled_whole(view):
    barred = tensors([np.pad(view()[20:-20], ((20, 20), (0, 0), (0, 0)))] * 2)
    whole = tensors(through_air([view(300, 100)] * 6))
    stilled = arrays(between_bars(still_shimmer, barred)([*barred, *whole, *barred]))
    np.testing.assert_array_equal(stilled[2:8], arrays(still_shimmer(whole)))


@pytest.mark.parametrize("radius", [20, 45, 59])
def test_the_night_around_the_moon_is_not_taken_for_bars(radius):
    moon = np.hypot(*np.indices((120, 160)) - np.array([59.5, 79.5])[:, None, None]) < radius
    assert between_bars(still_shimmer, [torch.from_numpy(moon).float()[None]]) is still_shimmer


def test_half_strength_does_not_double_a_shaking_picture(view):
    frames = [view(200 + 2 * (-1) ** step, 150) for step in range(10)]
    restorer = Restorer("turbulence", strength=0.5, scale=1).held(tensors(frames)[0][None])
    restored = arrays(restore_frames(tensors(frames), restorer, shimmering=True))
    assert psnr(restored[4:6, :, 8:-8], [view(x, 150)[:, 8:-8] for x in (201, 199)]) > 35


def test_nothing_crosses_a_cut(view):
    first, second = (through_air([scene] * 6) for scene in (view(), view(400, 250)))
    whole = arrays(still_shimmer(tensors([*first, np.zeros_like(view()), *second])))
    np.testing.assert_array_equal(whole[:6], arrays(still_shimmer(tensors(first))))
    np.testing.assert_array_equal(whole[7:], arrays(still_shimmer(tensors(second))))
    assert not whole[6].any()


@pytest.mark.parametrize("speed", [2, 5])
def test_a_moving_thing_stays_where_it_is_and_leaves_no_ghost(view, speed):
    scenes = [view() for _ in range(17)]
    for step, scene in enumerate(scenes):
        scene[40:52, 10 + speed * step :][:, :16] = (0.1, 0.5, 0.9)
    frames = through_air(scenes, tilt=0.5)
    stilled = arrays(still_shimmer(tensors(frames)))[8]

    def blue(frame):
        return (frame[..., 2] - frame[..., 0] - (view()[..., 2] - view()[..., 0]))[43:49].mean(0)

    left = 10 + 8 * speed
    inside, trail = np.s_[left + 2 : left + 14], np.r_[left - 16 : left - 5, left + 21 : left + 32]
    assert blue(stilled)[inside].mean() > 0.97 * blue(frames[8])[inside].mean()
    assert blue(stilled)[trail].mean() < 0.03 * blue(stilled)[inside].mean()


def test_a_static_scene_with_motion_blur_gains_no_flicker(patch):
    noisy = (patch / 255 + np.random.default_rng(0).normal(0, 0.004, (12, *patch.shape))).astype("f").clip(0, 1)
    restorer = Restorer("motion")
    restored = arrays(restore_frames(tensors(noisy), restorer, shimmering=False))
    one_by_one = arrays(restorer(torch.stack(tensors(noisy))))
    assert change(restored) < min(change(noisy), change(one_by_one) / 2)
    assert psnr(restored, one_by_one) > 40


def test_steadying_does_not_lag_behind_motion(streaked):
    frames = tensors([(streaked[200:248, x : x + 64] / 255).astype("f") for x in range(300, 318, 3)])
    restorer = Restorer("motion")
    assert psnr(arrays(restore_frames(frames, restorer, shimmering=False)), arrays(restorer(torch.stack(frames)))) > 45


def test_steadying_does_not_soften_a_faint_scene_that_pans(streaked):
    frames = tensors([(0.45 + streaked[200:264, x : x + 96] / 2550).astype("f") for x in range(300, 308)])
    restorer = Restorer("motion", scale=1)
    np.testing.assert_allclose(
        arrays(restore_frames(frames, restorer, shimmering=False)), arrays(restorer(torch.stack(frames))), atol=1e-3
    )


def test_a_passing_thing_does_not_bring_flicker_to_the_rest(view):
    scenes = np.stack([cv2.blur(view(), (9, 1))] * 12)
    for step, scene in enumerate(scenes):
        scene[60:90, 10 + 2 * step :][:, :30] = 1
    noisy = (scenes + np.random.default_rng(0).normal(0, 0.006, scenes.shape)).astype("f").clip(0, 1)
    restored = arrays(restore_frames(tensors(noisy), Restorer("motion", scale=1), shimmering=False))
    one_by_one = arrays(Restorer("motion", scale=1)(torch.stack(tensors(noisy))))
    assert change(restored[4:, :45]) < change(one_by_one[4:, :45]) / 2


def test_a_slight_strength_steadies_only_slightly(patch):
    noisy = (patch / 255 + np.random.default_rng(0).normal(0, 0.006, (6, *patch.shape))).astype("f").clip(0, 1)
    restored = arrays(restore_frames(tensors(noisy), Restorer("motion", strength=0.01), shimmering=False))
    assert np.abs(restored - noisy).mean() < 0.1 / 255


def test_a_slow_sway_does_not_become_twitches(view):
    scenes = [view(200 + round(3 * np.sin(step * 2 * np.pi / 15)), 150) for step in range(30)]
    greys = arrays(still_shimmer(tensors(scenes))).mean(3)
    path = [cv2.findTransformECC(greys[0], grey, np.eye(2, 3, dtype="f"), cv2.MOTION_TRANSLATION)[1] for grey in greys]
    assert np.diff(np.array(path)[:, 0, 2], 2).std() < 0.25


def test_a_pan_does_not_begin_before_the_camera_moves(view):
    frames = [view(170 + 8 * max(0, step - 9), 150) for step in range(18)]
    assert psnr(arrays(still_shimmer(tensors(frames)))[8], frames[8]) > 34


def test_a_slow_pan_does_not_begin_early_in_a_wide_frame(photo):
    strip = np.tile(photo[150:214] / np.float32(255), (1, 3, 1))
    frames = [strip[:, 3 * max(0, step - 9) :][:, :1280] for step in range(18)]
    assert psnr(arrays(still_shimmer(tensors(frames)))[8], frames[8]) > 34


def test_shimmer_is_told_from_camera_shake(view):
    assert shimmers(tensors(through_air([view()] * 3)))
    assert not shimmers(tensors([view(200, 150), view(205, 147), view(201, 152)]))


def test_threads_change_neither_the_frames_nor_torchs_own_number(view):
    frames, usual = [*through_air([view()] * 7), *through_air([1 - view()[::-1]] * 3)], torch.get_num_threads()
    np.testing.assert_allclose(*(arrays(still_shimmer(tensors(frames), threads)) for threads in (3, 1)), atol=1e-6)
    with ThreadPoolExecutor() as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == usual


@pytest.mark.parametrize("cells", [1, 250])
def test_merging_in_bands_leaves_no_seams(view, monkeypatch, cells):
    frames = tensors(through_air([view(170 + 5 * step, 150 + 3 * step) for step in range(10)]))
    whole = arrays(still_shimmer(frames))
    monkeypatch.setattr("unsmear.restoration.shimmer._CELLS_AT_ONCE", cells)
    np.testing.assert_allclose(arrays(still_shimmer(frames)), whole, atol=1e-5)


def test_an_endless_clip_is_read_only_a_window_ahead(view):
    read = count()
    [frame] = tensors([view()[:9, :13]])
    assert len(list(islice(still_shimmer(frame for _ in read), 3))) == 3
    assert next(read) == 3 + 2 * REACH


def test_a_burnt_in_counter_shows_each_frames_own_digits(view):
    frames, font = through_air([view()] * 17), ImageFont.load_default(14)
    for number, frame in enumerate(frames):
        ink = Image.new("L", (126, 95))
        ImageDraw.Draw(ink).text((6, 6), f"12:00 {1230 + number}", 255, font)
        frame += (1 - frame) * np.asarray(ink)[..., None] / 255
    stilled, frames = arrays(still_shimmer(tensors(frames))), np.stack(frames)
    assert np.abs(stilled - frames)[:, 9:21, 6:80].max() < 0.2
    assert change(stilled[:, 40:]) < change(frames[:, 40:]) / 3


def test_a_reticle_or_a_sharp_scene_in_mild_shimmer_is_not_taken_for_a_clock(view):
    aimed = np.stack(through_air([view()] * 17))
    aimed[:, 47], aimed[:, :, 63] = 1, 1
    moves = np.random.default_rng(0).normal(0, 0.15, (17, 2))
    texture = cv2.GaussianBlur(np.random.default_rng(1).random((95, 126, 3), "f").round(), (0, 0), 0.7)
    sharp = [cv2.warpAffine(texture, np.column_stack([np.eye(2), move]), (126, 95), None, 2, 4) for move in moves]
    for frames in aimed, sharp:
        assert change(arrays(still_shimmer(tensors(frames)))[4:-4]) < change(frames) / 3


def test_black_bars_do_not_hide_shimmer(view):
    frames = [0.6 + frame / 10 for frame in through_air([view()] * 3, tilt=0.5, noise=0.002)]
    assert shimmers(tensors(np.pad(frames, ((0, 0), (30, 30), (30, 30), (0, 0)))))
    assert not shimmers(torch.zeros(3, 3, 20, 20))
