"""What the bundled restorers must leave alone, even when they are forced on a picture."""

from itertools import product

import cv2
import numpy as np
import pytest
import skimage.data

import unsmear

pytestmark = pytest.mark.parametrize("kind", ["motion", "turbulence"])


@pytest.fixture
def restore(kind):
    return lambda picture: unsmear.restore(picture, kind, scale=1)


@pytest.fixture
def pair(kind, photo, streaked):
    blurred = streaked if kind == "motion" else cv2.GaussianBlur(photo, (0, 0), 2)
    return blurred[80:336, 150:470], photo[80:336, 150:470]


def test_flat_colours_stay_within_two_levels(restore):
    for colour in [*product((0, 255), repeat=3), (33, 25, 23), (128, 128, 128), (90, 140, 220)]:
        flat = np.full((70, 90, 3), colour, np.uint8)
        assert np.abs(restore(flat) - flat.astype(int)).max() <= 2, colour


def test_a_sharp_photograph_stays(restore, pair):
    assert cv2.PSNR(restore(pair[1]), pair[1]) >= 40


def test_a_timestamp_costs_under_a_tenth_of_a_decibel(restore, pair):
    blurred, sharp = pair
    stamped = cv2.putText(blurred.copy(), "17:32:08 CAM 4", (8, 24), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)
    plain, marked = (cv2.PSNR(restore(picture)[48:], sharp[48:]) for picture in (blurred, stamped))
    assert marked > plain - 0.1


def test_the_borders_gain_no_bars(restore, pair):
    blurred, sharp = pair
    error = restore(blurred) - sharp.astype(float)
    for lines in error.mean(0), error.mean(1):
        assert np.abs(lines[[0, 1, 2, -3, -2, -1]]).max() < 3


@pytest.mark.parametrize(("exposure", "noise", "quality"), [(0.2, 3, 85), (1, 10, 92), (1, 0, 30)])
def test_night_noise_and_harsh_jpeg_gain_and_get_no_mosaic(restore, pair, exposure, noise, quality):
    blurred, sharp = pair
    taken = (blurred * exposure + np.random.default_rng(0).normal(0, noise, sharp.shape)).round().clip(0, 255)
    taken = cv2.imdecode(cv2.imencode(".jpg", np.uint8(taken), [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1)
    before, after = (picture - sharp * float(exposure) for picture in (taken, restore(taken)))
    assert after.std() < before.std()
    assert (
        after.reshape(16, 16, 20, 16, 3).mean((0, 2)).std((0, 1)).max() < 1.5
    )  # what repeats with the network's cells


def test_a_defocused_background_stays(restore):
    face = skimage.data.astronaut()[:320, 70:390]
    disc = cv2.circle(np.zeros((15, 15)), (7, 7), 7, 1, -1)
    subject = cv2.circle(np.zeros(face.shape, np.uint8), (155, 125), 90, (1, 1, 1), -1) > 0
    portrait = np.where(subject, face, cv2.filter2D(face, -1, disc / disc.sum()))
    assert cv2.PSNR(restore(portrait)[~subject], portrait[~subject]) >= 35
    np.testing.assert_array_equal(unsmear.restore(portrait), portrait)
