"""Videos through restoration, streamed from file to file."""

import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from unsmear.errors import cause
from unsmear.jobs.batch import Outcome
from unsmear.jobs.failures import FAILURES
from unsmear.jobs.plan import Task
from unsmear.media.drafts import atomic
from unsmear.media.video import DamagedVideo, Frame, Video, open_video
from unsmear.media.video_output import write_video
from unsmear.models.tiler import Progress
from unsmear.restoration.bars import Step, between_bars
from unsmear.restoration.shimmer import shimmers
from unsmear.restoration.still import Restorer
from unsmear.restoration.video import restore_frames

_SAMPLES, _RUN = 4, 3  # the kind and the scale are chosen from this many runs of this many frames


def restore_video(task: Task, restorer: Restorer, progress: Progress) -> Outcome:
    """A truncated video is written as far as it goes, and is still an error."""
    if task.refusal:
        return Outcome(task.source, task.target, task.refusal)
    try:
        video = open_video(task.source)
        runs = _sample(video, restorer) if restorer.strength else []
        restorer, shimmering, note = _held(runs, restorer) if runs else (restorer, False, None)
        if restorer.choice is None or restorer.choice.model is None:
            losses = _pass_through(video, task)
            progress(1)
        else:
            restore: Step = partial(restore_frames, restorer=restorer, shimmering=shimmering)
            if shimmering:
                restore = between_bars(restore, [run[0] for run in runs])
            del runs
            losses = write_video(task.target, _restored(video, restore, progress), video)
    except FAILURES as error:
        return Outcome(task.source, task.target, cause(error))
    return Outcome(task.source, task.target, losses=tuple(losses), note=note)


def _held(runs: list[list[Tensor]], restorer: Restorer) -> tuple[Restorer, bool, str | None]:
    """One choice for the whole clip, whether it has shimmer to still, and a line that tells it."""
    frames = torch.stack([run[0] for run in runs])
    held = restorer.held(frames)
    choice = held.choose(frames)
    if restorer.kind == "focus":
        return held, False, choice.note
    against_air = choice.model is not None and choice.model.card.get("kind") == "turbulence"
    defocused = against_air and choice.found is not None and choice.found.kind == "focus"
    if restorer.kind == "turbulence" or (against_air and not defocused):
        return held, True, choice.note
    # Mild turbulence leaves single frames sharp or evenly soft, and shows only in how they tremble.
    if (defocused or not choice.model) and 2 * sum(len(run) == _RUN and shimmers(run) for run in runs) > len(runs):
        held = held if restorer.model else restorer.for_kind("turbulence").held(frames)
        return held, True, f"found the shimmer of turbulence; restored at scale {held.choose(frames).scale:g}"
    return held, False, choice.note


def _sample(video: Video, restorer: Restorer) -> list[list[Tensor]]:
    """Runs of successive frames from all along the clip, since it may open on black or on a title."""
    model = restorer.model
    if model and restorer.scale != "auto" and "turbulence" not in (restorer.kind, model.card.get("kind")):
        return [[next(video.frames()).image]]  # nothing is estimated or stilled, so spare a pass of the decoder
    starts = (max(0, video.frame_count - _RUN) * (2 * part + 1) // (2 * _SAMPLES) for part in range(_SAMPLES))
    runs: dict[int, list[Tensor]] = {start: [] for start in starts}
    with suppress(DamagedVideo):  # the restoration meets the same damage, and reports it
        for index, load in enumerate(islice(video.loaders(), max(runs) + _RUN)):
            for start in runs.keys() & range(index - _RUN + 1, index + 1):
                runs[start].append(load().image)
    return [run for run in runs.values() if run] or [[next(video.frames()).image]]


def _pass_through(video: Video, task: Task) -> list[str]:
    if task.source.suffix.lower() == task.target.suffix.lower():  # encoding again would change pixels
        with suppress(DamagedVideo):
            deque(video.loaders(), 0)  # only a whole file is copied
            with atomic(task.target) as draft:
                shutil.copyfile(task.source, draft)
            return []
    return write_video(task.target, video.frames(), video)


def _restored(video: Video, restore: Step, progress: Progress) -> Iterator[Frame]:
    times: deque[tuple[Fraction, Fraction]] = deque()
    damage = None

    def images() -> Iterator[Tensor]:
        nonlocal damage
        try:
            for frame in video.frames():
                times.append((frame.time, frame.duration))
                yield frame.image
        except DamagedVideo as error:  # held back until the frames in the window are out
            damage = error

    for image in restore(images()):
        yield Frame(image, *times.popleft())
        progress(1 / video.frame_count)
    if damage:
        raise damage
