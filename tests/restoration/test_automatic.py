"""`--kind auto` and `--scale auto`. Blur is made with OpenCV, not with the simulators that trained the estimator."""

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image

import unsmear
from unsmear.models.deblurrers import MimoUNet
from unsmear.restoration.diagnosis import diagnose
from unsmear.restoration.scaling import change_at_full_size, resize
from unsmear.restoration.still import Restorer


def batch(*pictures):
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 255


def found(picture):
    return Restorer("auto").choose(batch(picture)).found


def streak(picture, length):
    return cv2.filter2D(picture, -1, np.eye(length) / length)


def soften(picture, sigma):
    return cv2.GaussianBlur(picture, (0, 0), sigma)


def enlarge(picture, factor):
    return cv2.resize(picture, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)


def with_subject(background, subject):
    mask = cv2.circle(np.zeros(background.shape, np.uint8), (220, 200), 140, (1, 1, 1), -1)
    return np.where(mask, subject, background)


@pytest.fixture(scope="module")
def face():
    return skimage.data.astronaut()


def test_the_kinds_are_told_apart(photo, streaked, face):
    pictures = photo, face, streaked, streak(face, 15), soften(photo, 2), soften(face, 3)
    assert [found(picture).kind for picture in pictures] == 2 * ["sharp"] + 2 * ["motion"] + 2 * ["turbulence"]


@pytest.mark.parametrize("sigma", [1.5, 4, 8])
def test_width_is_measured(face, sigma):
    assert 0.6 < found(soften(face, sigma)).width_px / (2.355 * sigma) < 1.6


@pytest.mark.parametrize("length", [7, 21, 45])
def test_streaks_are_measured(face, length):
    assert 0.6 < found(streak(face, length)).streak_px / (2**0.5 * length) < 1.6


def test_a_subject_outweighs_its_background(face):
    portrait = with_subject(soften(face, 5), face)
    assert Restorer().choose(batch(portrait)).scale == 1
    assert cv2.PSNR(unsmear.restore(portrait)[110:290, 130:310], portrait[110:290, 130:310]) > 35
    assert found(with_subject(face, streak(face, 13))).kind == "motion"


def test_captions_bars_and_sky_change_nothing(face):
    marked = soften(face, 3)
    marked[:150], marked[:, :50], marked[-40:] = (170, 190, 230), 0, 0
    cv2.putText(marked, "CAM 2  21:04:55", (60, 40), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)
    assert found(marked).kind == "turbulence"
    assert found(marked).width_px == pytest.approx(found(soften(face, 3)).width_px, rel=0.3)


@pytest.mark.parametrize("gain", [1 / 16, 4000])
def test_the_range_of_a_float_picture_does_not_matter(streaked, gain):
    assert Restorer("auto").choose(batch(streaked) * gain).found.kind == "motion"


def test_the_estimators_work_does_not_grow_with_the_picture(photo):
    estimator, patches = unsmear.load("estimator"), []
    estimator.register_forward_pre_hook(lambda _, inputs: patches.append(len(inputs[0])))
    for tiles in (2, 5):
        diagnose(estimator, batch(np.tile(photo, (tiles, tiles, 1))))
    assert len(patches) == 4
    assert max(patches) <= 48


@pytest.mark.parametrize("size", [(1, 1), (15, 200), (17, 33), (40, 900), (70, 70)])
def test_any_size_and_a_blank_picture(size):
    blank = np.full((*size, 3), 90, np.uint8)
    np.testing.assert_array_equal(unsmear.restore(blank), blank)
    assert unsmear.restore(cv2.resize(soften(skimage.data.camera(), 9), size[::-1])).shape == size


def test_an_enlarged_picture_gains_as_much_with_no_options(photo, streaked):
    sharp, blurred = photo[100:340, 150:450], streaked[100:340, 150:450]

    def gain(factor):
        before, truth = enlarge(blurred, factor), enlarge(sharp, factor)
        return cv2.PSNR(unsmear.restore(before), truth) - cv2.PSNR(before, truth)

    assert gain(3) > 0.7 * gain(1) > 1


def test_each_picture_of_a_batch_gets_its_own_choice(face):
    part = face[:192, 130:322]
    images, shares = batch(part, streak(part, 9), soften(part, 4)), []
    restored, choices = Restorer().explained(images, shares.append)
    assert [choice.model and choice.model.card["kind"] for choice in choices] == [None, "motion", "turbulence"]
    assert torch.equal(restored, torch.cat([Restorer()(image[None]) for image in images]))
    assert torch.equal(restored[0], images[0])
    assert sum(shares) == pytest.approx(1)


def test_a_held_choice_applies_to_every_frame(face):
    restorer, sharp = Restorer(), batch(face[:96, 200:296])
    held = restorer.held(batch(*[soften(face, 6)] * 6))
    assert held.choice.scale < 0.7
    assert torch.equal(held(sharp), Restorer("turbulence", scale=held.choice.scale)(sharp))
    assert restorer.choose(sharp).model is None


def test_what_is_given_is_kept(face):
    wide = batch(soften(face, 6))
    assert Restorer("motion").choose(batch(face)).model.card["kind"] == "motion"
    assert Restorer(scale=0.9).choose(wide).scale == 0.9
    assert Restorer(model="turbulence").choose(wide).scale == Restorer().choose(wide).scale < 1
    assert Restorer(model=MimoUNet()).choose(wide).scale == 1


def test_below_full_size_noise_goes_and_sharp_detail_stays(face):
    noise = np.random.default_rng(0).normal(0, 3, face.shape)
    picture = (np.hstack([face[:, :200], soften(face, 5)[:, 200:]]) + noise).clip(0, 255).astype(np.uint8)[256:]
    restored = unsmear.restore(picture, "turbulence", scale=0.35)

    def finest(image, columns):
        return cv2.Laplacian(image[:, columns], cv2.CV_32F).std()

    assert finest(restored, np.s_[:180]) > 0.9 * finest(picture, np.s_[:180])
    assert finest(restored, np.s_[230:]) < 0.4 * finest(picture, np.s_[230:])


def test_the_command_says_what_it_found(cli, tmp_path, photo, streaked):
    for name, picture in ("sharp.jpg", photo), ("shaken.png", streaked[100:300, 200:400]):
        Image.fromarray(picture).save(tmp_path / name)
    run = cli("restore", tmp_path, "-o", tmp_path / "out")
    assert (run.code, "found" in run.out) == (0, False)
    assert "sharp.jpg: found no blur; left unchanged" in run.err
    assert "shaken.png: found motion blur about 1" in run.err
    assert (tmp_path / "out/sharp.jpg").read_bytes() == (tmp_path / "sharp.jpg").read_bytes()
    assert cli("restore", tmp_path / "sharp.jpg", "--quiet").err == ""


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [("--model", "estimator", "restores nothing"), ("--scale", "big", "auto or a number"), ("--steps", 3, "steps")],
)
def test_misuse_is_named(cli, tmp_path, patch, option, value, cause):
    Image.fromarray(patch).save(tmp_path / "a.png")
    run = cli("restore", tmp_path / "a.png", option, value)
    assert (run.code, cause in run.err) == (2, True)


def test_a_burnt_out_sky_does_not_keep_the_noise_of_the_rest():
    image = 0.5 + 0.02 * torch.randn(1, 1, 160, 160, generator=torch.Generator().manual_seed(0))
    image[..., :64, :] = 1
    working = resize(image, (40, 40))
    result = image + change_at_full_size(image, working, torch.zeros_like(working))
    assert result[..., 90:, :].std() < 0.01
