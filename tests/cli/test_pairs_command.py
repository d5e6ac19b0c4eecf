import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from unsmear import MotionBlur, make_conditions, make_pairs
from unsmear.data.layouts import find_pairs
from unsmear.data.sample import Degraded
from unsmear.jobs.pairs import PRESETS
from unsmear.media.read import read_picture


@pytest.fixture
def sharp(tmp_path, photo):
    (folder := tmp_path / "photos").mkdir()
    Image.fromarray(photo[210:257, 300:369]).save(folder / "a.png")
    Image.fromarray(photo[:30, :20, 0]).save(folder / "a.jpg")
    Image.fromarray(photo[100:140, 200:240]).save(folder / "é.png")
    return folder


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def manifest(folder):
    return [json.loads(line) for line in (folder / "manifest.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("kind", ["motion", "turbulence"])
def test_training_can_read_the_pairs_and_a_bad_file_stops_no_other(cli, sharp, tmp_path, kind):
    (sharp / "bad.png").write_text("?")
    run = cli("pairs", sharp, "-o", out := tmp_path / "out", "--kind", kind, "--variants", 2)
    assert run.code == 1
    assert "bad.png: it is not" in run.err
    found = find_pairs(out, "train")
    assert [pair.name for pair in found.pairs] == [entry["name"] for entry in manifest(out)]
    assert len({pair.blur.read_bytes() for pair in found.pairs}) == 6
    assert len({pair.scene for pair in found.pairs}) == 3


def test_the_manifest_reproduces_each_pair(sharp, tmp_path):
    make_pairs(sharp, out := tmp_path / "out", preset="plain")
    assert len(manifest(out)) == 3
    for entry in manifest(out):
        source, drawn = read_picture(sharp / entry["source"]).tensor(), entry["parameters"]
        blurred, target = (read_picture(out / side / entry["name"]).tensor() for side in ("blur", "sharp"))
        assert_close(target, source)
        assert_close(blurred, MotionBlur(**drawn["motion"])(source[None], drawn["seed"])[0], atol=0.6 / 255, rtol=0)


def test_an_interrupted_run_resumes_to_the_same_bytes(sharp, tmp_path):
    def interrupt(share):
        raise KeyboardInterrupt

    make_pairs(sharp, whole := tmp_path / "whole", variants=2)
    with pytest.raises(KeyboardInterrupt):
        make_pairs(sharp, out := tmp_path / "out", variants=2, progress=interrupt)
    (out / "manifest.jsonl").write_bytes((out / "manifest.jsonl").read_bytes()[:-40])  # a torn line
    done = make_pairs(sharp, out, variants=2)
    assert (done.made, done.kept) == (5, 1)
    (out / "sharp/00001/00000.png").unlink()
    assert make_pairs(sharp, out, variants=2).made == 1
    assert contents(out) == contents(whole)


@pytest.mark.parametrize("kind", ["motion", "turbulence"])
def test_threads_change_neither_the_pairs_nor_their_order(sharp, tmp_path, monkeypatch, kind):
    (sharp / "b.png").write_text("?")
    monkeypatch.setattr("unsmear.jobs.pairs._PIXELS_AT_ONCE", 4000)  # a.png is made alone
    for threads in 1, 4:
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        monkeypatch.setattr(torch, "set_num_threads", lambda threads: None)
        outcomes = []
        assert make_pairs(sharp, tmp_path / str(threads), kind, variants=3, on_outcome=outcomes.append).made == 9
        assert [(each.source.name, bool(each.error)) for each in outcomes] == [
            ("a.jpg", False),
            ("a.png", False),
            ("b.png", True),
            ("é.png", False),
        ]
    assert contents(tmp_path / "4") == contents(tmp_path / "1")


def test_a_pair_that_fails_on_its_thread_stops_no_other_picture(sharp, tmp_path, monkeypatch):
    def short_of_memory(images, seeds):
        if images.shape[1] == 1:
            raise MemoryError
        return Degraded(images, images, [{}])

    monkeypatch.setitem(PRESETS["motion"], "wide", short_of_memory)
    done = make_pairs(sharp, tmp_path / "out", variants=2)
    assert [(each.source.name, each.error) for each in done.failures] == [("a.jpg", "there is not enough memory")]
    assert [entry["name"][:5] for entry in manifest(tmp_path / "out")] == ["00000", "00000", "00001", "00001"]


def test_added_pictures_and_variants_leave_the_old_pairs_alone(sharp, tmp_path):
    make_pairs(sharp, out := tmp_path / "out")
    before = contents(out / "blur")
    Image.new("RGB", (9, 9)).save(sharp / "0.png")
    assert make_pairs(sharp, out, variants=2).made == 5
    assert before.items() <= contents(out / "blur").items()


def test_other_settings_or_a_changed_picture_need_overwrite(cli, sharp, tmp_path):
    cli("pairs", sharp, "-o", out := tmp_path / "out", "--variants", 2)
    before = contents(out)
    refused = cli("pairs", sharp, "-o", out, "--seed", 1)
    assert (refused.code, "made with seed 0" in refused.err) == (2, True)
    Image.new("RGB", (9, 9)).save(sharp / "a.png")
    assert "a.png: it has changed" in cli("pairs", sharp, "-o", out).err
    assert contents(out) == before
    assert cli("pairs", sharp, "-o", out, "--seed", 1, "--overwrite").code == 0
    assert len(manifest(out)) == len(contents(out / "blur")) == 3


def test_the_users_own_folders_are_not_written_into(cli, sharp, tmp_path):
    assert cli("pairs", sharp, "-o", sharp / "out").code == 2
    assert cli("pairs", sharp.rename(tmp_path / "sharp"), "-o", tmp_path, "--overwrite").code == 2
    (tmp_path / "real/blur").mkdir(parents=True)
    assert "holds pairs but no manifest" in cli("pairs", tmp_path / "sharp", "-o", tmp_path / "real").err
    assert len(contents(tmp_path)) == 3


@pytest.mark.parametrize(("option", "value"), [("variants", 0), ("preset", "paper")])
def test_misuse_is_named(cli, sharp, tmp_path, option, value):
    run = cli("pairs", sharp, "-o", tmp_path / "out", f"--{option}", value)
    assert (run.code, run.err.startswith(f"error: {option} must")) == (2, True)


def test_a_loose_picture_does_not_hide_a_sets_sharp_side(sharp, tmp_path):
    for side in ("blur", "sharp"):
        (tmp_path / "set" / side).mkdir(parents=True)
        shutil.copy(sharp / "a.png", tmp_path / "set" / side)
    shutil.copy(sharp / "é.png", tmp_path / "set")
    make_pairs(tmp_path / "set", out := tmp_path / "out")
    assert [entry["source"] for entry in manifest(out)] == ["sharp/a.png", "é.png"]


def test_realblur_can_be_named_by_a_relative_path(sharp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    listed = [f"RealBlur-J_ECC_ref/scene001/{side}/{side}_1.png" for side in ("gt", "blur")]
    for name in listed:
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(sharp / "a.png", name)
    (tmp_path / "RealBlur_J_train_list.txt").write_text(" ".join(listed))
    make_pairs("RealBlur-J_ECC_ref", "out")
    assert [entry["source"] for entry in manifest(tmp_path / "out")] == ["scene001/gt/gt_1.png"]


def test_another_programs_manifest_is_not_taken_for_a_torn_line(cli, sharp, tmp_path):
    (theirs := tmp_path / "out/manifest.jsonl").parent.mkdir()
    theirs.write_text('{"id": 1}')
    assert (cli("pairs", sharp, "-o", theirs.parent).code, theirs.read_text()) == (1, '{"id": 1}')


def test_realblurs_test_conditions_are_never_borrowed(sharp, tmp_path):
    for scene, split in enumerate(("train", "test")):
        listed = [f"RealBlur-J_ECC_ref/scene00{scene}/{side}/{side}_1.png" for side in ("gt", "blur")]
        for name in listed:
            (tmp_path / name).parent.mkdir(parents=True)
            shutil.copy(sharp / "a.png", tmp_path / name)
        (tmp_path / f"RealBlur_J_{split}_list.txt").write_text(" ".join(listed))
    assert len(make_conditions(tmp_path / "RealBlur-J_ECC_ref", tmp_path / "fields", random=True)) == 2
    make_pairs(sharp, tmp_path / "out", conditions=tmp_path / "fields", variants=4)
    assert {entry["parameters"]["condition"] for entry in manifest(tmp_path / "out")} == {"scene000/blur_1.npy"}


def test_sharp_pictures_without_a_blurred_partner_are_used_too(sharp, tmp_path):
    shutil.copytree(sharp, tmp_path / "set/sharp")
    shutil.copytree(sharp, tmp_path / "set/blur", ignore=shutil.ignore_patterns("a.*"))
    assert make_pairs(tmp_path / "set", tmp_path / "out").made == 3


def test_floats_in_counts_are_refused_and_not_made_white(sharp, tmp_path, patch):
    Image.fromarray(patch[..., 0].astype(np.float32)).save(sharp / "counts.tif")
    done = make_pairs(sharp, tmp_path / "out", preset="plain")
    [failure] = done.failures
    assert (done.made, failure.source.name, "must be from 0 to 1" in failure.error) == (3, "counts.tif", True)


def test_transparency_is_laid_on_white_with_a_warning(cli, sharp, tmp_path):
    Image.fromarray(np.uint8([[[0, 255], [0, 0]]])).save(sharp / "0.png")
    run = cli("pairs", sharp, "-o", out := tmp_path / "out", "--preset", "plain", "--quiet")
    assert run.err == f"warning: {sharp / '0.png'}: pairs have no transparency, so it was laid on white\n"
    assert Image.open(out / "sharp/00000/00000.png").tobytes() == bytes([0, 255])


@pytest.mark.parametrize(
    ("options", "warned"),
    [({}, ["10.tif"]), ({"kind": "turbulence"}, ["10.tif"]), ({"preset": "plain"}, []), ({"edit": "rotate"}, [])],
)
def test_a_camera_that_would_drown_a_deep_picture_is_named(tmp_path, patch, options, warned):
    (folder := tmp_path / "in").mkdir()
    grey, outcomes = patch[..., 0], []
    for name, samples in {"night": grey // 8, "10": grey * np.uint16(4), "16": grey * np.uint16(257)}.items():
        Image.fromarray(samples).save(folder / f"{name}.tif")
    assert make_pairs(folder, tmp_path / "out", on_outcome=outcomes.append, **options).made == 3
    assert [each.source.name for each in outcomes if "8 bits" in "".join(each.losses)] == warned
