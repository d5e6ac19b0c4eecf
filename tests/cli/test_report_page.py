"""The before/after page, as headless Chromium draws it."""

import base64
import io
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from unsmear.cli import report
from unsmear.jobs.batch import Outcome
from unsmear.media.picture import Picture
from unsmear.media.write import write_picture

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM and not os.environ.get("CI"):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, timeout=300_000)


def opened(browser, path):
    page, trouble = browser.new_page(viewport={"width": 900, "height": 800}), []
    page.set_default_timeout(300_000)  # for a machine under load
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.url.startswith(("data:", path.as_uri())) or trouble.append(request.url))
    page.goto(path.as_uri(), wait_until="networkidle")
    page.evaluate("Promise.all([...document.images].map(image => image.decode()))")  # they load lazily
    assert trouble == []
    return page


def compared(folder, before, after):
    """The samples that the page shows for these two, and its heading."""
    for name, samples in (("a.tif", before), ("b.tif", after)):
        write_picture(Picture.from_array(samples), folder / name)
    report.write_report(folder / "page.html", [Outcome(folder / "a.tif", folder / "b.tif")])
    page = (folder / "page.html").read_text("utf-8")
    after, before = (Image.open(io.BytesIO(base64.b64decode(data))) for data in re.findall(r'base64,([^"]+)', page))
    return np.asarray(before, int), np.asarray(after, int), re.search("<h2>(.*)</h2>", page)[1]


def share_of(page, colour):
    shot = Image.open(io.BytesIO(page.locator(".view").screenshot())).convert("RGB")
    return (np.abs(np.asarray(shot, int) - colour).max(2) < 30).mean()


def test_slider_zoom_and_drag_change_what_is_drawn(browser, tmp_path):
    Image.new("RGB", (300, 200), RED).save(tmp_path / "before.png")
    after = Image.new("RGB", (300, 200), BLUE)
    after.paste(GREEN, (120, 80, 180, 120))
    after.save(tmp_path / "after.png")
    report.write_report(tmp_path / "page.html", [Outcome(tmp_path / "before.png", tmp_path / "after.png")])
    page = opened(browser, tmp_path / "page.html")
    assert share_of(page, RED) == pytest.approx(0.5, abs=0.02)

    box = page.locator(".view").bounding_box()

    def drag(start, end):
        page.mouse.move(box["x"] + start * box["width"], box["y"] + box["height"] / 2)
        page.mouse.down()
        page.mouse.move(box["x"] + end * box["width"], box["y"] + box["height"] / 2, steps=3)
        page.mouse.up()

    drag(0.5, 0.2)
    assert (share_of(page, RED), share_of(page, GREEN)) == pytest.approx((0.2, 0.04), abs=0.01)
    page.locator(".zoom").fill("1")
    assert share_of(page, GREEN) == pytest.approx(0.16, abs=0.01)
    drag(0.9, 0.6)  # half of the square slides under the "before" side
    assert share_of(page, GREEN) == pytest.approx(0.08, abs=0.01)


def test_names_stay_text_and_private_details_stay_out(browser, cli, tmp_path, patch):
    name = "<img src=x onerror=document.title='broken'>&amp; \"é\".tif"
    (folder := tmp_path / "private").mkdir()
    Image.fromarray(patch).save(folder / name, description="secret place")
    (folder / "bad.png").touch()
    assert cli("restore", folder, "--report", tmp_path / "page.html").code == 1
    page = opened(browser, tmp_path / "page.html")
    assert page.locator("h2").all_inner_texts() == [f"{name} 69×47", "bad.png"]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [69, 69]
    assert "private" not in page.content()
    assert b"secret" not in bytes(
        page.evaluate("[...atob(document.images[0].src.split(',')[1])].map(c => c.charCodeAt())")
    )


def test_a_large_batch_is_reduced_to_keep_the_page_usable(tmp_path, patch, monkeypatch):
    monkeypatch.setattr(report, "_PAGE_PIXELS", patch[..., 0].size)
    Image.fromarray(patch).save(path := tmp_path / "a.png")
    report.write_report(tmp_path / "page.html", [Outcome(path, path)] * 2)
    assert (tmp_path / "page.html").read_text("utf-8").count("reduced to 34×23") == 2


def test_floats_beyond_one_are_not_shown_as_white(tmp_path):
    for name, counts in (("a.tif", [0, 800, 4000]), ("b.tif", [0, 1600, 3200])):
        Image.fromarray(np.array([counts], np.float32)).save(tmp_path / name)
    report.write_report(tmp_path / "page.html", [Outcome(tmp_path / "a.tif", tmp_path / "b.tif")])
    shown = re.findall(r'image/png;base64,([^"]+)', (tmp_path / "page.html").read_text("utf-8"))
    after, before = (Image.open(io.BytesIO(base64.b64decode(data))).tobytes() for data in shown)
    assert (list(before), list(after)) == ([0, 51, 255], [0, 102, 204])


def test_unrelated_inputs_and_links_show_no_folder_above_them(cli, tmp_path, patch, monkeypatch):
    for folder in ("client/raw", "desktop/picks/best"):
        (tmp_path / folder).mkdir(parents=True)
    Image.fromarray(patch).save(first := tmp_path / "client/raw/a.png")
    (tmp_path / "desktop/picks/best/b.png").symlink_to(first)
    cli("restore", first, tmp_path / "desktop/picks", "--report", page := tmp_path / "page.html")
    assert re.findall("<h2>(.*?) <small>", page.read_text()) == ["a.png", "picks/best/b.png"]
    monkeypatch.chdir(tmp_path / "desktop/picks/best")
    cli("restore", ".", "../../../client/raw/a.png", "-o", tmp_path / "out", "--report", page, "--overwrite")
    assert re.findall("<h2>(.*?) <small>", page.read_text()) == ["b.png", "a.png"]
    cli("restore", first, first.with_suffix(".restored.png"), "--report", page := tmp_path / "again.html")
    assert re.findall("<h2>(.*?) <small>", page.read_text()) == ["a.png, beside the file that was there"]


def test_alpha_that_is_0_all_over_hides_nothing(tmp_path, patch):
    samples = np.dstack([patch, np.zeros_like(patch[..., 0])])
    before, after, _ = compared(tmp_path, samples, samples)
    assert np.array_equal(before, patch) and np.array_equal(after, patch)


@pytest.mark.parametrize("unit", [np.uint16(4), np.uint16(16), np.float32(1e-5)])
def test_deep_samples_that_fill_little_of_their_range_are_brightened_alike(tmp_path, patch, unit):
    before, after, heading = compared(tmp_path, patch * unit, patch // 2 * unit)
    assert before.max() > 127 and np.abs(before - 2 * after).max() <= 2
    assert "brightened" in heading


def test_hidden_colours_do_not_keep_a_picture_dark(tmp_path, patch):
    samples = np.dstack([patch * np.uint16(4), np.full(patch.shape[:2], 65535, np.uint16)])
    samples[0] = 65535, 65535, 65535, 0
    assert compared(tmp_path, samples, samples)[0][1:, :, :3].max() > 127


def test_a_night_photograph_is_shown_as_it_is(tmp_path, photo):
    before, _, heading = compared(tmp_path, night := photo // 8, night)
    assert np.array_equal(before, night) and "brightened" not in heading


def test_a_lamp_does_not_darken_a_float_scene(tmp_path, photo):
    scene = photo / np.float32(510)
    scene[:3, :3] = 500
    assert compared(tmp_path, scene, scene)[0].mean() == pytest.approx(photo.mean() / 2, rel=0.2)
