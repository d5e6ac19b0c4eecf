"""Missed focus, and the mesh that a network draws at a reduced size."""

import cv2
import numpy as np
import pytest
import skimage.data
import torch

import unsmear
from unsmear.restoration import still
from unsmear.restoration.diagnosis import Diagnosis
from unsmear.restoration.mesh import without_mesh


def out_of_focus(picture, radius):
    disc = cv2.circle(np.zeros((2 * radius + 1,) * 2), (radius, radius), radius, 1, -1)
    light = cv2.filter2D((picture / 255) ** 2.2, -1, disc / disc.sum()).clip(0, 1)
    return (255 * light ** (1 / 2.2) + np.random.default_rng(0).normal(0, 1, picture.shape)).clip(0, 255).astype("u1")


@pytest.fixture(scope="module")
def suit():
    return skimage.data.astronaut()[150:406, 100:356]


def test_missed_focus_gains_more_than_from_the_turbulence_model_alone(suit):
    blurred = out_of_focus(suit, 5)
    alone, restored = (cv2.PSNR(unsmear.restore(blurred, kind), suit) for kind in ("turbulence", "auto"))
    assert restored > max(alone, cv2.PSNR(blurred, suit)) + 0.7


def test_missed_focus_can_be_named_where_it_is_not_found(suit, monkeypatch):
    monkeypatch.setattr(still, "diagnose_each", lambda *_: [Diagnosis("sharp")])
    blurred = out_of_focus(suit, 2)
    assert cv2.PSNR(unsmear.restore(blurred, "focus"), suit) > cv2.PSNR(blurred, suit) + 1


def test_a_caption_on_a_missed_focus_stays_as_sharp(suit):
    caption = cv2.putText(np.zeros(suit.shape[:2], np.uint8), "21:04:55", (70, 130), 0, 0.7, 1, 1) > 0
    blurred = np.where(caption[..., None], np.uint8(255), out_of_focus(suit, 5) // 2)
    restored = unsmear.restore(blurred)
    assert not np.array_equal(restored, blurred) and restored[caption].mean() > 240


@pytest.mark.parametrize(("size", "width"), [((17, 19), 1.2), ((33, 70), 9), ((16, 16), 150)])
def test_each_picture_of_a_batch_is_restored_as_it_is_alone(suit, monkeypatch, size, width):
    def by_brightness(_, images):
        return [Diagnosis("focus", width * (1 + 0.05 * (image.max() > 0.5).item())) for image in images]

    monkeypatch.setattr(still, "diagnose_each", by_brightness)
    image = torch.from_numpy(out_of_focus(suit, 3)[100:, 100:][: size[0], : size[1]]).permute(2, 0, 1) / 255
    images = torch.stack([image / image.max() * peak for peak in (0.4, 0.9, 0.45)])
    alone = torch.stack([unsmear.restore(each) for each in images])
    torch.testing.assert_close(unsmear.restore(images), alone, atol=3 / 255, rtol=0)


def mesh():
    return 0.02 * (torch.rand(1, 3, 4, 4, generator=torch.Generator().manual_seed(0)) - 0.5).tile(24, 24)[..., :93]


def test_a_drawn_mesh_goes_and_the_rest_of_the_change_stays(suit):
    faint = suit[:96, :93] // 4
    sharp = torch.from_numpy(faint).permute(2, 0, 1)[None] / 255
    blurred = torch.from_numpy(cv2.GaussianBlur(faint, (0, 0), 1.5)).permute(2, 0, 1)[None] / 255
    drawn = (mesh() - mesh().mean((2, 3), keepdim=True)) * torch.linspace(1, 4, 93)
    assert (blurred + without_mesh(blurred, sharp - blurred + drawn) - sharp).std() < 0.45 * drawn.std()


def test_bars_that_the_model_sharpens_are_not_taken_for_its_mesh():
    bars = torch.zeros(1, 3, 64, 64)
    bars[..., 16:48, :] = torch.tensor([1, 1, -1, -1]).tile(16)
    torch.testing.assert_close(without_mesh(0.5 + 0.1 * bars, 0.2 * bars), 0.2 * bars, atol=1 / 255, rtol=0)


@pytest.mark.parametrize("gain", [-1, 0.01])
def test_a_pattern_of_the_picture_is_neither_brought_back_nor_erased(gain):
    images = 0.5 + mesh()
    torch.testing.assert_close(without_mesh(images, gain * mesh()), gain * mesh(), atol=2e-4, rtol=0)
