"""The share of words that Tesseract reads on simulated signs, by the width of the blur at the working size.

python benchmarks/words.py FONTS TEXT [--model FILE]

FONTS is a folder of TrueType files, and TEXT any English text to take words from.
"""

import argparse
import io
import re
import subprocess
from itertools import repeat
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image

import unsmear
from unsmear.physics.filters import gaussian_blur
from unsmear.restoration.scaling import resize
from unsmear.restoration.still import Restorer

WIDTHS = (5, 6.5, 8, 10, 12.5, 16)
SIDE, LINES = 320, 6


def burst(words, font, seed):
    """A few frames of a sign, whose blur is a third to a half as wide as its letters are tall."""
    rng, sign = np.random.default_rng(seed), Image.new("L", (2 * SIDE, 2 * SIDE), 255)
    height, strength = rng.uniform(22, 38), rng.uniform(2.5, 6)
    for line, word in enumerate(words):
        ImageDraw.Draw(sign).text((SIDE, 90 + 92 * line), word, 0, ImageFont.truetype(font, 2 * height), anchor="mm")
    sign = sign.rotate(rng.uniform(-3, 3), Image.Resampling.BICUBIC, fillcolor=255).reduce(2)
    sharp = rng.uniform(0.1, 0.4) + rng.uniform(0.3, 0.5) * pil_to_tensor(sign)[None] / 255
    air = unsmear.Turbulence(strength, height * rng.uniform(0.3, 0.5) / strength, rng.uniform(20, 100), 1)
    camera = unsmear.Camera(rng.uniform(0.003, 0.015), rng.uniform(0, 0.7), jpeg_quality=rng.choice([0, 60, 75, 90]))
    glow = gaussian_blur(sharp, torch.tensor([rng.uniform(0.2, 0.5) * height]))  # eddies too small for the simulator
    sharp = sharp.lerp(glow, rng.uniform(0, 0.6))
    lens, frames = torch.tensor([rng.uniform(0.5, 1.5)]), air.stream(repeat(sharp, rng.integers(5, 13)), seed)
    return [camera(gaussian_blur(frame, lens), 100 * seed + index)[0] for index, frame in enumerate(frames)]


def share_read(pictures, truths):
    first, *others = (ImageOps.autocontrast(to_pil_image(each)).resize((480, 480)) for each in pictures)
    first.save(pages := io.BytesIO(), "TIFF", save_all=True, append_images=others)
    command = ["tesseract", "-", "-", "--psm", "6", "-c", "tessedit_do_invert=0"]
    text = subprocess.run(command, input=pages.getvalue(), capture_output=True, check=True).stdout.decode().lower()
    found = (set(re.findall("[a-z]+", page)) for page in text.split("\f"))
    return np.mean([len(set(words) & read) / LINES for words, read in zip(truths, found, strict=True)])


def main(given):
    rng, fonts = np.random.default_rng(0), sorted(given.fonts.rglob("*.ttf"))
    vocabulary = sorted(set(re.findall(r"\b[a-z]{5,9}\b", given.text.read_text())))
    truths = [rng.choice(vocabulary, LINES, replace=False) for _ in range(given.signs)]
    bursts = [burst(words, rng.choice(fonts), seed) for seed, words in enumerate(truths)]
    print(f"{'working width':16}{'input':>8}" + "".join(f"{width:>8}" for width in (*WIDTHS, "auto")))
    stacks = [unsmear.stack(frames, restore=False) for frames in bursts]
    for name, small in ("frames", [frames[0] for frames in bursts]), ("stacks", stacks):
        pictures = [resize(each[None], (2 * SIDE,) * 2)[0].clamp(0, 1) for each in small]  # or most would keep scale 1
        held = [Restorer("turbulence", model=given.model).held(each[None], name == "stacks") for each in pictures]
        found = [max(1, each.choice.found.width_px) for each in held]
        sweep = [[Restorer(model=held[0].model, scale=min(1, width / own)) for own in found] for width in WIDTHS]
        shares = [share_read(pictures, truths)]
        for restorers in (*sweep, held):
            shares.append(share_read([do(x[None])[0] for do, x in zip(restorers, pictures, strict=True)], truths))
        print(f"{name:16}" + "".join(f"{share:8.3f}" for share in shares), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fonts", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", type=unsmear.load)
    parser.add_argument("--signs", type=int, default=40)
    main(parser.parse_args())
