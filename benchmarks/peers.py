"""Each feature beside a peer or a plain baseline, on one input. The first entry of a contest is ours."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import cv2
import features
import kornia
import numpy as np
import quality
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from scenes import Size, save_folder, save_video, scene, shimmering

import unsmear
from unsmear.augment import RandomMotionBlur
from unsmear.media.video import open_video
from unsmear.models.at_vardiff import ATVarDiff
from unsmear.models.deblurrers import MimoUNet, NAFNet
from unsmear.models.devices import make_channels_last
from unsmear.models.reblurrers import IdBlau
from unsmear.physics.light import to_linear, to_srgb
from unsmear.training.batches import batches
from unsmear.training.recipes import MOTION
from unsmear.training.sources import find_sources
from unsmear.training.trainer import Trainer

_NAFNET_GOPRO = {"width": 32, "enc_blk_nums": [1, 1, 1, 28], "middle_blk_num": 1, "dec_blk_nums": [1, 1, 1, 1]}


def _untrained(_):
    return "not scored: untrained weights take as long"


@dataclass(frozen=True)
class Entry:
    name: str
    job: Callable
    quality: Callable[..., str]  # of what the job returned
    times: float = 1  # how often the job would run to do the whole work


def _ready(model, device):
    make_channels_last(model)
    return model.to(device).eval()


def deblurrers(folder, size, device, published=()):
    """Published weights can be given. They run as `unsmear restore --model` runs them: channels-last, in float32."""
    sharp, blurred = scene(size), scene(size, streak=features.STREAK).to(device)
    restore = partial(unsmear.restore, blurred, device=device)

    def score(result):
        return quality.gain([sharp], [blurred], [result.clamp(0, 1)])

    yield Entry("`unsmear.restore`", restore, score)
    yield Entry("with kind and scale given", partial(restore, "motion", scale=1), score)
    plain = unsmear.load("motion").to(device)

    def direct():
        with torch.no_grad(), patch("unsmear.nets.winograd.is_faster", return_value=False):
            return plain(blurred)

    yield Entry("the same network alone, by torch's float32 convolutions", direct, score)
    for path in published:
        yield Entry(Path(path).name, partial(restore, model=unsmear.load(path)), score)
    if not published:
        for name, model in (("MIMO-UNet", MimoUNet()), ("NAFNet, width 32", NAFNet(**_NAFNET_GOPRO))):
            yield Entry(name, partial(restore, model=_ready(model, device)), _untrained)


def samplers(folder, size, device):
    [frame] = shimmering(size._replace(count=1))
    restore = partial(unsmear.restore, frame, device=device)
    score = partial(quality.gain, [scene(size)], [frame])
    yield Entry("`vardiff`", partial(restore, model=unsmear.load("vardiff")), lambda result: score([result]))
    paper = partial(restore, model=_ready(ATVarDiff(), device), steps=2)
    yield Entry("AT-VarDiff's 1000 steps: 2 timed, times 500", paper, _untrained, 500)


def stackers(folder, size, device):
    frames = [frame[0] for frame in shimmering(size)]

    def score(still):
        return quality.of_still(scene(size), [frame[None] for frame in frames], still[None])

    yield Entry("`unsmear.stack`", partial(unsmear.stack, frames, device=device), score)
    yield Entry("with `restore=False`", partial(unsmear.stack, frames, restore=False), score)
    yield Entry("the plain mean", lambda: sum(frames) / len(frames), score)


def video_restorers(folder, size, device):
    case = features.video(folder, size, device)

    def one_by_one():
        frames = open_video(folder / "in.mp4").frames()
        restored = (unsmear.restore(frame.image, "turbulence", scale=1, device=device) for frame in frames)
        save_video(folder / "out.mp4", restored)

    yield Entry("`unsmear.restore_files`", case.job, case.quality)
    yield Entry("each frame restored alone, at scale 1", one_by_one, case.quality)


def turbulence_simulators(folder, size, device):
    sharp = scene(size).to(device)
    score = partial(quality.beside_dense_kernels, features.AIR, sharp)
    yield Entry("`Turbulence`, D/r₀ = 2", partial(features.AIR, sharp, 0), score)
    planes, kernels = F.pad(sharp, (16,) * 4, "reflect").transpose(0, 1), torch.rand(100, 1, 33, 33, device=device)
    yield Entry("P2S's 100 convolutions of 33×33, alone", partial(F.conv2d, planes, kernels), lambda _: "no picture")


def motion_simulators(folder, size, device):
    sharp, blur = scene(size).to(device), features.MOVEMENT
    field = unsmear.MotionField.from_displacement(blur.motion(sharp).displacement)
    score, along = partial(quality.beside_exact_streak, blur, sharp), partial(unsmear.reblur, sharp, field)
    yield Entry("`MotionBlur`, a streak of 30 px", partial(blur, sharp), score)
    yield Entry("the same as a field: a path for each pixel", partial(unsmear.MotionBlur(field=field), sharp), score)
    name = f"kornia {kornia.__version__}, one kernel for the picture"
    yield Entry(name, lambda: to_srgb(kornia.filters.motion_blur(to_linear(sharp), 31, blur.angle, 0.0)), score)
    yield Entry("`reblur`, which imitates GoPro's blur", partial(along, unsmear.load("reblur")), score)
    paper = partial(along, _ready(IdBlau(), device), steps=1)
    yield Entry("ID-Blau's 20 steps: 1 timed, times 20", paper, _untrained, 20)


def pair_makers(folder, size, device):
    case = features.pairs(folder, size, device)

    def one_kernel():
        for index in range(size.count):
            sharp = cv2.imread(str(folder / f"in/{index}.jpg"))
            for side, picture in (("sharp", sharp), ("blur", cv2.filter2D(sharp, -1, np.eye(11) / 11))):
                cv2.imwrite(str(folder / f"out/{side}/{index:05d}/00000.png"), picture)

    yield Entry("`unsmear.make_pairs`", case.job, case.quality)
    yield Entry("OpenCV: one fixed streak, and no camera", one_kernel, case.quality)


def condition_makers(folder, size, device):
    case = features.conditions(folder, size, device)
    yield Entry("`unsmear.make_conditions`", case.job, case.quality)
    yield Entry("ID-Blau's summed flow, with DIS: `refine=False`", partial(case.job, refine=False), case.quality)


def augmenters(folder, size, device):
    case = features.augment_motion(folder, size, device)
    theirs, [batch] = kornia.augmentation.RandomMotionBlur(features.STREAK, 180.0, 0.0, p=1.0), case.job.args

    even = RandomMotionBlur((features.STREAK,) * 2, turning=0, zooming=0, parallax=(0, 0))

    def score(_):  # it adds up values, and the keypoints are weighed in light
        return quality.label_error(lambda dots, points: (to_srgb(theirs(dots)[0]), points))

    def in_light():
        return to_srgb(theirs(to_linear(batch / 255))).mul(255).round().byte()

    yield Entry(f"`RandomMotionBlur`, {features.STREAK} px, a path for each pixel", case.job, case.quality)
    yield Entry("with one kernel a crop", partial(even, batch), lambda _: quality.label_error(even))
    yield Entry(f"kornia {kornia.__version__}, one straight kernel a crop", lambda: theirs(batch / 255), score)
    yield Entry("the same in linear light, from and to 8 bits", in_light, score)


def training_steps(folder, size, device):
    recipe = replace(MOTION, batch=size.count, crop=size.width, start="motion")
    sources, _ = find_sources([save_folder(folder / "in", Size(4, 600, 400), "jpg")])
    trainer = Trainer(recipe, 0, Accelerator(cpu=device == "cpu", mixed_precision="no"), None)
    stream = batches(recipe, sources, 0, trainer.accelerator.device)
    ready, plain = next(stream), unsmear.load("motion").to(device)
    adam = torch.optim.Adam(plain.parameters(), 1e-6)

    def plain_step():
        adam.zero_grad()
        F.l1_loss(plain(ready.degraded), ready.target).backward()
        adam.step()

    def score(model, _):
        rows = ready.target, ready.degraded, model(ready.degraded)
        return quality.gain(*([torch.cat(x.split(1), 3)] for x in rows), " on one batch, from the bundled weights")

    ours = partial(score, trainer.objective.model)
    yield Entry("a `motion` step, its simulation included", lambda: trainer.learn(next(stream), 0), ours)
    yield Entry("float32, L1 and Adam, on a ready batch", plain_step, partial(score, plain))


def scorers(folder, size, device):
    case, words = features.evaluate(folder, size, device), "{:.3f} dB, SSIM {:.5f}".format

    def ours(evaluation):
        return words(*(evaluation.pictures[0].restored[name] for name in ("psnr", "ssim_per_channel")))

    def theirs():
        paths = (folder / side / f"{index}.png" for side in ("restored", "pairs/blur") for index in range(size.count))
        return [quality.by_scikit_image(path, folder / "pairs/sharp" / path.name) for path in paths]

    yield Entry("`unsmear.evaluate`: PSNR and two SSIMs", case.job, ours)
    yield Entry("scikit-image: PSNR and one SSIM", theirs, lambda scores: words(*scores[0]))


CONTESTS = {
    "restore": {deblurrers: (Size(1, 1280, 720), "picture"), samplers: (Size(1, 256, 256), "picture")},
    "stack": {stackers: (Size(20, 640, 480), "frame")},
    "video": {video_restorers: (Size(10, 480, 270), "H.264 frame")},
    "simulate": {
        turbulence_simulators: (Size(1, 512, 512), "picture"),
        motion_simulators: (Size(1, 1280, 720), "picture"),
    },
    "pairs": {pair_makers: (Size(3, 640, 360), "JPEG")},
    "conditions": {condition_makers: (Size(1, 640, 360), "7-frame exposure")},
    "augment": {augmenters: (Size(8, 256, 256), "crop")},
    "train": {training_steps: (Size(8, 192, 192), "crop")},
    "evaluate": {scorers: (Size(1, 1280, 720), "PNG pair")},
}
