import json
import re
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from skimage import data, io
from skimage.metrics import peak_signal_noise_ratio

import unsmear
from unsmear.cli.app import main


def save(path, picture):
    path.parent.mkdir(parents=True, exist_ok=True)
    io.imsave(path, picture, check_contrast=False)


def save_pair(blur, sharp, top=80):
    picture = data.astronaut()[top : top + 64, 180:260]
    save(sharp, picture)
    save(blur, cv2.blur(picture, (7, 1)))


@pytest.fixture
def pairs(tmp_path):
    for name, top in (("a.png", 80), ("[é]/b.png", 130)):
        save_pair(tmp_path / "pairs/blur" / name, tmp_path / "pairs/sharp" / name, top)
    return tmp_path / "pairs"


@pytest.fixture
def command(capsys):
    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main(["evaluate", *map(str, words)])
        return stop.value.code, *capsys.readouterr()

    return run


def test_defaults_reproduce_the_documented_scores(command, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/evaluating.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    words, documented = re.search(r"\$ unsmear evaluate (.*?)\n(.*?)```", page, re.DOTALL).groups()
    code, printed, _ = command(*words.split())
    assert code == 0
    for stated in ("Protocol  gopro", "no alignment", "Pairs     3", "input  restored"):
        assert stated in printed and stated in documented
    for metric, tolerance in (("PSNR", 0.05), ("SSIM", 0.002)):
        measured, expected = (
            [float(word) for line in table.splitlines() if line.startswith(metric) for word in line.split()[-2:]]
            for table in (printed, documented)
        )
        assert expected and measured == pytest.approx(expected, abs=tolerance)


def test_the_scores_are_those_of_the_files_that_restore_writes(pairs, tmp_path, command):
    code, printed, _ = command(pairs, "--kind", "turbulence", "--scale", 0.5, "--json")
    report = json.loads(printed)
    assert (code, report["count"], report["protocol"], report["settings"]["scale"]) == (0, 2, "gopro", 0.5)
    unsmear.restore_files(pairs / "blur", tmp_path / "out", kind="turbulence", scale=0.5)
    for version, folder in (("input", pairs / "blur"), ("restored", tmp_path / "out")):
        names = [picture["name"] for picture in report["pictures"]]
        expected = [peak_signal_noise_ratio(io.imread(pairs / "sharp" / x), io.imread(folder / x)) for x in names]
        assert [picture[version]["psnr"] for picture in report["pictures"]] == pytest.approx(expected, abs=0.01)
        assert report[version]["psnr"] == pytest.approx(np.mean(expected), abs=0.01)
    finished = unsmear.evaluate(pairs, restored=tmp_path / "out")
    assert finished.restored == pytest.approx(report["restored"], abs=0.01)


def test_bad_pairs_are_named_and_the_rest_scored(pairs, command):
    good = unsmear.evaluate(pairs, restored=pairs / "blur").input
    for name in ("lonely", "damaged", "resized", "tiny"):
        save_pair(pairs / f"blur/{name}.png", pairs / f"sharp/{name}.png")
    (pairs / "sharp/lonely.png").unlink()
    (pairs / "sharp/damaged.png").write_bytes(b"\x89PNG")
    save(pairs / "sharp/resized.png", np.zeros((64, 81), np.uint8))
    for side in ("blur", "sharp"):
        save(pairs / side / "tiny.png", np.zeros((10, 40), np.uint8))

    code, printed, errors = command(pairs, "--restored", pairs / "blur", "--json")
    report = json.loads(printed)
    assert (code, report["count"], report["input"], len(report["failures"])) == (1, 2, good, 4)
    expected = ["lonely.png: has no partner", "damaged.png: the file is damaged", "81×64, not 80×64", "too small"]
    assert all(words in line for words, line in zip(expected, errors.splitlines(), strict=True))
    assert "2 (4 failed, not counted)" in command(pairs, "--restored", pairs / "blur")[1]


def test_restored_files_are_matched_by_their_distinct_names(tmp_path):
    for clip in ("train/x", "test/a", "test/b", "test/c"):
        save_pair(tmp_path / f"set/{clip}/blur/1.png", tmp_path / f"set/{clip}/sharp/1.png")
    for name in ("a/1.tif", "test/b/blur/1.png", "1.png"):  # the last could be any clip's
        save(tmp_path / "out" / name, np.zeros((64, 80), np.uint8))
    evaluation = unsmear.evaluate(tmp_path / "set", restored=tmp_path / "out")
    assert [picture.name for picture in evaluation.pictures] == ["test/a/1.png", "test/b/1.png"]
    [failure] = evaluation.failures
    assert failure.path == tmp_path / "set/test/c/blur/1.png" and "no restored picture" in failure.error
    assert re.search("match no pair: 1.*not scored: 1", " ".join(evaluation.notes))


def test_realblur_is_aligned_by_default(tmp_path):
    folder = "RealBlur-J_ECC_IMCORR_centroid_itensity_ref"
    sharp, blur = f"{folder}/scene001/gt/gt_1.png", f"{folder}/scene001/blur/blur_1.png"
    save_pair(tmp_path / blur, tmp_path / sharp)
    (tmp_path / "RealBlur_J_test_list.txt").write_text(f"{sharp} {blur}\n")
    save(tmp_path / "out/scene001/blur_1.png", data.astronaut()[82:146, 181:261])
    aligned, plain = (
        unsmear.evaluate(tmp_path / folder, restored=tmp_path / "out", protocol=name) for name in (None, "gopro")
    )
    assert aligned.protocol == "realblur"
    assert aligned.restored["psnr"] > 35 > 25 > plain.restored["psnr"]


def test_perceptual_scores_come_with_their_caveats(pretrained, pairs, command):
    code, printed, _ = command(pairs, "--restored", pairs / "sharp", "--protocol", "perceptual", "--json")
    report = json.loads(printed)
    assert code == 0
    assert report["restored"] == pytest.approx({"psnr": None, "ssim": 1, "lpips": 0, "fid": 0}, abs=1e-3)
    assert report["input"]["lpips"] > 0.05 and report["input"]["fid"] > 1
    assert re.search("not the published FID.*2 pictures is strongly biased.*infinite", " ".join(report["notes"]))


def test_only_the_perceptual_protocol_needs_the_extra(pairs, command, monkeypatch):
    for module in ("timm", "torchmetrics", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, module, None)
    assert command(pairs, "--restored", pairs / "blur")[0] == 0
    code, _, errors = command(pairs, "--protocol", "perceptual")
    assert code == 1 and "[train]" in errors and len(errors.splitlines()) == 1


def test_misuse(pairs, tmp_path, command):
    shutil.copytree(pairs, tmp_path / "set/train")
    for words, message in [
        ([tmp_path / "absent"], "not a folder"),
        ([pairs / "sharp"], "has no pairs"),
        ([tmp_path / "set"], "no test pairs"),
        ([pairs, "--restored", tmp_path / "absent"], "not a folder"),
        ([pairs, "--restored", pairs / "blur", "--model", "motion"], "model cannot apply"),
        ([pairs, "--steps", 0], "steps"),
    ]:
        code, printed, errors = command(*words)
        assert (code, printed) == (2, "") and message in errors
    with pytest.raises(unsmear.UsageError, match="protocol"):
        unsmear.evaluate(pairs, protocol="best")


@pytest.mark.parametrize("protocol", [None, "realblur"])
def test_a_pair_without_blur_leaves_the_mean_psnr_finite(pairs, protocol):
    before = unsmear.evaluate(pairs, protocol=protocol)
    for side in ("blur", "sharp"):
        save(pairs / side / "c.png", data.astronaut()[:64, :64])
    after = unsmear.evaluate(pairs, protocol=protocol)
    assert (after.count, after.input["psnr"], after.restored["psnr"]) == (
        3,
        before.input["psnr"],
        before.restored["psnr"],
    )
    assert after.notes == ["Pairs whose input equals the sharp picture, left out of both mean PSNRs: 1."]


def test_a_name_that_also_ends_another_finds_its_restored_picture(pairs):
    save_pair(pairs / "blur/b.png", pairs / "sharp/b.png", top=200)
    scored = unsmear.evaluate(pairs, restored=pairs / "blur")
    assert (scored.count, scored.restored) == (3, scored.input)


def test_floats_that_count_to_255_are_not_scored_as_white(pairs):
    for side in ("blur", "sharp"):
        save(pairs / side / "c.tif", io.imread(pairs / side / "a.png").astype(np.float32))
    [failure] = unsmear.evaluate(pairs).failures
    assert (failure.path.name, "from 0 to 1" in failure.error) == ("c.tif", True)


def test_alpha_does_not_change_the_score(pairs):
    opaque, colours = unsmear.evaluate(pairs, kind="motion"), io.imread(pairs / "blur/a.png")
    save(pairs / "blur/a.png", np.dstack([colours, (colours[..., 0] > 150) * np.uint8(255)]))
    assert unsmear.evaluate(pairs, kind="motion").restored == opaque.restored


def test_deep_pictures_that_rounding_leaves_few_levels_are_counted(pairs):
    for side in ("blur", "sharp"):
        samples = io.imread(pairs / side / "a.png")
        save(pairs / side / "night.png", samples // 8)
        save(pairs / side / "10.tif", samples * np.uint16(4))
        save(pairs / side / "16.tif", samples * np.uint16(257))
    [note] = unsmear.evaluate(pairs, restored=pairs / "blur").notes
    assert re.search("under a quarter.*8 bits.*: 1", note)
