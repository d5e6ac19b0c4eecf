"""What the defaults gain on missed focus, beside the turbulence model alone.

python benchmarks/focus.py PHOTOS [--sheet FILE.png]

PHOTOS are sharp pictures that no model was trained on, of at least 512 px a side.
"""

import argparse
from pathlib import Path

import torch
from torchvision.transforms.v2.functional import center_crop
from torchvision.utils import save_image

import unsmear
from unsmear.evaluation.lpips import LPIPS
from unsmear.media.files import find_pictures
from unsmear.media.read import read_picture
from unsmear.physics.defocus import defocus
from unsmear.physics.light import to_linear, to_srgb
from unsmear.restoration.still import Restorer

DISCS = (5, 8, 12, 20)  # pixels across
SIDE, SCORED = 512, 256
CAMERA = unsmear.Camera(noise=0.006, grain=0.6, colour_noise=0.5, jpeg_quality=92)


@torch.no_grad()
def main(given):
    photos = [read_picture(path).tensor().expand(3, -1, -1) for path in find_pictures(given.photos)]
    sharp, lpips, shown = torch.stack([center_crop(photo, SIDE) for photo in photos]), LPIPS(), []
    truth = center_crop(sharp, SCORED)
    for disc in DISCS:
        blurred = CAMERA(to_srgb(defocus(to_linear(sharp), torch.full((len(sharp),), disc)).clamp(0, 1)), disc)
        restored, choices = Restorer().explained(blurred)
        print(f"{disc} px: focus found in {sum(each.found.kind == 'focus' for each in choices)} of {len(choices)}")
        for name, result in ("input", blurred), ("turbulence", Restorer("turbulence")(blurred)), ("auto", restored):
            middle = center_crop(result, SCORED)
            psnr = -10 * (middle - truth).square().mean((1, 2, 3)).log10()
            distance = torch.cat([lpips(*pair) for pair in zip(middle.split(1), truth.split(1), strict=True)])
            print(f"  {name:12}{psnr.mean():.2f} dB, LPIPS {distance.mean():.3f}", flush=True)
            shown += list(middle[:6])
    if given.sheet:
        save_image(shown, given.sheet, nrow=min(6, len(sharp)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--sheet", type=Path, help="write the first pictures: input, turbulence and auto for each disc")
    main(parser.parse_args())
