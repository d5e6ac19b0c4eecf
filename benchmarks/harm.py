"""What a restorer does where it should do nothing, and on the inputs that tempt it to draw artefacts.

python benchmarks/harm.py KIND PHOTOS [--model FILE] [--sheet FILE.png]

PHOTOS are sharp pictures that the model was not trained on. The model is forced on every picture, at scale 1.
"""

import argparse
from itertools import product
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont
from torchvision.transforms.v2.functional import center_crop, pil_to_tensor
from torchvision.utils import save_image

import unsmear
from unsmear.media.files import find_pictures
from unsmear.media.read import read_picture
from unsmear.physics.defocus import defocus
from unsmear.physics.light import to_linear, to_srgb
from unsmear.restoration.still import KINDS, Restorer

SIDE, MARGIN = 256, 16
CLEAN = unsmear.Camera(noise=0.002)
HARD = {  # name: exposure, camera
    "night": (0.04, unsmear.Camera(noise=0.015, grain=0.6, jpeg_quality=85)),
    "high ISO": (1, unsmear.Camera(noise=0.04, grain=0.6, colour_noise=0.5, jpeg_quality=92)),
    "JPEG at 30": (1, unsmear.Camera(noise=0.002, jpeg_quality=30)),
}


def psnr(pictures, target, where=None):
    errors = (pictures - target).square().mean(1).flatten(1)
    return -10 * (errors if where is None else errors[:, where.flatten()]).mean(1).add(1e-10).log10()


def mosaic(change):
    """The RMS, in 8-bit levels, of the part of a change that repeats with the network's 16 px cells."""
    cells = change.unflatten(3, (-1, 16)).unflatten(2, (-1, 16)).mean((2, 4))
    return 255 * cells.std((2, 3)).max().item()


def timestamp():
    mask = Image.new("L", (SIDE, SIDE))
    ImageDraw.Draw(mask).text((8, 6), "2021-06-14 17:32:08", 255, ImageFont.load_default(20))
    return pil_to_tensor(mask) / 255


def smear(kind, photos):
    """The middles of the photographs, blurred with their surroundings."""
    steps = torch.linspace(0, 1, len(photos))
    if kind == "motion":
        blur = unsmear.MotionBlur(length=6 + 14 * steps, angle=720 * steps, shake=3)
        return center_crop(blur(photos, seed=0), SIDE)
    return center_crop(unsmear.Turbulence(d_over_r0=2.5, sampling=2.5)(photos, seed=0), SIDE)


def measure(restore, kind, photos):
    """Yield a line of figures, and the pictures before and after."""
    sharp, blurred = center_crop(photos, SIDE), CLEAN(smear(kind, photos), 0)
    y, x = torch.meshgrid(*[torch.arange(SIDE) - (SIDE - 1) / 2] * 2, indexing="ij")

    colours = torch.tensor([*product((0, 100, 255), repeat=3), (33, 25, 23), (128, 128, 128)]) / 255
    flat = colours[..., None, None].expand(-1, -1, 72, 88)
    yield f"flat colours move by at most {255 * (restore(flat) - flat).abs().max():.1f} levels", None
    kept = psnr(result := restore(sharp), sharp)
    yield f"sharp pictures stay at {kept.min():.1f} dB or more, {kept.median():.1f} typically", (sharp, result)

    plain, below = restore(blurred), y > 40 - SIDE / 2
    stamped = blurred.lerp(torch.ones(()), timestamp())
    cost = psnr(plain, sharp, below) - psnr(result := restore(stamped), sharp, below)
    yield f"a timestamp costs {cost.mean():.3f} dB, and at most {cost.max():.2f}", (stamped, result)

    for name, where in ("within 4 px of the border", x.abs().maximum(y.abs()) > SIDE / 2 - 4), ("everywhere", None):
        yield f"{name}: {psnr(blurred, sharp, where).mean():.2f} to {psnr(plain, sharp, where).mean():.2f} dB", None

    for name, (exposure, camera) in HARD.items():
        scene = to_srgb(to_linear(photos) * exposure)
        target, taken = center_crop(scene, SIDE), camera(smear(kind, scene), 0)
        before, after = psnr(taken, target), psnr(result := restore(taken), target)
        figures = f"{before.mean():.2f} to {after.mean():.2f} dB, worst change {(after - before).min():+.2f}"
        yield f"{name}: {figures}, mosaic {mosaic(result - taken):.1f} levels", (taken, result)

    subject = (60 - torch.hypot(x + 40, y)).clamp(0, 1)
    behind = to_srgb(defocus(to_linear(sharp), torch.linspace(6, 30, len(sharp))).clamp(0, 1))
    portrait = unsmear.Camera()(behind.lerp(sharp.flip(3), subject))
    kept = psnr(result := restore(portrait), portrait, subject == 0)
    yield (
        f"a defocused background stays at {kept.min():.1f} dB or more, {kept.median():.1f} typically",
        (portrait, result),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--sheet", type=Path, help="write the first pictures of each test, before and after")
    args = parser.parse_args()
    photos = [read_picture(path).tensor().expand(3, -1, -1) for path in find_pictures(args.photos)]
    photos = torch.stack([center_crop(photo, SIDE + 2 * MARGIN) for photo in photos])
    shown = []
    for line, pair in measure(Restorer(args.kind, model=args.model, scale=1), args.kind, photos):
        print(line)
        shown += [pictures[row] for row in (0, 3, 6) for pictures in pair or ()]
    if args.sheet:
        save_image(shown, args.sheet, nrow=6)


if __name__ == "__main__":
    main()
