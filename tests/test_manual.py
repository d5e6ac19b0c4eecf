"""The manual's examples, run on tiny files with the names that they use."""

import re
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import typer
from footage import make_clip, through_air, write_ser
from PIL import Image

import unsmear
from unsmear.cli.app import app
from unsmear.evaluation.pretrained import fetch_weights
from unsmear.models.catalogue import locate
from unsmear.training import validation

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TOO_LARGE = re.compile(r"GOPRO_Large_all|--protocol perceptual")  # whole blocks, or lines, that are only parsed


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    """The words of each `unsmear` command, and whether it can run here."""
    for block in blocks(page, "sh"):
        lines = block.splitlines()
        for line in lines:
            if found := re.search(r"(?:^|bin/|-m )unsmear (.*)", line):
                runs = not (TOO_LARGE.search(lines[0]) or TOO_LARGE.search(line) or line.startswith("torchrun"))
                yield shlex.split(found[1], comments=True), runs


def shortened(words):
    """Examples reuse their output names, and train for hours."""
    text = re.sub(
        r" --(minutes|batch|crop|frames) [\d.]+(?= |$)", lambda x: " --frames 3" * (x[1] == "frames"), shlex.join(words)
    )
    if words[0] == "train":
        text += " --steps 1 --batch 2 --crop 32" + " --width 0.125" * ("--from" not in words)
    return shlex.split(text) + ["--overwrite"] * (words[0] not in ("evaluate", "models"))


@pytest.fixture
def frames(photo):
    return [np.uint8(255 * frame) for frame in through_air([photo[150:214, 260:340] / 255] * 4)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, photo, streaked, frames):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(validation, "_BATCHES", 1)
    for index, frame in enumerate(frames[:3]):
        window = np.s_[100 + 60 * index :, 260:340]
        sharp, blurred = photo[window][:64], streaked[window][:64]
        pictures = {
            "frames": frame,
            "holiday": blurred,
            "another_tools_output": sharp,
            "photos": sharp,
            "my_photos": sharp,
        }
        for pairs in ("pairs", "my_pairs", "GOPRO_Large", "gopro"):
            pictures |= {f"{pairs}/blur": blurred, f"{pairs}/sharp": sharp}
        for folder, picture in pictures.items():
            Path(folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(f"{folder}/{index}.png")
    for name in ("photo.jpg", "a.jpg", "a.png", "far.png", "far.tif"):
        Image.fromarray(blurred).save(name)
    make_clip(Path("clip.mp4"), range(3))
    write_ser(Path("moon.ser"), np.stack(frames)[..., 1])
    write_ser(Path("jupiter.ser"), np.stack([cv2.resize(frame[..., 1], (520, 440)) for frame in frames]))
    unsmear.MotionField.from_displacement(torch.full((2, 64, 80), 4.0)).save("condition.npy")
    Path("RUN").mkdir()
    shutil.copy(locate("motion"), "RUN/model.safetensors")


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_the_commands_run(page, cli):
    for words, runs in commands(page):
        if runs:
            if words[:2] in (["train", name] for name in ("turbulence", "lettering", "codec", "vardiff")):
                fetch_weights("timm/vgg16.tv_in1k")  # skips the test when offline
            done = cli(*shortened(words))
            assert done.code == 0, (words, done.err)
        else:
            typer.main.get_command(app).commands[words[0]].make_context(words[0], words[1:])


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_runs(page, frames):
    images = torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2) / 255
    names = {"unsmear": unsmear, "image": frames[0], "images": images, "frames": frames}
    if page.name == "turbulence-physics.md":
        names["frames"] = images.split(1)
    if page.name == "exporting.md":
        unsmear.export("motion", "motion.onnx")
    for block in blocks(page, "python"):
        exec(block, names)


def test_every_link_leads_somewhere():
    for page in PAGES:
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8").lower(), re.MULTILINE)
                assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], page.name
