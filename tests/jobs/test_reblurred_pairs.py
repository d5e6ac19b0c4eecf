import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from unsmear import MotionField, UsageError, load, reblur, simulate_files
from unsmear.data.random_motion import MotionDistribution
from unsmear.models.weights import save


def field(right, down, size=(40, 56)):
    return MotionField.from_displacement(torch.tensor([float(right), down]).view(2, 1, 1).expand(2, *size))


def read(path):
    return torch.tensor(np.asarray(Image.open(path))).permute(2, 0, 1)[None] / 255


def same(path, image):
    return (read(path) - image).abs().max() < 0.6 / 255


def manifest(folder):
    return [json.loads(line) for line in (folder / "manifest.jsonl").read_text().splitlines()]


@pytest.fixture
def gopro(photo, tmp_path):
    """Two pairs in GoPro's layout. Only the first has a condition; the test split has one too."""
    for side in ("blur", "sharp"):
        (folder := tmp_path / "gopro/train/clip" / side).mkdir(parents=True)
        for number in (1, 2):
            Image.fromarray(photo[200:240, 200 + 56 * number :][:, :56]).save(folder / f"{number}.png")
    field(9, 0).save(tmp_path / "flow/train/clip/1.npy")
    field(0, 30).save(tmp_path / "flow/test/clip/1.npy")
    return tmp_path / "gopro"


@pytest.mark.parametrize("model", [None, "reblur"])
def test_pairs_follow_the_edited_conditions_and_never_the_test_splits(cli, gopro, tmp_path, model):
    out, words = tmp_path / "out", ["--model", model] if model else []
    done = cli("pairs", gopro, "-o", out, "--conditions", tmp_path / "flow", "--edit", "rotate=90", *words)
    assert (done.code, len(manifest(out))) == (0, 2)
    for entry in manifest(out):
        drawn, sharp = entry["parameters"], read(gopro / entry["source"])
        assert drawn["condition"] == "train/clip/1.npy"
        assert same(out / "blur" / entry["name"], reblur(sharp, field(0, -9), model, seed=drawn["seed"]))
        assert same(out / "sharp" / entry["name"], sharp)


def test_the_papers_set_alternates_its_edits_and_resumes_only_with_the_same(cli, gopro, tmp_path):
    words = "pairs", gopro, "-o", tmp_path / "out", "--variants", 3
    assert cli(*words, "--conditions", tmp_path / "flow", "--edit", "paper").code == 0
    kept_length = [entry["parameters"]["blur_px"] == pytest.approx(9) for entry in manifest(tmp_path / "out")]
    assert kept_length == [False, True, False, True, False, True]
    assert "edit paper" in cli(*words, "--conditions", tmp_path / "flow", "--edit", "m20").err
    assert "preset conditions" in cli(*words).err


def test_a_model_alone_gets_random_conditions(cli, gopro, tmp_path):
    assert cli("pairs", gopro, "-o", tmp_path / "out", "--model", "reblur").code == 0
    assert len({entry["parameters"]["blur_px"] for entry in manifest(tmp_path / "out")}) == 2


@pytest.mark.parametrize("words", [("--edit", "spin"), ("--model", "motion"), ("--edit", "m10", "--preset", "plain")])
def test_impossible_pairs_write_nothing(cli, gopro, tmp_path, words):
    assert (cli("pairs", gopro, "-o", tmp_path / "out", *words).code, (tmp_path / "out").exists()) == (2, False)


def test_simulate_draws_the_blur_with_a_model(cli, gopro, tmp_path):
    source = gopro / "train/clip/sharp/1.png"
    words = "simulate", "motion", source, "--model", "reblur"
    assert cli(*words, "-o", tmp_path / "b.png", "--length", 9, "--steps", 2, "--seed", 3).code == 0
    assert same(tmp_path / "b.png", reblur(read(source), field(9, 0), seed=3, steps=2))
    assert cli(*words, "-o", tmp_path / "random.png").code == 0
    assert "shake cannot" in cli(*words, "-o", tmp_path / "c.png", "--shake", 9).err


def test_a_model_draws_the_blur_of_the_distribution_that_is_given(gopro, tmp_path):
    source, changes = gopro / "train/clip/sharp/1.png", []
    for length in (1, 20):
        simulate_files(
            source, target := tmp_path / f"{length}.png", MotionDistribution((length, length)), model="reblur"
        )
        changes.append((read(target) - read(source)).abs().mean())
    assert changes[1] > 3 * changes[0]
    with pytest.raises(UsageError, match="degradation must be"):
        simulate_files(source, tmp_path / "other.png", "motion")


def test_conditions_that_count_in_147ths_are_refused(cli, gopro, tmp_path):
    field(21 / 147, 0).save(tmp_path / "condition/00001/00001.npy")
    assert "by 147" in cli("pairs", gopro, "-o", tmp_path / "out", "--conditions", tmp_path / "condition").err
    (tmp_path / "condition").rename(tmp_path / "calm")
    assert cli("pairs", gopro, "-o", tmp_path / "out", "--conditions", tmp_path / "calm").code == 0


def test_borrowing_is_told_and_other_conditions_cannot_resume_a_set(cli, gopro, tmp_path):
    words = "pairs", gopro, "-o", tmp_path / "out", "--conditions"
    assert "1 pictures have no condition of their own" in cli(*words, tmp_path / "flow").err
    field(3, 3).save(tmp_path / "other/1.npy")
    refused = cli(*words, tmp_path / "other", "--variants", 2)
    assert (refused.code, "made with conditions" in refused.err, len(manifest(tmp_path / "out"))) == (2, True, 2)


def test_a_set_resumes_by_what_its_conditions_and_model_hold_and_not_by_their_paths(cli, gopro, tmp_path):
    save(model := load("reblur"), tmp_path / "a.safetensors")
    words = "pairs", gopro, "-o", tmp_path / "out"
    assert cli(*words, "--conditions", tmp_path / "flow", "--model", tmp_path / "a.safetensors").code == 0
    flow, weights = (tmp_path / "flow").rename(tmp_path / "moved"), tmp_path / "a.safetensors"
    assert "Kept from before: 2" in cli(*words, "--conditions", flow, "--model", "reblur").err
    next(model.parameters()).data += 0.1
    save(model, weights)
    assert "a.safetensors as it was then" in cli(*words, "--conditions", flow, "--model", weights).err
    field(2, 2).save(flow / "train/clip/1.npy")
    assert "made with conditions" in cli(*words, "--conditions", flow, "--model", "reblur").err


def test_a_set_whose_manifest_has_no_fingerprints_resumes_by_its_paths(cli, gopro, tmp_path):
    words = "pairs", gopro, "-o", (out := tmp_path / "out"), "--conditions", tmp_path / "flow"
    assert cli(*words).code == 0
    lines = [json.dumps(each | {"parameters": {"condition": "train/clip/1.npy"}}) + "\n" for each in manifest(out)]
    (out / "manifest.jsonl").write_text("".join(lines))
    assert "Kept from before: 2" in cli(*words).err
    assert "made with model none" in cli(*words, "--model", "reblur").err


def test_a_condition_of_another_size_counts_as_borrowed(cli, gopro, tmp_path):
    field(9, 0, (80, 112)).save(tmp_path / "flow/train/clip/1.npy")
    assert "2 pictures have no" in cli("pairs", gopro, "-o", tmp_path / "out", "--conditions", tmp_path / "flow").err


def test_the_papers_edits_keep_alternating_when_an_earlier_picture_is_added(cli, gopro, tmp_path):
    words = "pairs", gopro, "-o", tmp_path / "out", "--conditions", tmp_path / "flow", "--edit", "paper"
    assert cli(*words).code == 0
    for side in ("blur", "sharp"):
        for number in (0, 3):
            shutil.copy(gopro / f"train/clip/{side}/1.png", gopro / f"train/clip/{side}/{number}.png")
    assert cli(*words).code == 0
    assert [each["parameters"]["blur_px"] == pytest.approx(9) for each in manifest(tmp_path / "out")] == [
        False,
        True,
    ] * 2


@pytest.mark.parametrize(
    ("words", "alike"),
    [
        ("", True),
        ("--edit rotate=30,direction=5,flip=x,scale=2,camera=3:40", True),
        ("--edit scale=2,rotate", False),
        ("--edit camera=3", False),
        ("--edit m20", False),
        ("--model reblur", False),
    ],
)
def test_variants_that_are_all_alike_are_told(cli, gopro, tmp_path, words, alike):
    out = tmp_path / "out"
    done = cli("pairs", gopro, "-o", out, "--conditions", tmp_path / "flow", "--variants", 2, *words.split())
    assert (len({path.read_bytes() for path in out.glob("blur/*/*")}) == 2) == alike
    assert (done.code, "2 pictures have identical variants" in done.err) == (0, alike)
