"""How often `--kind auto` is right.

python benchmarks/kind.py simulated PHOTOS    scenes made from the photographs that training holds out
python benchmarks/kind.py KIND PATH...        pictures and folders that are all sharp, motion or turbulence
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import torch

import unsmear
from unsmear.data.footage import Footage
from unsmear.data.random_motion import MotionDistribution
from unsmear.data.random_turbulence import TurbulenceDistribution
from unsmear.data.sample import Dice
from unsmear.media.files import find_pictures
from unsmear.media.read import read_picture
from unsmear.models.estimator import FINDINGS
from unsmear.physics.defocus import defocus
from unsmear.restoration.diagnosis import diagnose
from unsmear.restoration.scaling import resize
from unsmear.training.sources import find_sources

CAPTIONED = Footage(flat=0, sharp=0, captions=1)
SHAKE = MotionDistribution(length=(5, 48), objects=0, footage=Footage(flat=0, sharp=0, noise=(0.0005, 0.012)))
AIR = TurbulenceDistribution(d_over_r0=(1.5, 7), sampling=(2, 5), seeing=(1.2, 6.5), footage=CAPTIONED)


def scenes(photo, seed):
    """Yield a name, the right finding and a picture, for each thing that can happen to a grey (1, 1, H, W) photo."""
    dice, camera = Dice([seed], "scenes"), unsmear.Camera(noise=0.004, jpeg_quality=88)
    y, x = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in photo.shape[2:]), indexing="ij")
    subject = ((0.5 - torch.hypot(x - dice.uniform(-0.3, 0.3), y - dice.uniform(-0.3, 0.3))) * 100).clamp(0, 1)
    sky = ((-0.1 - y) * 8).clamp(0, 1)
    streak = unsmear.MotionBlur(length=dice.uniform(8, 30), angle=dice.uniform(0, 180))
    unfocused = defocus(photo, dice.log_uniform(5, 20)).clamp(0, 1)
    shaken, turbulent = SHAKE(photo, seed).degraded, AIR(photo.lerp(0.8 + 0.1 * y, sky), seed).degraded
    yield "sharp", "sharp", photo
    yield "sharp subject, defocused behind", "sharp", camera(unfocused.lerp(photo, subject), seed)
    yield "camera shake", "motion", shaken
    yield "moving subject, sharp behind", "motion", camera(photo.lerp(streak(photo), streak(subject[None, None])), seed)
    yield "turbulence, sky, caption or bar", "turbulence", turbulent
    weak = unsmear.Turbulence(dice.uniform(2, 4).item(), sampling=0.7, fresnel_number=1, kernel_spacing=32)
    yield "weak turbulence, by exact optics", "turbulence", camera(weak(photo[..., :256, :256], seed), seed)
    yield "missed focus", "focus", camera(unfocused, seed)
    for name, kind, picture in ("shake", "motion", shaken), ("turbulence", "turbulence", turbulent):
        yield f"{name}, enlarged 3×", kind, resize(picture, [3 * side for side in picture.shape[2:]]).clamp(0, 1)


def cases(kind, paths):
    if kind == "simulated":
        for seed, held_out in enumerate(find_sources(paths)[1].sharp * 2):
            yield from scenes(read_picture(held_out.path).tensor().mean(0)[None, None, :512, :512], seed)
        return
    for path in paths:
        for file in find_pictures(path) if path.is_dir() else [path]:
            yield str(path), kind, read_picture(file).tensor()[None]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["simulated", *FINDINGS])
    parser.add_argument("paths", type=Path, nargs="+")
    args = parser.parse_args()
    estimator, found = unsmear.load("estimator"), defaultdict(Counter)
    for name, kind, picture in cases(args.kind, args.paths):
        found[name, kind][diagnose(estimator, picture).kind] += 1
    for (name, kind), counts in found.items():
        print(f"{counts[kind]:4} of {counts.total():<4}{name}: {dict(counts)}")


if __name__ == "__main__":
    main()
