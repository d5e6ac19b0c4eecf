import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unsmear
from unsmear.data.crops import Crops
from unsmear.training import recipes, validation
from unsmear.training.batches import batches
from unsmear.training.checkpoint import Settings, load_checkpoint
from unsmear.training.sources import find_conditioned_sources, find_sources
from unsmear.training.trainer import Trainer
from unsmear.training.validation import Validation

CPU = torch.device("cpu")
TINY = {"batch": 2, "crop": 32, "width": 0.125, "device": "cpu"}
TINY_WORDS = [word for name, value in TINY.items() for word in (f"--{name}", str(value))]
WATCHED = """
import atexit, pathlib, sys
from unsmear.cli.app import main

threads = lambda: [name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm")]
atexit.register(lambda: sys.stderr.write(f"threads at exit {threads()}\\n"))
main()
"""


@pytest.fixture(autouse=True)
def brief_validation(monkeypatch):
    monkeypatch.setattr(validation, "_BATCHES", 2)


def state_of(run):
    return load_checkpoint(run)[1]


def assert_same_run(first, second, **tolerance):
    for part in ("objective", "average"):
        torch.testing.assert_close(state_of(first)[part], state_of(second)[part], **tolerance or {"rtol": 0, "atol": 0})


@pytest.mark.parametrize("recipe", ["motion", "at-vardiff"])
def test_ten_steps_and_ten_resumed_equal_twenty(pictures, tmp_path, recipe):
    unsmear.train(recipe, pictures, tmp_path / "whole", steps=20, **TINY)
    unsmear.train(recipe, pictures, tmp_path / "parts", steps=10, **TINY)
    halfway = state_of(tmp_path / "parts")["average"]
    unsmear.train(recipe, pictures, tmp_path / "parts", steps=20, resume=True, device="cpu")
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    assert any(not torch.equal(halfway[name], x) for name, x in state_of(tmp_path / "parts")["average"].items())


def test_lettering_resumes_with_its_anchor_when_the_starting_weights_are_gone(pictures, tmp_path):
    start = unsmear.train("motion", pictures, tmp_path / "start", steps=3, **TINY)
    settings = TINY | {"width": None, "start": start}
    unsmear.train("lettering", pictures, tmp_path / "whole", steps=6, **settings)
    unsmear.train("lettering", pictures, tmp_path / "parts", steps=3, **settings)
    start.unlink()
    unsmear.train("lettering", pictures, tmp_path / "parts", steps=6, resume=True, device="cpu")
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_killed_run_resumes_to_the_same_weights(pictures, tmp_path, cli):
    words = ["train", "motion", str(pictures), "--steps", "12", "--anneal", *TINY_WORDS]
    die_while_saving = f"""
import os, torch
from unsmear.cli.app import main
save = torch.save
def dying(state, file):
    if state["step"] == 6:
        file.write(b"half a checkpoint"); file.flush(); os.kill(os.getpid(), {int(signal.SIGKILL)})
    save(state, file)
torch.save = dying
main()
"""
    killed = subprocess.run(
        [sys.executable, "-c", die_while_saving, *words, "-o", tmp_path / "killed", "--save-seconds", "0"]
    )
    assert (killed.returncode, state_of(tmp_path / "killed")["step"]) == (-signal.SIGKILL, 5)
    assert cli(*words, "-o", tmp_path / "killed", "--resume").code == 0
    assert cli(*words, "-o", tmp_path / "whole").code == 0
    assert_same_run(tmp_path / "killed", tmp_path / "whole")
    assert sorted(path.name for path in (tmp_path / "killed").iterdir()) == [
        "checkpoint.pt",
        "model.safetensors",
        "tensorboard",
    ]


def test_two_processes_take_the_steps_of_one(pictures, tmp_path):
    """Both see the same crops, so only rounding differs. Without averaged gradients the runs would part at once."""
    words = ["train", "motion", pictures, "--steps", "4", "--anneal", *TINY_WORDS, "-o", tmp_path / "two"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--standalone"]
    (script := tmp_path / "watched.py").write_text(WATCHED)
    done = subprocess.run([*launcher, "--local-addr", "127.0.0.1", script, *words], capture_output=True, text=True)
    endings = done.stderr.split("threads at exit")[1:]
    assert ["gloo" in threads for threads in endings] == [False, False], done.stderr  # they would abort, now and then
    assert (done.returncode, done.stdout) == (0, f"{tmp_path / 'two/model.safetensors'}\n"), done.stderr
    assert unsmear.load(tmp_path / "two").card["hardware"].startswith("2 ×")
    unsmear.train("motion", pictures, tmp_path / "one", steps=4, anneal=True, **TINY)
    one, two = (state_of(tmp_path / run)["objective"]["model.net.head.weight"].flatten() for run in ("one", "two"))
    assert torch.cosine_similarity(one, two, 0) > 0.99


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(pictures, tmp_path, cli, monkeypatch):
    learn = Trainer.learn

    def poisoned(self, batch, elapsed):
        return learn(self, replace(batch, target=batch.target / 0) if self.step == 3 else batch, elapsed)

    monkeypatch.setattr(Trainer, "learn", poisoned)
    done = cli("train", "motion", pictures, "-o", tmp_path, "--steps", "9", "--save-seconds", "0", *TINY_WORDS)
    assert (done.code, "NaN or infinite by step 4. The checkpoint of step 3 is kept" in done.err) == (1, True)
    assert all(weight.isfinite().all() for weight in state_of(tmp_path)["objective"].values())
    assert unsmear.load(tmp_path).card["steps"] == 3


def test_one_command_fine_tunes_a_bundled_model_and_leaves_curves(pictures, tmp_path, cli, patch):
    before = torch.get_rng_state()
    words = ["--from", "motion", "--minutes", "0.005", "--batch", "2", "--crop", "32", "--device", "cpu"]
    assert cli("train", "motion", pictures, "-o", tmp_path, *words).code == 0
    assert torch.equal(torch.get_rng_state(), before)
    tuned = unsmear.load(tmp_path)
    assert tuned.card["started_from"] == unsmear.load("motion").card
    assert {"psnr", "psnr_input"} <= tuned.card["validation"].keys()
    assert 30 < cv2.PSNR(*(unsmear.restore(patch / 1.0, model=model, scale=1) for model in (tuned, "motion"))) < 300
    tags = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()
    assert ({"train/loss", "validation/psnr"} <= set(tags["scalars"]), len(tags["images"])) == (True, 1)

    again = cli("train", "motion", pictures, "-o", tmp_path, *words)
    assert (again.code, "--resume" in again.err) == (1, True)
    changed = cli("train", "motion", pictures, "-o", tmp_path, "--resume", "--batch", "4")
    assert (changed.code, "batch cannot change" in changed.err) == (2, True)


def test_a_run_stopped_in_its_last_validation_gets_its_model_on_resuming(pictures, tmp_path, cli, monkeypatch):
    def interrupted(self, validate=Validation.__call__):
        if self.trainer.step:
            raise KeyboardInterrupt
        return validate(self)

    words = ["train", "motion", pictures, "-o", tmp_path, "--steps", "2", *TINY_WORDS]
    with monkeypatch.context() as patched:
        patched.setattr(Validation, "__call__", interrupted)
        assert (cli(*words).code, unsmear.load(tmp_path).card["steps"]) == (130, 0)
    done = cli(*words, "--resume", "--seed", "0", "--rate", "1e-3")  # naming a default changes nothing
    assert (done.code, "budget was spent at step 2" in done.err, unsmear.load(tmp_path).card["steps"]) == (0, True, 2)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")]
)
def test_running_out_of_memory_gets_one_line(pictures, tmp_path, cli, monkeypatch, error):
    def exhausted(*_):
        raise error

    monkeypatch.setattr(Trainer, "learn", exhausted)
    done = cli("train", "motion", pictures, "-o", tmp_path, *TINY_WORDS)
    assert (done.code, "smaller --batch" in done.err) == (1, True)


def test_a_numbered_gpu_is_not_silently_swapped_for_the_first(pictures, tmp_path, monkeypatch):
    monkeypatch.setattr("unsmear.jobs.train.choose_device", torch.device)
    with pytest.raises(unsmear.UsageError, match="CUDA_VISIBLE_DEVICES=1"):
        unsmear.train("motion", pictures, tmp_path, device="cuda:1")


def test_a_stored_run_of_format_1_resumes(pictures, tmp_path):
    shutil.copy(Path(__file__).with_name("format-1.pt"), tmp_path / "checkpoint.pt")
    stored = state_of(tmp_path)
    tuned = unsmear.load(unsmear.train("motion", pictures, tmp_path, steps=3, resume=True, device="cpu"))
    assert (stored["step"], tuned.card["steps"]) == (2, 3)
    torch.testing.assert_close(tuned.state_dict(), stored["average"], atol=2e-3, rtol=0, check_stride=False)


@pytest.mark.parametrize("cut", [False, True])
def test_a_damaged_checkpoint_is_named(pictures, tmp_path, cli, cut):
    data = bytearray(Path(__file__).with_name("format-1.pt").read_bytes())
    largest = max(
        torch.load(Path(__file__).with_name("format-1.pt"))["average"].values(), key=torch.numel
    ).untyped_storage()
    data[data.index(bytes(largest.tolist()))] ^= 1
    (tmp_path / "checkpoint.pt").write_bytes(data[:999] if cut else data)
    done = cli("train", "motion", pictures, "-o", tmp_path, "--resume")
    assert (done.code, "checkpoint.pt: not a readable checkpoint" in done.err) == (1, True)


@pytest.fixture
def pairs(tmp_path, photo):
    """GoPro's layout, in which each blurred picture is the negative of its sharp one."""
    for clip in ("train/GOPR0001_07_00", "train/GOPR0002_07_00", "train/GOPR0003_07_00", "test/GOPR0004_07_00"):
        for side, picture in (("sharp", photo[:60, :70]), ("blur", 255 - photo[:60, :70])):
            (folder := tmp_path / "gopro" / clip / side).mkdir(parents=True)
            for frame in ("000001.png", "000002.png"):
                Image.fromarray(picture).save(folder / frame)
    return tmp_path / "gopro"


def test_validation_shares_no_clip_with_training_and_neither_sees_the_test_set(pairs):
    training, held_out = ({pair.blur.parts[-3] for pair in part.pairs} for part in find_sources([pairs]))
    assert (len(held_out), training & held_out) == (1, set())
    assert training | held_out == {"GOPR0001_07_00", "GOPR0002_07_00", "GOPR0003_07_00"}


@pytest.mark.parametrize("together", [False, True])
def test_batches_mix_aligned_pairs_with_simulated_ones(pairs, pictures, together):
    if together:
        shutil.copytree(pictures, pairs / "photographs")
    sources, _ = find_sources([pairs] if together else [pairs, pictures])
    batch = next(batches(replace(recipes.AT_VARDIFF, batch=12, crop=32), sources, 0, CPU))
    negative = (batch.degraded + batch.target - 1).abs().amax((1, 2, 3)) < 1e-4
    assert 0 < negative.sum() < 12
    assert torch.equal(batch.labels[:, 0].isnan(), negative)


def test_generated_pairs_are_held_out_with_their_pictures(pictures, tmp_path):
    unsmear.make_pairs(pictures, tmp_path, preset="plain")
    entries = [json.loads(line) for line in (tmp_path / "manifest.jsonl").read_text().splitlines()]
    source = {entry["name"]: entry["source"] for entry in entries}
    for side in find_sources([pictures, tmp_path]):
        assert {source[pair.name] for pair in side.pairs} == {each.path.name for each in side.sharp} != set()


@pytest.mark.parametrize("given", [["."], ["set", "made"], ["made"], ["made/a", "made/b"]])
def test_generated_pairs_find_their_pictures_from_any_folder(pictures, tmp_path, given):
    shutil.copytree(pictures, tmp_path / "set/train")
    source = {}
    for name, root in ("a", "set"), ("b", "set/train"):
        unsmear.make_pairs(tmp_path / root, made := tmp_path / "made" / name, preset="plain")
        for entry in map(json.loads, (made / "manifest.jsonl").read_text().splitlines()):
            source[made / "blur" / entry["name"]] = Path(entry["source"]).name
    trained, held_out = (
        {source[pair.blur] for pair in side.pairs} | {each.path.name for each in side.sharp}
        for side in find_sources([tmp_path / folder for folder in given])
    )
    assert (len(trained), len(held_out), trained & held_out) == (4, 1, set())


def test_a_run_that_continues_another_sees_new_batches_unless_a_seed_is_given(pictures, tmp_path):
    start, seeds = unsmear.train("motion", pictures, tmp_path / "0", steps=1, **TINY), []
    for number, seed in enumerate([None, None, 0], 1):
        settings = TINY | {"width": None, "start": start, "seed": seed}
        start = unsmear.train("motion", pictures, tmp_path / str(number), steps=2, anneal=True, **settings)
        seeds.append(load_checkpoint(start.parent)[0].seed)
    assert (len(set(seeds)), None in seeds, seeds[2]) == (3, False, 0)


def test_compiling_is_not_taken_from_the_minutes(pictures, tmp_path, monkeypatch):
    clock, learn = [0], Trainer.learn

    def slow_at_first(trainer, *arguments):
        clock[0] += 10 if trainer.step else 500
        return learn(trainer, *arguments)

    monkeypatch.setattr(Trainer, "learn", slow_at_first)
    monkeypatch.setattr(Trainer, "is_compiled", property(lambda _: True, lambda *_: None), raising=False)
    monkeypatch.setattr(torch, "compile", lambda function: function)
    monkeypatch.setattr("unsmear.training.loop.time", SimpleNamespace(monotonic=lambda: clock[0]))
    unsmear.train("motion", pictures, tmp_path, minutes=0.5, **TINY)
    assert (state_of(tmp_path)["step"], state_of(tmp_path)["seconds"]) == (4, 30)


def test_a_small_folder_of_pairs_is_drawn_as_often_as_a_large_one(pairs, pictures, tmp_path):
    unsmear.make_pairs(pictures, tmp_path / "made", preset="plain", variants=6)
    sources, rng = find_sources([pairs, tmp_path / "made"])[0], np.random.default_rng(0)
    assert np.mean([pair.blur.is_relative_to(pairs) for pair in sources.pairs]) < 0.25
    assert 0.43 < np.mean([sources.draw_pair(rng).blur.is_relative_to(pairs) for _ in range(1000)]) < 0.57


def test_a_stray_picture_beside_many_pairs_is_left_out_and_named(pictures, tmp_path):
    unsmear.make_pairs(pictures, made := tmp_path / "made", preset="plain", variants=6)
    shutil.copy(pictures / "cup.jpg", made / "teaser.jpg")
    training, held_out = find_sources([made])
    assert (training.sharp, held_out.sharp) == ([], [])
    assert "teaser.jpg" in training.left_out[0]
    shutil.copytree(pictures, made / "more")
    shutil.copytree(pictures, made / "others")
    assert find_sources([made])[0].sharp


def test_the_share_of_pairs_can_be_set(pairs, pictures):
    def pairs_in_a_batch(share):
        recipe = replace(Settings("motion", batch=40, crop=16, pair_share=share).applied(), margin=0)
        recipe = replace(recipe, labels=lambda drawn: [not drawn])
        return next(batches(recipe, find_sources([pairs, pictures])[0], 0, CPU)).labels.sum()

    assert pairs_in_a_batch(0.1) < 10 < 30 < pairs_in_a_batch(0.9)
    with pytest.raises(unsmear.UsageError, match="pair_share"):
        Settings("estimator", pair_share=0.5)


def test_bad_data_is_named_before_training_starts(pairs, tmp_path):
    (pairs / "train/GOPR0001_07_00/sharp/000002.png").unlink()
    with pytest.raises(unsmear.UnsmearError, match=r"no single partner, such as .*000002\.png"):
        unsmear.train("motion", pairs, tmp_path / "run", **TINY)
    assert not (tmp_path / "run").exists()


def test_floats_that_count_to_255_are_not_learned_as_white(tmp_path):
    Image.fromarray(np.full((40, 40), 200, np.float32)).save(tmp_path / "counts.tif")
    with pytest.raises(unsmear.UnsmearError, match=r"counts\.tif: its floats reach 200"):
        Crops(0).read(tmp_path / "counts.tif")


def test_data_that_does_not_fit_in_memory_is_read_again(pictures, tmp_path):
    shutil.copy(pictures / "cup.jpg", path := tmp_path / "cup.jpg")
    held, streamed = Crops(10**6), Crops(1000)
    first, second = (crops.sharp(path, 32, (0.5, 1), np.random.default_rng(0)) for crops in (held, streamed))
    np.testing.assert_array_equal(first, second)
    path.unlink()
    assert held.sharp(path, 32, (1, 1), np.random.default_rng(0)).shape == (32, 32, 3)
    with pytest.raises(unsmear.UnsmearError, match=r"cup\.jpg"):
        streamed.sharp(path, 32, (1, 1), np.random.default_rng(0))


def test_a_run_says_what_it_left_out_and_its_parts_say_how_to_use_them(cli, pictures, tmp_path):
    data, run = shutil.copytree(pictures, tmp_path / "data"), tmp_path / "run"
    shutil.copytree(pictures, data / "lens test")
    assert "left out: 5 pictures" in cli("train", "motion", data, "--steps", 1, *TINY_WORDS, "-o", run).err
    assert "start a new run --from" in cli("train", "motion", data, "--steps", 10**6, "--resume", "-o", run).err
    (run / "model.safetensors").rename(run / "a.onnx")
    for model, advice in {
        run: "--resume writes it",
        run / "checkpoint.pt": "give its folder",
        run / "a.onnx": "ONNX",
    }.items():
        with pytest.raises(unsmear.UsageError, match=advice):
            unsmear.load(model)
    assert cli("train", "motion", data, "--resume", "-o", run).code == 0
    assert unsmear.load(run).card["kind"] == "motion"


def test_a_judge_needs_a_trained_patch_network(pictures, tmp_path):
    with pytest.raises(unsmear.UsageError, match="leave out width"):
        unsmear.train("judge", pictures, tmp_path, width=0.5)


@pytest.mark.parametrize("recipe", ["lettering", "codec"])
def test_a_recipe_whose_lesson_is_simulated_does_not_start_on_pairs_alone(pairs, tmp_path, recipe):
    with pytest.raises(unsmear.UsageError, match="needs sharp pictures"):
        unsmear.train(recipe, pairs, tmp_path / "run", steps=1, batch=2, crop=32)
    assert not (tmp_path / "run").exists()


def test_a_stored_run_of_such_a_recipe_resumes_on_pairs_alone_with_a_warning(cli, pairs, pictures, tmp_path):
    start = unsmear.train("motion", pictures, tmp_path / "start", steps=1, **TINY)
    unsmear.train("lettering", pictures, tmp_path / "run", steps=1, **TINY | {"width": None, "start": start})
    done = cli("train", "lettering", pairs, "-o", tmp_path / "run", "--resume", "--steps", 2, "--device", "cpu")
    assert (done.code, "warning: without sharp pictures" in done.err) == (0, True)


@pytest.mark.parametrize("anneal", [False, True])
def test_a_run_that_was_fitted_to_minutes_is_fitted_to_the_steps_that_extend_it(pictures, tmp_path, anneal):
    unsmear.train("motion", pictures, tmp_path, minutes=1e-6, **TINY)
    unsmear.train("motion", pictures, tmp_path, steps=5, anneal=anneal, resume=True, device="cpu")
    last_rate = state_of(tmp_path)["optimisers"][0]["param_groups"][0]["lr"]
    assert last_rate == pytest.approx(recipes.MOTION.rate / 5)


def test_options_that_have_no_effect_get_a_warning(cli, pairs, pictures, tmp_path, monkeypatch):
    def warnings(*words):
        done = cli("train", "motion", *words, *TINY_WORDS, "-o", tmp_path / "run", "--overwrite", "--quiet")
        assert done.code == 0
        return done.err

    monkeypatch.setitem(recipes.RECIPES, "motion", replace(recipes.MOTION, steps=1))
    assert warnings(pictures, pairs, "--pair-share", 0.2, "--steps", 1, "--anneal") == ""
    assert "--anneal has no effect" in warnings(pictures, "--anneal")
    for data in (pictures, pairs):
        assert "--pair-share has no effect" in warnings(data, "--pair-share", 0.2)


def test_pairs_that_a_recipe_never_draws_are_not_counted(pairs, pictures, tmp_path):
    lines, settings = [], TINY | {"crop": 64, "width": 0.5}
    model = unsmear.train("estimator", [pictures, pairs], tmp_path / "run", steps=1, say=lines.append, **settings)
    assert unsmear.load(model).card["data"] == "4 sharp pictures and 0 pairs"
    assert lines[0].count(" 0 pairs") == 2
    assert any(line.startswith("left out: 6 pairs") for line in lines)


def test_a_reblurrer_says_that_it_leaves_sharp_pictures_out(pairs, pictures, tmp_path):
    unsmear.make_conditions(pairs, tmp_path / "fields", random=True)
    training, _ = find_conditioned_sources([pairs, tmp_path / "fields", pictures])
    assert f"5 sharp pictures of {pictures} that are in no pair" in training.left_out
