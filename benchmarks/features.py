"""Every feature as a job for Python and for the command line, with its inputs and its quality."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from statistics import median

import quality
import torch
from scenes import Size, moving, read, save, save_capture, save_folder, save_video, scene, shimmering

import unsmear
from unsmear.augment import RandomMotionBlur, RandomTurbulence
from unsmear.evaluation.fidelity import psnr
from unsmear.media.video import open_video

STREAK = 13
AIR, MOVEMENT = unsmear.Turbulence(d_over_r0=2), unsmear.MotionBlur(length=30, angle=30)


@dataclass(frozen=True)
class Case:
    input: str
    job: partial
    words: list | None  # of the command that does the same, if there is one
    quality: Callable[..., str]  # of what the job returned


def _files(name, function, source, output, device, flags="", **settings):
    """The job and the words of a command that writes files."""
    job = partial(function, source, output, device=device, overwrite=True, **settings)
    return job, [*name.split(), source, "-o", output, *flags.split(), "--device", device, "--overwrite", "--quiet"]


def restore(folder, size, device):
    source = save_folder(folder / "in", size, "jpg", STREAK)

    def score(outcomes):
        truths = (scene(size, index) for index in range(size.count))
        return quality.gain(truths, (read(x.source) for x in outcomes), (read(x.target) for x in outcomes))

    return Case(size.of("JPEG"), *_files("restore", unsmear.restore_files, source, folder / "out", device), score)


def stack(folder, size, device):
    frames, still = shimmering(size), folder / "still.png"
    source = save_capture(folder / "in.ser", frames)
    both = _files("stack", unsmear.stack_file, source, still, device, "--no-linear", linear=False)
    return Case(size.of("SER frame"), *both, lambda _: quality.of_still(scene(size), frames, read(still)))


def video(folder, size, device):
    clips = save_video(folder / "in.mp4", (frame[0] for frame in shimmering(size))), folder / "out.mp4"

    def score(_):
        before, after = ((frame.image[None] for frame in open_video(clip).frames()) for clip in clips)
        return quality.gain([scene(size)] * size.count, before, after)

    both = _files("restore", unsmear.restore_files, *clips, device, "--kind turbulence", kind="turbulence")
    return Case(size.of("H.264 frame"), *both, score)


def _simulate(name, flags, degradation, score, folder, size, device):
    paths = save(folder / "in.png", scene(size)), folder / "out.png"
    both = _files(f"simulate {name}", unsmear.simulate_files, *paths, device, flags, degradation=degradation)
    return Case(f"{size.of('PNG')}, {name}", *both, lambda _: score(degradation, *map(read, paths)))


simulate_turbulence = partial(_simulate, "turbulence", "--d-over-r0 2", AIR, quality.beside_dense_kernels)
simulate_motion = partial(_simulate, "motion", "--length 30 --angle 30", MOVEMENT, quality.beside_exact_streak)


def pairs(folder, size, device):
    source, made = save_folder(folder / "in", size, "jpg"), folder / "out"

    def score(_):
        names = (path.relative_to(made / "blur") for path in (made / "blur").glob("*/*.png"))
        ratios = (psnr(read(made / "blur" / name)[0], read(made / "sharp" / name)[0]) for name in names)
        return f"the median pair differs by {median(ratios):.1f} dB"

    return Case(size.of("JPEG"), *_files("pairs", unsmear.make_pairs, source, made, device), score)


def conditions(folder, size, device):
    for number, frame in enumerate(chain.from_iterable(moving(size, index) for index in range(size.count))):
        save(folder / f"clip/{number}.png", frame)
    made = folder / "out"

    def score(outcomes):
        blurred, sharp = ([read(x) for x in sorted((made / side).glob("*/*.png"))] for side in ("blur", "sharp"))
        fields = (unsmear.MotionField.load(outcome.target) for outcome in outcomes)
        return quality.gain(blurred, sharp, map(partial(unsmear.reblur, model=None), sharp, fields), " from the blur")

    both = _files("conditions", unsmear.make_conditions, folder / "clip", made, device)
    return Case(size.of("7-frame exposure"), *both, score)


def _augment(transform, folder, size, device):
    batch = (255 * torch.cat([scene(size, index) for index in range(size.count)])).to(device, torch.uint8)
    name = f"{size.of('crop')}, `{type(transform).__name__}`"
    return Case(name, partial(transform, batch), None, lambda _: quality.label_error(transform))


augment_motion = partial(_augment, RandomMotionBlur((STREAK, STREAK)))  # or the best time would be the shortest draw's
augment_turbulence = partial(_augment, RandomTurbulence())


def train(folder, size, device):
    source = save_folder(folder / "in", Size(4, 600, 400), "jpg")
    settings = {"steps": size.count, "batch": 2, "crop": size.width}
    flags = " ".join(f"--{name} {value}" for name, value in settings.items()) + " --from motion"
    both = _files("train motion", partial(unsmear.train, "motion"), source, folder / "run", device, flags, **settings)

    def score(weights):
        return "validation {psnr_input:.2f} → {psnr:.2f} dB".format(**unsmear.load(weights).card["validation"])

    return Case(f"{size.of('step')}, batch 2", partial(both[0], start="motion"), both[1], score)


def evaluate(folder, size, device):
    streaks = {"pairs/sharp": 0, "pairs/blur": STREAK, "restored": 3}
    sharp, _, restored = (save_folder(folder / name, size, "png", streak) for name, streak in streaks.items())

    def score(evaluation):
        ours, theirs = evaluation.pictures[0].restored, quality.by_scikit_image(restored / "0.png", sharp / "0.png")
        gaps = abs(ours["psnr"] - theirs[0]), abs(ours["ssim_per_channel"] - theirs[1])
        return "PSNR {:.0e} and SSIM {:.0e} from scikit-image's".format(*gaps)

    job = partial(unsmear.evaluate, folder / "pairs", restored=restored, device=device)
    words = ["evaluate", folder / "pairs", "--restored", restored, "--device", device, "--quiet"]
    return Case(size.of("PNG pair"), job, words, score)


def tiny(size):
    return Size(min(size.count, 2), 96, 64)


def _sizes(small, usual):
    """Small, usual, and ten times as many."""
    return Size(*small), Size(*usual), Size(10 * usual[0], *usual[1:])


_PICTURES = Size(1, 256, 256), Size(1, 1280, 720), Size(1, 4048, 2276)
_CROPS = _sizes((1, 128, 128), (8, 256, 256))
FEATURES = {
    "restore": {restore: (Size(40, 160, 120), Size(1, 1920, 1250), Size(1, 6000, 4000))},
    "stack": {stack: _sizes((10, 160, 120), (30, 640, 480))},
    "video": {video: _sizes((10, 160, 120), (10, 480, 270))},
    "simulate": {simulate_turbulence: _PICTURES, simulate_motion: _PICTURES},
    "pairs": {pairs: _sizes((4, 128, 128), (3, 640, 360))},
    "conditions": {conditions: _sizes((1, 160, 120), (1, 640, 360))},
    "augment": {augment_motion: _CROPS, augment_turbulence: _CROPS},
    "train": {train: _sizes((1, 64, 64), (3, 128, 128))},
    "evaluate": {evaluate: _sizes((4, 160, 120), (1, 1280, 720))},
}
