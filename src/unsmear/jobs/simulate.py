"""Pictures and videos through simulated turbulence or motion."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import count, repeat
from pathlib import Path

import torch
from torch import Tensor

from unsmear.data.random_motion import MotionDistribution
from unsmear.data.reblurring import load_reblurrer, reblur
from unsmear.errors import UsageError, cause
from unsmear.jobs.batch import Outcome, process_pictures
from unsmear.jobs.failures import FAILURES
from unsmear.jobs.plan import Task, plan_outputs
from unsmear.media import convert
from unsmear.media.files import PICTURE_SUFFIXES
from unsmear.media.picture import Picture
from unsmear.media.read import read_picture
from unsmear.media.transparency import visible, with_visible
from unsmear.media.video import VIDEO_SUFFIXES, Frame, is_video, open_video
from unsmear.media.video_output import write_video
from unsmear.models.devices import choose_device
from unsmear.models.reblurrers import Reblurrer
from unsmear.models.tiler import Progress, ignore
from unsmear.physics.camera import Camera
from unsmear.physics.motion import MotionBlur
from unsmear.physics.motion_field import MotionField
from unsmear.physics.seeds import derive
from unsmear.physics.settings import require
from unsmear.physics.turbulence import Turbulence
from unsmear.streams import with_results

Degradation = Turbulence | MotionBlur | MotionDistribution
RANDOM_MOTION = MotionDistribution(length=(8, 48), ghosted=0, linear=1, highlights=0)  # they would wipe a white page


def simulate_files(
    source: str | Path,
    output: str | Path | None,
    degradation: Degradation,
    *,
    camera: Camera | None = None,
    model: str | Path | None = None,
    steps: int | None = None,
    frames: int | None = None,
    rate: float = 25,
    seed: int = 0,
    format: str | None = None,
    device: str | torch.device = "auto",
    overwrite: bool = False,
    progress: Progress = ignore,
    on_outcome: Callable[[Outcome], None] = lambda outcome: None,
) -> list[Outcome]:
    """Degrade a picture, a video or a folder of them, as `unsmear simulate` does.

    A `MotionDistribution` draws a camera movement for each file. A single file gets `seed` itself, and each file of
    a folder a seed derived from its name. With `frames`, one picture becomes a video at `rate` frames a second.
    A reblurrer as `model` draws the blur along the movement's field, in `steps` sampling steps.
    A file that fails does not raise: its `Outcome.error` says why.
    """
    source = Path(source)
    if not isinstance(degradation, Degradation):
        raise UsageError(
            f"degradation must be Turbulence, MotionBlur or MotionDistribution, not {type(degradation).__name__}"
        )
    require("rate", rate, 0.01, 1000)
    if frames is not None and frames < 1:
        raise UsageError(f"frames must be at least 1, got {frames}")
    chosen = choose_device(device)
    simulation = _Simulation(degradation, camera, chosen, seed, _reblurrer(model, steps, degradation, chosen), steps)
    tasks = _plan(source, output, frames, format, overwrite)
    if isinstance(degradation, MotionBlur) and degradation.field and tasks[0].source == source:
        _check_field(tasks[0], degradation)
    outcomes = []
    for task in tasks:
        own = seed if task.source == source else derive(seed, task.source.relative_to(source).as_posix())
        outcome = _run(task, replace(simulation, seed=own), frames, rate, lambda share: progress(share / len(tasks)))
        outcomes.append(outcome)
        on_outcome(outcome)
    return outcomes


@dataclass(frozen=True)
class _Simulation:
    degradation: Degradation
    camera: Camera | None
    device: torch.device
    seed: int
    model: Reblurrer | None
    steps: int | None

    @torch.no_grad()
    def images(self, images: Iterable[Tensor]) -> Iterator[Tensor]:
        """Successive (C, H, W) frames, lazily. The air evolves; shake and noise are drawn anew for each."""
        batches = (image[None].to(self.device) for image in images)
        degraded: Iterator[Tensor]
        if isinstance(self.degradation, Turbulence):
            degraded = self.degradation.stream(batches, self.seed)
        else:
            degraded = map(partial(self._move, self.degradation), batches, self._seeds())
        for batch, seed in zip(degraded, self._seeds(), strict=False):
            yield (self.camera(batch, seed) if self.camera else batch)[0]

    def frames(self, frames: Iterable[Frame], each: Callable[[], None]) -> Iterator[Frame]:
        for frame, image in with_results(frames, lambda read: self.images(frame.image for frame in read)):
            yield replace(frame, image=image)
            each()

    def pictures(self, pictures: list[Picture], progress: Progress) -> list[Picture]:
        [picture] = pictures
        sharp = convert.as_light(picture)
        [image] = self.images([before := visible(sharp)])
        progress(1)
        return [picture if torch.equal(image.cpu(), before) else with_visible(sharp, image)]

    def _move(self, motion: MotionBlur | MotionDistribution, batch: Tensor, seed: int) -> Tensor:
        if isinstance(motion, MotionDistribution):  # a model is told only of straight streaks
            motion = (replace(motion, shaky=0) if self.model else motion).draw([self.seed], *batch.shape[2:])
        if not self.model:
            return motion(batch, seed)
        field = MotionField.from_displacement(motion.motion(batch, seed).displacement)
        return reblur(batch.clamp(0, 1), field, self.model, seed=seed, steps=self.steps)

    def _seeds(self) -> Iterator[int]:
        return (derive(self.seed, "frame", index) if index else self.seed for index in count())


def _reblurrer(
    model: str | Path | None, steps: int | None, degradation: Degradation, device: torch.device
) -> Reblurrer | None:
    if model is None:
        if steps is not None:
            raise UsageError("steps needs a model")
        return None
    if isinstance(degradation, Turbulence):
        raise UsageError("model applies to motion, not to turbulence")
    for name in ("shake", "highlights", "frames") if isinstance(degradation, MotionBlur) else ():
        if torch.as_tensor(getattr(degradation, name)).any():
            raise UsageError(f"{name} cannot be combined with a model, which is told only of straight streaks")
    loaded = load_reblurrer(model, device)
    loaded.check_steps(steps)
    return loaded


def _check_field(task: Task, blur: MotionBlur) -> None:
    """A field that does not fit the only input is a misuse. In a folder, it fails just that file."""
    try:
        picture = None if is_video(task.source) else read_picture(task.source)
        first = picture.tensor() if picture else next(open_video(task.source).frames()).image
        blur.motion(first[None], 0)
    except UsageError:
        raise
    except FAILURES:  # the work meets the same fault, and reports it
        pass


def _plan(
    source: Path, output: str | Path | None, frames: int | None, format: str | None, overwrite: bool
) -> list[Task]:
    if frames is not None:
        if source.is_dir() or is_video(source):
            raise UsageError("frames applies only to one still picture: a video keeps its own")
        output = output or source.with_name(f"{source.stem}.simulated.mp4")
    suffixes = PICTURE_SUFFIXES | VIDEO_SUFFIXES
    tasks = plan_outputs([source], output, tag="simulated", format=format, overwrite=overwrite, suffixes=suffixes)
    for task in tasks:
        if is_video(task.target) and not is_video(task.source) and frames is None and not task.refusal:
            raise UsageError(f"{task.target} is a video: say how many frames to make with --frames")
        if not is_video(task.target) and (is_video(task.source) or frames is not None):
            raise UsageError(f"the output must be a video such as an .mp4 or a lossless .mkv, not {task.target}")
    return tasks


def _run(task: Task, simulation: _Simulation, frames: int | None, rate: float, progress: Progress) -> Outcome:
    if task.refusal or not is_video(task.target):
        [outcome] = process_pictures([task], simulation.pictures, progress=progress)
        return outcome
    losses: list[str] = []
    try:
        if frames is None:
            video = open_video(task.source)
            sharp, frames = video.frames(), video.frame_count
        else:
            video, (sharp, losses) = None, _held_still(task.source, frames, rate)
        losses += write_video(task.target, simulation.frames(sharp, partial(progress, 1 / frames)), video)
    except FAILURES as error:
        return Outcome(task.source, task.target, cause(error))
    return Outcome(task.source, task.target, losses=tuple(losses))


def _held_still(path: Path, frames: int, rate: float) -> tuple[Iterator[Frame], list[str]]:
    picture = convert.with_straight_alpha(convert.as_light(read_picture(path)))
    losses = list(picture.metadata.losses)
    if picture.pixels.itemsize > 1:
        losses.append("its samples became 8 bits")
    if not convert.is_opaque(picture):
        losses.append("video has no transparency, so it was laid on white")
    period = 1 / Fraction(rate).limit_denominator(1001)
    images = repeat(convert.on_white(picture).tensor(), frames)
    return (Frame(image, index * period, period) for index, image in enumerate(images)), losses
