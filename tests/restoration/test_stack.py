import tracemalloc

import cv2
import numpy as np
import pytest
import torch
from footage import psnr, through_air, write_ser
from PIL import Image, ImageSequence

import unsmear
from unsmear.media.burst import burst_of
from unsmear.media.picture import Picture
from unsmear.restoration.survey import survey


@pytest.fixture(scope="module")
def scene(photo):
    return (photo[120:320, 150:400] / 255).astype("f")


@pytest.fixture(scope="module")
def frames(scene):
    return through_air([scene[40:137, 50:179]] * 12)


def planet(x, y, size=(120, 160), radius=15):
    """A banded disc with a spot, on black."""
    down, across = np.indices(size) - np.array([y, x])[:, None, None]
    surface = 0.55 + 0.2 * np.sin(down * 0.6) - 0.3 * np.exp(-((across - 5) ** 2 + (down + 3) ** 2) / 12)
    return (surface * np.clip(radius + 0.5 - np.hypot(across, down), 0, 1))[..., None].astype("f")


def test_the_stack_beats_the_best_frame_and_the_mean(scene, frames):
    truth = scene[40:137, 50:179]
    rival = max(psnr(picture, truth) for picture in [*frames, np.mean(frames, 0)])
    fused = psnr(unsmear.stack(frames, restore=False), truth)
    assert fused > rival + 0.3
    assert psnr(unsmear.stack(frames), truth) > fused + 0.5


@pytest.mark.parametrize("seed", range(3))
def test_a_star_gains_no_light_or_companion(seed):
    distance = np.hypot(*(np.indices((200, 280)) - np.array([100, 140])[:, None, None]))
    stars = [0.01 + 2 / spread * np.exp(-(distance**2) / 2 / spread)[..., None] for spread in np.linspace(2, 6, 24)]
    still = unsmear.stack(through_air(stars, seed, noise=0.004), restore=False)[..., 0] - 0.01
    assert still[distance < 12].sum() == pytest.approx(4 * np.pi, rel=0.1)
    assert still[distance > 6].max() < 0.04 * still.max()


def test_drift_and_bad_frames_leave_no_trace(scene):
    drift = [(2 * step, -step) for step in range(-9, 10, 2)]
    good = through_air([scene[40 + dy : 137 + dy, 50 + dx : 179 + dx] for dx, dy in drift])
    torn = good[3] * (np.arange(97) < 40)[:, None, None]
    bad = [np.zeros_like(good[0]), np.random.default_rng(0).random(good[0].shape, "f"), torn, good[0][:50]]
    with pytest.warns(UserWarning) as caught:
        still = unsmear.stack(bad + good, restore=False)
    assert {str(warning.message) for warning in caught} == {
        "1 dropped: black or blank",
        "2 dropped: unlike the rest",
        "1 dropped: of another size or colour",
    }
    steady = through_air([scene[40:137, 50:179]] * 10)
    assert psnr(still, scene[40:137, 50:179]) > psnr(np.mean(steady, 0), scene[40:137, 50:179])


def test_a_small_dim_drifting_planet_that_leaves_the_frame(tmp_path):
    places = [(80 + 3 * step, 60 - step) for step in range(-15, 16, 2)]
    capture = np.stack(through_air([planet(*at) for at in [*places, (152, 50), (158, 50)]], noise=0.03))
    capture[5] = capture[10] = 0
    path = write_ser(tmp_path / "mars.ser", (capture * 4095).astype("<u2"))  # 12 bits, stated as 16
    stacked = unsmear.stack_file(path)
    assert stacked.frames == 14 and stacked.dropped["black or blank"] == 2 and stacked.dropped["cut off"] >= 1
    still = cv2.imread(str(tmp_path / "mars.stacked.png"), cv2.IMREAD_UNCHANGED)
    assert still.dtype == np.uint16

    def score(picture, x, y):
        around = np.s_[y - 20 : y + 20, x - 20 : x + 20]
        return psnr(picture[around], planet(x, y)[around])

    best_frame = max(score(frame, *at) for frame, at in zip(capture, places, strict=False))
    assert score(still[..., None] / 4095, 80, 60) > max(best_frame, score(capture.mean(0), 80, 60)) + 1


def test_crop_follows_the_target_from_the_first_frame():
    capture = through_air([planet(30 + 9 * step, 40 + 3 * step) for step in range(10)], tilt=0.3)
    assert psnr(unsmear.stack(capture, crop=(10, 18, 41, 45), restore=False), planet(20, 22, (45, 41))) > 27


def test_keep_takes_the_sharpest(scene):
    sharp = scene[:80, :100]
    soft = cv2.GaussianBlur(sharp, (0, 0), 2)
    mixed = [soft, soft, sharp, soft, soft, soft, sharp, soft]
    assert psnr(unsmear.stack(mixed, keep=25, restore=False), sharp) > 50
    assert psnr(np.mean(mixed, 0), sharp) + 2 < psnr(unsmear.stack(mixed, restore=False), sharp) < 50


def test_each_part_favours_the_frames_that_are_sharp_there(photo):
    sharp = (photo[100:200, 100:420] / 255).astype("f")
    soft = cv2.GaussianBlur(sharp, (0, 0), 2)
    halves = [np.hstack([sharp[:, :160], soft[:, 160:]]), np.hstack([soft[:, :160], sharp[:, 160:]])]
    assert psnr(unsmear.stack(halves, restore=False), sharp) > psnr(np.mean(halves, 0), sharp) + 2


def test_lucky_patches_may_be_small(photo):
    sharp = (photo[100:260, 100:420] / 255).astype("f")
    soft, (down, across) = cv2.GaussianBlur(sharp, (0, 0), 2), np.indices(sharp.shape[:2])[..., None] // 32
    frames = [np.where((down + across) % 2 == turn, sharp, soft) for turn in (0, 1)]
    assert psnr(unsmear.stack(frames, restore=False), sharp) > psnr(np.mean(frames, 0), sharp) + 1


def test_one_very_lucky_frame_stands_out(photo):
    sharp = (photo[100:260, 100:420] / 255).astype("f")
    frames = [cv2.GaussianBlur(sharp, (0, 0), sigma) for sigma in [0.7] + [3.5] * 15]
    assert psnr(unsmear.stack(frames, restore=False), sharp) > psnr(np.mean(frames, 0), sharp) + 2


@pytest.mark.parametrize("count", [4, 24])
def test_a_passing_bird_is_not_taken_for_lucky_detail(scene, count):
    view = scene[40:137, 50:179].copy()
    view[:48] = 0.7
    frames = list(through_air([view] * count))
    frames[2] = cv2.circle(frames[2].copy(), (60, 20), 3, (0.1, 0.1, 0.1), -1)
    ghost = 0.7 - unsmear.stack(frames, restore=False)[18:23, 58:63].mean()
    assert ghost < 0.5 * 0.6 / count  # half of what the plain mean leaves


def test_colours_are_aligned_only_when_they_are_apart(scene):
    true = planet(80, 60) * np.float32([1, 0.8, 0.5])
    apart = np.dstack([planet(81.5, 62.3), planet(80, 60) * 0.8, planet(79, 58) * 0.5]).astype("f")
    assert psnr(unsmear.stack([apart] * 2, restore=False), true) > 45
    assert psnr(unsmear.stack([apart] * 2, restore=False, align=False), true) < 35
    assert psnr(unsmear.stack([scene] * 2, restore=False), scene) > 60


def test_averaging_gains_levels_that_no_frame_has():
    ramp = planet(40, 30, (60, 80))[..., 0] * 60 + np.linspace(20, 22, 80)
    noisy = np.rint(ramp + np.random.default_rng(0).normal(0, 0.6, (40, 60, 80))).astype("u1")
    deep = unsmear.stack(noisy, bits=16, restore=False)
    assert deep.dtype == np.uint16 and np.abs(deep / 257 - ramp)[:, :15].mean() < 0.15  # rounding alone costs 0.25


def test_the_still_has_the_type_of_a_frame(frames):
    few = np.stack(frames[:3])
    expected = unsmear.stack(few, restore=False)
    tensor = unsmear.stack(torch.from_numpy(few).permute(0, 3, 1, 2).double(), restore=False)
    assert tensor.dtype == torch.float64 and psnr(tensor.permute(1, 2, 0), expected) > 80
    image = unsmear.stack((Image.fromarray(np.rint(frame * 255).astype("u1")) for frame in few), restore=False)
    assert image.mode == "RGB" and psnr(np.asarray(image) / 255, expected) > 40
    counts = unsmear.stack(few[..., 1].astype("d") * 3000)
    assert counts.shape == (97, 129) and counts.dtype == np.float64
    assert counts.mean() == pytest.approx(few[..., 1].mean() * 3000, rel=0.02)


@pytest.mark.parametrize("size", [(2, 3), (5, 300), (300, 7)])
def test_tiny_and_narrow_frames(photo, size):
    frame = photo[50 : 50 + size[0], 250 : 250 + size[1]]
    np.testing.assert_allclose(unsmear.stack([frame] * 3, restore=False), frame, atol=1)


@pytest.mark.parametrize(
    "setting", [{"keep": 0}, {"keep": 101}, {"bits": 12}, {"crop": (0, 0, 0, 5)}, {"crop": (100, 0, 50, 5)}]
)
def test_an_impossible_setting_is_named(frames, setting):
    with pytest.raises(unsmear.UsageError, match=next(iter(setting))):
        unsmear.stack(frames, **setting)


def test_memory_does_not_grow_with_the_frames(tmp_path, frames):
    peaks = []
    for repeats in (1, 8):
        path = write_ser(tmp_path / "a.ser", (np.stack(frames * repeats) * 65535).astype("<u2"), colour=100)
        tracemalloc.start()
        unsmear.stack(path, restore=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_pil_frames_lend_the_still_their_turn_and_profile(photo):
    frame = Image.fromarray(photo[200:264, 200:296])
    frame.info = {"exif": b"turned", "icc_profile": b"wide"}
    assert unsmear.stack([frame] * 3, restore=False).info == frame.info
    with pytest.warns(UserWarning, match="CMYK became RGB"):
        assert unsmear.stack([frame.convert("CMYK")] * 3, restore=False).info == {"exif": b"turned"}


def field_stop(frame):
    down, across = np.indices(frame.shape[:2]) - 79.5
    return frame * np.clip((76 - np.hypot(down, across)) / 3, 0, 1).astype("f")[..., None]


def bars(frame):
    return frame * (np.abs(np.arange(160) - 79.5) < 68)[:, None]


def caption(frame):
    frame = frame.copy()
    frame[4:20, 4:140] = (np.arange(136) % 6 < 2)[:, None]
    return frame


def hot_pixels(frame):
    frame = frame.copy()
    frame[50:111:30, 50:111:30] = 1
    return frame


@pytest.mark.parametrize("fixture", [field_stop, bars, caption, hot_pixels])
def test_a_faint_scene_is_followed_behind_what_is_fixed_in_the_frame(photo, fixture):
    hazy = (0.4 + photo / 1000).astype("f")
    drifting = through_air([hazy[120:280, 200 + dx : 360 + dx] for dx in range(-36, 37, 6)], noise=0.003)
    plain, behind = (unsmear.stack(each, restore=False) for each in (drifting, [fixture(x) for x in drifting]))
    assert psnr(behind[40:120, 40:120], plain[40:120, 40:120]) > 50
    if fixture in (field_stop, caption):  # these hide some of the scene in every frame
        covered = np.abs(fixture(plain) - plain) > 0.3
        assert np.median(np.abs(behind - fixture(plain))[covered]) < 0.02


def test_a_car_does_not_drag_a_sharp_steady_scene_along(photo):
    scene = (photo[120:280, 200:400] / 255).astype("f")
    frames = [scene.copy() for _ in range(11)]
    for step, frame in enumerate(frames):
        frame[130:150, 10 + 14 * step :][:, :36] = np.linspace(0, 1, 36)[:, None]
    assert psnr(unsmear.stack(frames, restore=False)[:110], scene[:110]) > 45


def test_land_under_drifting_clouds_is_not_taken_for_a_caption(photo):
    clouds = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 1, (160, 320, 1)), (0, 0), 5)[..., None] + 0.6
    frames = [clouds[:, 6 * step :][:, :200].repeat(3, 2).astype("f") for step in range(13)]
    for frame in frames:
        frame[120:] = photo[250:290, 300:500] / 255
        frame[120:, 60:100], frame[120:, 100:140] = 0.1, 0.5  # walls
    assert psnr(unsmear.stack(frames, restore=False)[130:], frames[0][130:]) > 40


def test_following_a_vehicle_through_a_still_scene_is_told(photo):
    frames = [(0.4 + photo[120:280, 200:440] / 1000).astype("f") for _ in range(11)]
    for step, frame in enumerate(frames):
        frame[100:150, 10 + 8 * step :][:, :100] = photo[250:300, 300:400] / 255
    with pytest.warns(UserWarning, match="what stood still may be a smear"):
        unsmear.stack(frames, restore=False)


def test_a_planet_that_is_mostly_out_of_view_is_stacked_and_not_the_sensor_s_pattern():
    rng = np.random.default_rng(0)
    sky = 0.05 + rng.normal(0, 0.01, (1, 160, 1))
    scan = [planet(25 + 10 * step, 60) + sky + rng.normal(0, 0.004, (120, 160, 1)) for step in range(33)]
    with pytest.warns(UserWarning, match="dropped|follows something"):
        still = unsmear.stack(scan, restore=False)
    assert (still > 0.2).sum() == pytest.approx((scan[0] > 0.2).sum(), rel=0.03)


@pytest.mark.parametrize("grain", [1, 0])
def test_a_target_that_passes_between_the_sampled_frames_is_stacked(grain):
    pattern = np.random.default_rng(0).normal(0.04, 0.004 * grain, (120, 160, 1))
    views = [planet(40 + 12 * (step - 21), 60) if 21 <= step <= 27 else 0 * pattern for step in range(100)]
    capture = [(frame + pattern).astype("f") for frame in through_air(views, noise=0.01 * grain)]
    with pytest.warns(UserWarning, match="93 dropped"):
        still = unsmear.stack(capture, restore=False)
    assert psnr(still, views[24] + 0.04) > psnr(capture[24], views[24] + 0.04)


def test_an_aircraft_that_crosses_the_sun_s_granules_is_not_the_target():
    granules = np.random.default_rng(0).normal(0.6, 0.01, (120, 160, 1)).astype("f")
    with pytest.warns(UserWarning, match="^5 dropped"):
        still = unsmear.stack([granules - planet(80, 60) * (19 <= step < 24) for step in range(60)], restore=False)
    assert psnr(still, granules) > 50


def test_a_vignette_over_a_drifting_scene_is_not_taken_for_changing_contrast(scene):
    down, across = np.indices((97, 129)) / np.array([48, 64])[:, None, None] - 1
    vignette = (1 - 0.25 * (down**2 + across**2))[..., None]
    faint = 0.4 + 0.2 * scene
    burst = burst_of([faint[40:137, x : x + 129] * vignette for x in range(30, 71, 5)], Picture.from_array)
    factors, _ = np.array(list(survey(burst, 100, None, lambda _: None).levels.values())).T
    assert factors == pytest.approx(1, abs=0.03)


def test_drifting_white_balance_paints_no_blotches(scene):
    grey = through_air([scene[40:137, 50:179, 1:2]] * 6, noise=0.002)
    tints = [np.float32([1.05 + drift, 1, 1 - drift]) for drift in np.linspace(-0.08, 0.08, 6)]
    still = unsmear.stack([frame * tint for frame, tint in zip(grey, tints, strict=True)], restore=False)
    assert np.abs(still[..., 0] - 1.05 * still[..., 2]).max() < 0.005


@pytest.mark.parametrize("seed", range(3))
def test_a_stack_in_one_colour_keeps_its_brightness(seed):
    frames = through_air([planet(80, 60, radius=40) * (1, 0, 0)] * 10, seed)
    assert unsmear.stack(frames, restore=False)[..., 0].sum() == pytest.approx(
        np.mean(frames, 0)[..., 0].sum(), rel=0.02
    )


def test_rows_of_windows_are_not_matched_one_window_off():
    down, across = np.indices((160, 320))
    facade = np.where((down % 30 < 16) & (across % 24 < 12), 0.15, 0.7)[..., None].astype("f")
    facade[76:90, 135:185] = 0.1
    still = unsmear.stack([facade[:, x : x + 220] for x in range(20, 81, 10)], restore=False)
    assert psnr(still, facade[:, 50:270]) > 35


@pytest.mark.parametrize("shake", [0, 3])
def test_a_shadow_that_crosses_rows_of_windows_is_not_taken_for_drift(shake):
    down, across = np.indices((200, 276))
    facade = np.where((down % 30 < 16) & (across % 24 < 12), 0.15, 0.7)[..., None].astype("f")
    facade *= 1 + 0.3 * cv2.GaussianBlur(np.random.default_rng(0).random(down.shape, "f") - 0.5, (0, 0), 1)[..., None]
    facade[106:108, 110:160] = 0.3
    views = [facade[:, 10 + shake * (step % 3 - 1) :][:, :256] for step in range(12)]
    shades = [1 - 0.25 / (1 + np.exp((across[:, :256, None] - edge) / 25)) for edge in np.linspace(0, 256, 12)]
    still = unsmear.stack(
        [(view * shade).astype("f") for view, shade in zip(views, shades, strict=True)], restore=False
    )
    assert psnr(still, facade[:, 10:266] * np.mean(shades, 0)) > 30


@pytest.mark.filterwarnings("error")
def test_a_twinkling_double_star_loses_no_frames():
    down, across = np.indices((192, 256, 1))[:2]
    stars = np.stack([np.exp(-((across - x) ** 2 + (down - 96) ** 2) / 8) for x in (68, 188)], -1)
    powers = np.random.default_rng(0).lognormal(np.log(0.4), 0.35, (24, 2))
    still = unsmear.stack(through_air([(0.03 + stars @ power).astype("f") for power in powers]), restore=False)
    assert still[96, [68, 188]].min() > 0.2


def test_a_cloud_that_dims_a_planet_leaves_no_halo_in_the_sky():
    views = [0.08 + share * planet(80, 60) for share in np.linspace(1, 0.45, 16)]
    still = unsmear.stack(through_air(views, noise=0.004), restore=False)[..., 0]
    distance = np.hypot(*(np.indices(still.shape) - np.array([60, 80])[:, None, None]))
    assert still[(distance > 21) & (distance < 26)].mean() == pytest.approx(0.08, abs=0.001)
    assert still[distance > 50].mean() == pytest.approx(0.08, abs=0.001)


def test_a_target_smaller_than_a_thumbnail_s_pixel_is_placed_exactly():
    target, rng = np.zeros((24, 24), "f"), np.random.default_rng(0)
    target[10:13, 2:22] = target[4:20, 3:5] = target[4:20, 19:21] = 200
    burst = np.zeros((6, 3000, 4000), np.uint8)
    for frame, (y, x) in zip(burst, [(1000, 1000), *rng.integers(900, 1100, (5, 2))], strict=True):
        frame[y : y + 24, x : x + 24] = cv2.GaussianBlur(target, (0, 0), 1)
    still = unsmear.stack(burst, crop=(982, 982, 60, 60), restore=False)
    assert psnr(still / 255, burst[0, 982:1042, 982:1042] / 255) > 45


def test_pillow_s_iterator_gives_every_frame_and_not_the_last_again(frames, tmp_path):
    images = [Image.fromarray((255 * frame).astype("u1")) for frame in frames]
    images[0].save(tmp_path / "a.tif", save_all=True, append_images=images[1:])
    with Image.open(tmp_path / "a.tif") as file:
        still = unsmear.stack(ImageSequence.Iterator(file), restore=False)
        with pytest.raises(unsmear.UsageError, match="repeats one image"):
            unsmear.stack(list(ImageSequence.Iterator(file)))
    np.testing.assert_array_equal(still, unsmear.stack(images, restore=False))


def test_a_lamp_in_a_few_frames_does_not_take_over_a_faint_scene(scene):
    faint = 0.08 + 0.05 * scene[:120, :160, :1]
    with pytest.warns(UserWarning, match="^3 dropped"):
        still = unsmear.stack([faint + planet(80, 60, radius=6) * (4 <= step < 7) for step in range(11)], restore=False)
    assert psnr(still, faint) > 45
