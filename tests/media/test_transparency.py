import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

import unsmear
from unsmear.media.convert import as_light
from unsmear.media.picture import Metadata, Picture
from unsmear.media.read import read_picture
from unsmear.media.transparency import visible
from unsmear.media.video import open_video
from unsmear.media.write import write_picture


def simulated(samples, folder):
    Image.fromarray(samples).save(folder / "a.png")
    unsmear.simulate_files(folder / "a.png", folder / "b.png", unsmear.MotionBlur(9), overwrite=True)
    return np.asarray(Image.open(folder / "b.png"))


@pytest.mark.parametrize("change", [simulated, lambda samples, _: unsmear.restore(samples, "motion")])
def test_hidden_colours_neither_matter_nor_change(photo, tmp_path, change):
    alpha = cv2.circle(np.zeros((90, 101), np.uint8), (40, 50), 35, 255, -1, cv2.LINE_AA)
    shown, colours = alpha > 0, cv2.blur(photo[100:190, 200:301], (9, 1))
    cut_outs = [np.dstack([np.where(shown[..., None], colours, behind), alpha]) for behind in (0, 255, colours)]
    results = [change(each, tmp_path) for each in cut_outs]
    for given, result in zip(cut_outs, results, strict=True):
        assert np.array_equal(result[shown], results[0][shown])
        assert np.array_equal(result[~shown], given[~shown])
        assert not np.array_equal(result[shown], given[shown])


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (1, 300), (7, 5), (200, 333)])
def test_one_visible_pixel_fills_any_shape(shape):
    samples = np.zeros((*shape, 2), np.uint8)
    samples[-1, -1] = 51, 1
    assert np.allclose(visible(Picture.from_array(samples)), 0.2)


@pytest.mark.parametrize(("last", "metadata"), [(0, Metadata()), (9, Metadata(spare_channel=True))])
def test_a_channel_that_is_no_transparency_hides_nothing(last, metadata):
    picture = Picture.from_array(np.uint8([[[10, 0], [200, last]]]), metadata)
    assert visible(picture).equal(picture.tensor())


def test_a_premultiplied_picture_may_be_brighter_than_white():
    alpha = np.linspace(0.1, 1, 10, dtype="f")[None, :, None]
    picture = Picture(6 * alpha, alpha, Metadata(premultiplied=True))
    assert np.allclose(visible(picture), 6)


def test_premultiplied_inks_keep_their_colour_as_light():
    picture = Picture(np.uint8([[[51, 0, 0, 0]]]), np.uint8([[[51]]]), Metadata(premultiplied=True))
    assert visible(as_light(picture)).flatten().tolist() == [0, 1, 1]


@pytest.mark.parametrize("odd", [np.nan, np.inf, -1])
def test_an_odd_alpha_divides_nothing(odd):
    picture = Picture(np.float32([[[0.2], [0.1]]]), np.float32([[[0.5], [odd]]]), Metadata(premultiplied=True))
    assert visible(picture).equal(picture.tensor())


@pytest.mark.parametrize("opaque_columns", [0, 50])
def test_what_glows_without_alpha_is_restored(photo, tmp_path, opaque_columns):
    colours, alpha = cv2.blur(photo[100:190, 200:301], (9, 1)), np.zeros((90, 101), np.uint8)
    alpha[:, :opaque_columns] = 255
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([colours, alpha]), photometric="rgb", extrasamples=[1])
    restored = tifffile.imread(unsmear.restore(tmp_path / "a.tif", "motion"))
    np.testing.assert_allclose(restored[..., :3].astype(int), unsmear.restore(colours, "motion"), atol=1)


def test_premultiplied_alpha_gives_what_straight_alpha_does(photo, tmp_path):
    alpha = cv2.blur(cv2.circle(np.zeros((90, 101), "f"), (40, 50), 35, 1, -1), (9, 9))[..., None]
    colours, results = cv2.blur(photo[100:190, 200:301], (9, 1)) / 255, []
    for kind, stored in ("unassalpha", colours), ("assocalpha", colours * alpha):
        samples = np.rint(np.dstack([stored, alpha]) * 65535).astype(np.uint16)
        tifffile.imwrite(path := tmp_path / f"{kind}.tif", samples, photometric="rgb", extrasamples=[kind])
        results.append(tifffile.imread(unsmear.restore(path, "motion", scale=1))[..., :3] / 65535)
    np.testing.assert_allclose(results[1], results[0] * alpha, atol=0.005)


@pytest.mark.parametrize("kind", ["unassalpha", "assocalpha"])
def test_alpha_that_is_0_all_over_lays_nothing_on_white(patch, tmp_path, kind):
    (folder := tmp_path / "in").mkdir()
    samples = np.dstack([patch, np.zeros_like(patch[..., 0])])
    tifffile.imwrite(path := folder / "a.tif", samples, photometric="rgb", extrasamples=[kind])
    outcomes = unsmear.simulate_files(path, tmp_path / "a.mkv", unsmear.Turbulence(0), frames=1)
    unsmear.make_pairs(folder, tmp_path / "pairs", preset="plain", on_outcome=outcomes.append)
    assert [outcome.losses for outcome in outcomes] == [(), ()]
    assert np.array_equal(Picture.from_tensor(next(open_video(tmp_path / "a.mkv").frames()).image).pixels, patch)
    assert np.array_equal(Image.open(tmp_path / "pairs/sharp/00000/00000.png"), patch)
    write_picture(read_picture(path), tmp_path / "a.jpg")
    assert np.abs(np.asarray(Image.open(tmp_path / "a.jpg"), int) - patch).mean() < 2
