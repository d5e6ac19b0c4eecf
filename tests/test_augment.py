from copy import deepcopy

import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

from unsmear import MotionBlur, Turbulence, UsageError
from unsmear.augment import RandomMotionBlur, RandomTurbulence
from unsmear.physics.light import to_linear

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
both = pytest.mark.parametrize("kind", [RandomMotionBlur, RandomTurbulence])
SIZE = (128, 192)
POINTS = torch.cartesian_prod(torch.tensor([32.0, 96, 160]), torch.tensor([32.0, 96]))


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def squares(reach):
    picture = torch.zeros(1, *SIZE)
    for x, y in POINTS.long().tolist():
        picture[0, y - reach : y + reach + 1, x - reach : x + reach + 1] = 1
    return picture


def centres(light):
    """The centroid (x, y) in each 64 px cell, in the order of POINTS."""
    cells = light.reshape(2, 64, 3, 64).permute(2, 0, 1, 3).flatten(0, 1).float()
    offsets = torch.arange(64.0) - 32
    return POINTS + torch.stack([cells.sum(1) @ offsets, cells.sum(2) @ offsets], 1) / cells.sum((1, 2))[:, None]


@both
def test_samples_workers_and_epochs_differ_and_one_seed_repeats_them(kind):
    def two_epochs():
        torch.manual_seed(5)
        loader = DataLoader([torch.rand(1, 16, 16)] * 4, None, collate_fn=kind(), num_workers=2)
        return torch.cat([*loader, *loader])

    first = two_epochs()
    assert len(first.unique(dim=0)) == 8
    assert torch.equal(first, two_epochs())


@both
@pytest.mark.parametrize("device", DEVICES)
def test_each_picture_of_a_batch_has_its_own_blur_and_chance(kind, device):
    batch = torch.rand(1, 3, 20, 28, device=device).expand(12, -1, -1, -1)
    result, drawn = kind(p=0.6).with_parameters(batch)
    changed = [not torch.equal(picture, batch[0]) for picture in result]
    assert changed == [each["applied"] for each in drawn]
    assert 1 < sum(changed) == len(result[changed].unique(dim=0)) < 12


@pytest.mark.parametrize(("kind", "physics"), [(RandomMotionBlur, MotionBlur), (RandomTurbulence, Turbulence)])
def test_the_parameters_are_those_applied(kind, physics):
    batch = torch.rand(4, 3, 40, 56)
    for picture, result, drawn in zip(batch, *kind().with_parameters(batch), strict=True):
        seed, _ = drawn.pop("seed"), drawn.pop("applied")
        assert_close(physics(**drawn)(picture[None], seed)[0], result, atol=0.01, rtol=0)


@both
def test_keypoints_follow_the_light_within_half_a_pixel_and_masks_go_along(kind):
    count = 6
    keypoints = tv_tensors.KeyPoints(POINTS.repeat(count, 1, 1), canvas_size=SIZE)
    masks = tv_tensors.Mask(squares(6).repeat(count, 1, 1).bool())
    dots, points, masks = kind()(tv_tensors.Image(squares(1).repeat(count, 1, 1, 1)), keypoints, masks)
    seen = torch.stack([centres(to_linear(picture)) for picture in dots])
    assert (seen - points).abs().max() < 0.5
    assert kind is RandomMotionBlur or (seen - POINTS).abs().max() > 1
    assert (type(masks), masks.dtype) == (tv_tensors.Mask, torch.bool)
    off = torch.stack([centres(mask) for mask in masks]) - points
    assert off.square().mean().sqrt() < 12**-0.5  # no more than rounding to whole pixels explains


def test_each_mask_pixel_comes_from_within_half_a_pixel_of_the_pictures():
    places = torch.stack(torch.meshgrid(torch.arange(SIZE[1]), torch.arange(SIZE[0]), indexing="xy"))
    (_, moved), [drawn] = RandomTurbulence((3, 3)).with_parameters(squares(1), tv_tensors.Mask(places))
    sources = places - Turbulence(3).displacement(squares(1)[None], drawn["seed"])[0]
    assert (moved - sources)[:, 10:-10, 10:-10].abs().max() < 0.501


@pytest.mark.parametrize("format", ["XYXY", "CXCYWH"])
def test_boxes_enclose_the_moved_masks(format):
    corners = tv_tensors.BoundingBoxes(torch.cat([POINTS - 6, POINTS + 7], 1), format="XYXY", canvas_size=SIZE)
    target = {"boxes": v2.ConvertBoundingBoxFormat(format)(corners), "mask": tv_tensors.Mask(squares(6)), "label": 3}
    _, targets = RandomTurbulence((3, 3))(torch.rand(2, 3, *SIZE), [target, deepcopy(target)])
    assert not torch.equal(targets[0]["mask"], targets[1]["mask"])
    for moved in targets:
        for point, box in zip(POINTS, v2.ConvertBoundingBoxFormat("XYXY")(moved["boxes"]), strict=True):
            pixels = moved["mask"][0].nonzero().flip(1)
            pixels = pixels[(pixels - point).abs().amax(1) < 30]
            assert_close(box, torch.cat([pixels.amin(0), pixels.amax(0) + 1]).float(), atol=1, rtol=0)


def test_rotated_boxes_move_with_their_centre():
    box = tv_tensors.BoundingBoxes([[60.5, 50.5, 20, 10, 30]], format="CXCYWHR", canvas_size=SIZE)
    _, moved, centre = RandomTurbulence()(squares(1), box, tv_tensors.KeyPoints([[60.0, 50]], canvas_size=SIZE))
    assert_close(moved[0], torch.cat([centre[0] + 0.5, box[0, 2:]]), atol=1e-3, rtol=0)


@both
def test_types_survive_in_a_pipeline(kind):
    pipeline = v2.Compose([v2.RandomHorizontalFlip(0), kind()])
    pixels = torch.randint(256, (3, 21, 30), dtype=torch.uint8)
    results = []
    for picture in (pixels, v2.functional.to_pil_image(pixels), tv_tensors.Video(pixels.expand(2, -1, -1, -1))):
        torch.manual_seed(1)
        results.append(pipeline(picture))
    tensor, pil, video = results
    assert (tensor.dtype, type(pil), type(video)) == (torch.uint8, Image.Image, tv_tensors.Video)
    assert not torch.equal(tensor, pixels)
    assert pipeline(pixels.to(torch.uint16)).dtype == torch.uint16
    assert torch.equal(v2.functional.pil_to_tensor(pil), tensor)
    assert (video.int() - tensor).abs().max() <= 1


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("length", lambda: RandomMotionBlur((-1, 5))),
        ("p", lambda: RandomMotionBlur(p=2)),
        ("d_over_r0", lambda: RandomTurbulence(2)),
        ("sampling", lambda: RandomTurbulence(sampling=float("nan"))),
        ("a batch of 2", lambda: RandomTurbulence()(torch.rand(2, 3, 8, 8), tv_tensors.Mask(torch.ones(8, 8)))),
    ],
)
def test_misuse_is_named(name, call):
    with pytest.raises(UsageError, match=f"^{name} "):
        call()


@pytest.mark.parametrize("kind", [RandomMotionBlur, RandomTurbulence])
def test_a_batch_is_the_same_whole_and_in_groups(kind, monkeypatch):
    images = torch.rand(7, 3, 20, 24, generator=torch.Generator().manual_seed(0))
    torch.manual_seed(1)
    whole = kind(p=0.6)(images)
    assert 0 < sum(map(torch.equal, whole, images)) < 7
    monkeypatch.setattr("unsmear.augment._SAMPLES_AT_ONCE_ON_CPU", 2 * images[0].numel())
    torch.manual_seed(1)
    torch.testing.assert_close(kind(p=0.6)(images), whole, rtol=0, atol=1e-4)


@both
def test_floats_far_outside_the_unit_range_are_refused_but_a_resizes_overshoot_is_not(kind):
    picture = torch.rand(3, 16, 16).round()
    for wrong in (255 * picture, v2.Normalize([0.5] * 3, [0.5] * 3)(picture)):
        with pytest.raises(UsageError, match="before Normalize"):
            kind(p=0)(wrong)
    enlarged = v2.Resize(64, v2.InterpolationMode.BICUBIC)(picture)
    assert enlarged.max() > 1.1
    assert kind()(enlarged).max() <= 1


def test_labels_follow_their_own_picture_however_many_there_are():
    board = (torch.arange(64)[:, None] // 8 + torch.arange(64) // 8) % 2
    one, batched = tv_tensors.Mask(board), tv_tensors.Mask(board.repeat(2, 1, 1))

    def moved(labels):
        torch.manual_seed(0)
        return RandomTurbulence((5, 5))(torch.rand(2, 3, 64, 64), labels)[1]

    expected = moved(batched)
    assert not torch.equal(*expected)
    assert all(torch.equal(each, expected) for each in moved({"kind": batched, "instance": batched.clone()}).values())
    assert torch.equal(torch.stack(moved([one, one])), expected)
    assert torch.equal(moved((batched, torch.tensor([3, 7])))[0], expected)
    assert torch.equal(moved([batched, None])[0], expected)
    assert torch.equal(torch.stack(moved(([one, one], [3, 7]))[0]), expected)
    with pytest.raises(UsageError, match="needs a list of 2"):  # it could not be told from a batched label beside None
        moved([None, one])
    unlike = moved([{"mask": batched, "weight": 1, "tags": []}, {"mask": batched, "weight": 0.5, "tags": ["a"]}])
    assert torch.equal(torch.stack([target["mask"] for target in unlike], 1), expected.expand(2, -1, -1, -1))
    targets = moved([{"kind": one, "instance": one.clone()}] * 2)
    assert torch.equal(torch.stack([target["instance"] for target in targets]), expected)


@pytest.mark.parametrize(("kind", "name"), [(RandomMotionBlur, "length"), (RandomTurbulence, "d_over_r0")])
def test_a_setting_can_be_changed_between_calls(kind, name):
    image, changed, results = torch.rand(3, 48, 48), kind((1, 1)), []
    setattr(changed, name, (6, 8))
    for transform in changed, kind((6, 8)):
        torch.manual_seed(0)
        results.append(transform(image))
    assert torch.equal(*results)
