import pytest
import torch

from unsmear.physics.filters import gaussian_blur
from unsmear.physics.warp import warp
from unsmear.restoration.reuse import restore_sparingly
from unsmear.restoration.still import Restorer


class Counting(Restorer):
    """Squares a picture, so that a result says which pixels it came from, and counts the pixels."""

    pixels = 0

    def __call__(self, images):
        self.pixels += images[0, 0].numel()
        return images**2


@pytest.fixture(scope="module")
def scene(photo):
    return gaussian_blur(torch.tensor(photo[:397, :531]).permute(2, 0, 1)[None] / 255, torch.tensor([1.5]))[0]


def spared(frames, scale=1):
    """The results' errors, in levels, and the share of the pixels that the model saw."""
    restorer = Counting("turbulence", scale=scale).held(frames[:1])
    results = torch.stack([result for _, result in restore_sparingly(frames, restorer)])
    return 255 * (results - frames**2).abs(), restorer.pixels / frames[:, 0].numel()


@pytest.mark.parametrize("channels", [1, 3])
def test_a_scene_at_rest_needs_the_model_for_one_frame_in_four(scene, channels):
    errors, share = spared(scene[:channels].expand(8, -1, -1, -1))
    assert share == 0.25
    assert errors.max() < 0.5


def test_a_pan_is_followed_to_a_fraction_of_a_pixel(scene):
    steps = torch.arange(8.0).view(-1, 1, 1, 1) * torch.tensor([1.3, -0.4]).view(1, 2, 1, 1)
    frames = warp(scene.expand(8, -1, -1, -1), steps).clamp(0, 1)
    errors, share = spared(frames)
    assert share < 0.5
    assert errors.mean() < 0.1 * 255 * (frames**2).diff(dim=0).abs().mean()


@pytest.mark.parametrize("scale", [1, 0.42])
def test_a_small_moving_thing_is_restored_in_every_frame(scene, scale):
    frames = scene.repeat(8, 1, 1, 1)
    for step, frame in enumerate(frames):
        frame[2, 200:206, 90 + 9 * step :][:, :6] = 1
    errors, share = spared(frames, scale)
    assert share < 0.45
    assert errors.max() < 2


@pytest.mark.parametrize(("scale", "light"), [(0.25, 1), (1, 0.03)])
def test_a_faint_dot_does_not_freeze_at_a_small_scale_or_in_the_dark(scale, light):
    frames = torch.full((4, 3, 400, 500), 0.4)
    for step, frame in enumerate(frames):
        frame[:, 200:203, 110 + 8 * step :][..., :3] += 0.05
    errors, _ = spared(frames * light, scale)
    assert errors.max() < 0.5 * light**2


def test_one_stroke_that_changes_among_strong_edges_is_shown_at_once():
    frames = torch.zeros(2, 1, 400, 500)
    frames[..., 96:120, 100:200:4] = 0.6
    frames[1, :, 104, 121:124] = 0.3
    restorer = Counting("turbulence", scale=0.35).held(frames)
    [_, (_, result)] = restore_sparingly(frames, restorer)
    assert (result[:, 104, 121:124] >= 0.3**2).all()


def test_a_slow_fade_does_not_step(scene):
    frames = torch.stack([0.45 + 0.1 * scene - step / 600 for step in range(8)])
    errors, share = spared(frames)
    assert share == 0.25
    assert errors.mean() < 0.1  # holding a result would be out by 0.6 levels


def test_nothing_crosses_a_cut(scene):
    errors, _ = spared(torch.stack([scene, scene, scene.flip(1), scene.flip(1), scene * 0]))
    assert errors.max() < 0.5


@pytest.mark.parametrize("size", [(1, 1), (3, 40), (9, 13)])
def test_tiny_frames_are_restored_too(scene, size):
    errors, _ = spared(scene[:, : size[0], : size[1]].expand(3, -1, -1, -1))
    assert errors.max() < 0.5
