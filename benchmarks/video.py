"""Steadiness and sharpness of turbulence video on real clips.

    python benchmarks/video.py CLIP...

A CLIP is a folder that holds frames/, and target_masks/ if something moves in it.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import torch
from scenes import save_video

import unsmear
from unsmear.media.files import find_pictures
from unsmear.media.read import read_picture
from unsmear.media.video import open_video


def sharpness(image):
    """The root mean square step between neighbouring pixels, in levels."""
    return 255 * float(image.diff(dim=-1).square().mean() + image.diff(dim=-2).square().mean()) ** 0.5


def centre(image, background):
    """The (y, x) centre of what is darker than the background."""
    weights = (background - image).mean(0).clamp(min=0) ** 2
    return (
        torch.stack([weights.sum(1 - axis) @ torch.arange(weights.shape[axis]).float() for axis in (0, 1)])
        / weights.sum()
    )


def quality(folder, clip, settings):
    before = torch.stack([read_picture(path).tensor() for path in find_pictures(clip / "frames")])
    restored = unsmear.restore(save_video(folder / f"{clip.name}.mkv", before), **settings)  # lossless
    after = torch.stack([frame.image for frame in open_video(restored).frames()])
    was, now = (255 * float(video.diff(dim=0).abs().mean()) for video in (before, after))
    print(f"{clip.name}: frame-to-frame change {was:.2f} → {now:.2f} levels ({was / now:.1f}×)")
    print(f"  sharpness: input's mean {sharpness(before.mean(0)):.2f}, softest result {min(map(sharpness, after)):.2f}")
    if not (clip / "target_masks").is_dir():
        return
    backgrounds = [video.median(0).values for video in (before, after)]
    offsets, ratios = [], []
    for path, *pair in zip(find_pictures(clip / "target_masks"), before, after, strict=True):
        x, y, width, height = cv2.boundingRect(read_picture(path).pixels[..., 0].copy())
        box = (..., slice(y, y + height), slice(x, x + width))
        was, now = (centre(image[box], behind[box]) for image, behind in zip(pair, backgrounds, strict=True))
        offsets.append(float((now - was).norm()))
        ratios.append(sharpness(pair[1][box]) / sharpness(pair[0][box]))
    print(f"  target: moved {sum(offsets) / len(offsets):.2f} px on average, {max(offsets):.2f} at most")
    print(
        f"  target's sharpness over the input's: {sum(ratios) / len(ratios):.3f} on average, {min(ratios):.3f} at least"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clips", type=Path, nargs="+")
    parser.add_argument("--scale", type=float, help="by default, the command's own")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    chosen = {"kind": "turbulence", "device": arguments.device} | (
        {"scale": arguments.scale} if arguments.scale else {}
    )
    with tempfile.TemporaryDirectory() as scratch:
        for each in arguments.clips:
            quality(Path(scratch), each, chosen)
