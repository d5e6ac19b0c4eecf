"""Fast video cut into exposures, each of which gives a blur, its sharp middle frame and their condition."""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unsmear.data.conditions import FOLDER, condition_name
from unsmear.data.layouts import SIDES, Pair, without_sides
from unsmear.errors import UnsmearError, UsageError, cause
from unsmear.jobs.batch import Outcome
from unsmear.jobs.failures import FAILURES
from unsmear.jobs.plan import kept_message, require_apart, require_writable
from unsmear.media import convert
from unsmear.media.files import find_pictures
from unsmear.media.picture import Picture, check_unit_range
from unsmear.media.read import read_picture
from unsmear.media.video import VIDEO_SUFFIXES, is_video, open_video
from unsmear.media.write import write_picture
from unsmear.models.raft import Raft
from unsmear.models.tiler import Progress
from unsmear.physics.accumulation import Flow, accumulated_blur, accumulated_field
from unsmear.physics.fitting import fit_field
from unsmear.physics.flow import optical_flow
from unsmear.physics.motion_field import MotionField

_GOPRO_CLIP = re.compile(r"GOPR\d{4}_(?P<frames>\d\d)_\d\d")
_FRAMES = 7
_WIDEST_STEP = 12  # pixels from frame to frame, over half of the picture
_SAME_BLUR = 4  # levels, root mean square; it allows for a JPEG

_Exposure = tuple[Pair | None, str, list[Tensor]]  # the pair that it is to be like, its name and its frames


def read_image(path: Path) -> Tensor:
    """A grey or RGB (C, H, W) picture. An error names the file, since it is one of several behind an outcome."""
    return _read(path).tensor().contiguous()


def _read(path: Path) -> Picture:
    try:
        picture = convert.without_inks(read_picture(path))
        check_unit_range(picture.pixels)
    except UnsmearError as error:
        raise UnsmearError(f"{path.name}: {error}") from error
    return picture


def choose_flow(flow: str | Path, device: torch.device) -> Flow:
    if flow == "dis":
        return optical_flow
    if flow != "raft" and not Path(flow).is_file():
        raise UsageError(f"flow must be dis, raft or a file of RAFT's weights, not {str(flow)!r}")
    return Raft(None if flow == "raft" else Path(flow), device)


@dataclass(frozen=True)
class _Clip:
    path: Path
    name: str
    pictures: list[Path]  # none for a video

    @property
    def weight(self) -> int:
        return len(self.pictures) or 1

    def depth(self) -> type:
        deep = _read(self.pictures[0]).pixels.itemsize > 1 if self.pictures else open_video(self.path).bits > 8
        return np.uint16 if deep else np.uint8

    def frames(self, progress: Progress) -> Iterator[Tensor]:
        if self.pictures:
            images, count = (read_image(path) for path in self.pictures), len(self.pictures)
        else:
            video = open_video(self.path)
            images, count = (frame.image for frame in video.frames()), video.frame_count
        for image in images:
            yield image
            progress(self.weight / count)


def _find_clips(source: Path) -> list[_Clip]:
    """Each video, and each folder of numbered pictures."""
    if not source.is_dir():
        if not is_video(source):
            raise UsageError(f"{source} is not a video or a folder: for one sharp picture, ask for a random condition")
        return [_Clip(source, source.stem if without_sides(source.stem) == source.stem else source.name, [])]
    clips = [_Clip(path, path.relative_to(source).as_posix(), []) for path in find_pictures(source, VIDEO_SUFFIXES)]
    folders = defaultdict(list)
    for path in find_pictures(source):
        if re.search(r"\d", path.stem):
            folders[path.parent].append(path)
    for folder, pictures in folders.items():
        name = source.resolve().name if folder == source else folder.relative_to(source).as_posix()
        clips.append(_Clip(folder, name, pictures))
    clips = [replace(clip, name=without_sides(clip.name)) for clip in clips]
    if not clips:
        raise UnsmearError(f"{source} holds no pairs, videos or numbered frames: for sharp pictures, ask for random")
    return clips


@dataclass(frozen=True)
class Exposer:
    """Cuts clips into exposures. Only one exposure's frames are in memory."""

    output: Path
    frames: int | None
    like: list[Pair] | None
    flow: Flow
    refine: bool
    linear: bool
    device: torch.device
    overwrite: bool

    def __call__(self, source: Path, progress: Progress) -> Iterator[Outcome]:
        """`source` is a video, or a folder that holds videos or numbered frames."""
        require_apart(source, self.output)
        clips = _find_clips(source)
        for clip in clips:  # a link may lead out of `source`
            require_apart(clip.path, self.output)
        total = sum(clip.weight for clip in clips)
        for clip in clips:
            yield from self._naming_leftovers(clip, self._expose(clip, lambda share: progress(share / total)))

    def _naming_leftovers(self, clip: _Clip, outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
        """A clip's last outcome names the exposures that this run did not replace, which would join its set."""
        others = {path.stem for path in (self.output / SIDES[0] / clip.name).glob("*.png")}
        last = next(outcomes)
        for outcome in outcomes:
            others.discard(last.target.stem)
            yield last
            last = outcome
        if left := sorted(others - {last.target.stem}):
            span = f"{clip.name}/{left[0]}" + f" to {left[-1]}" * (len(left) > 1)
            remark = f"{len(left)} exposures of an earlier run remain in {self.output}: {span}"
            last = replace(last, losses=(*last.losses, remark))
        yield last

    def _expose(self, clip: _Clip, progress: Progress) -> Iterator[Outcome]:
        gopro = _GOPRO_CLIP.fullmatch(clip.path.resolve().name)
        count, found = self.frames or (int(gopro["frames"]) if gopro else _FRAMES), False
        try:
            depth = clip.depth()
            for pair, name, window in self._windows(clip, count, depth, progress):
                found = True
                yield self._write(clip, f"{clip.name}/{name}.png", window, depth, pair)
            if not found:
                wanted = f"run of {count} frames" if self.like is None else "frame that is a sharp picture of the pairs"
                raise UnsmearError(f"it has no {wanted}")
        except FAILURES as error:
            yield Outcome(clip.path, self.output, cause(error))

    def _windows(self, clip: _Clip, count: int, depth: type, progress: Progress) -> Iterator[_Exposure]:
        """Runs of frames, end to end; or, to be like a data set, around each of its sharp pictures."""
        own = [pair for pair in self.like or [] if pair.scene in (clip.name, Path(clip.name).name)]
        if self.like is not None and not own:
            raise UnsmearError(f"the set has no clip called {Path(clip.name).name}: give its folder the same name")
        pairs = {_digest(read_image(pair.sharp), depth): pair for pair in own}
        window: deque[Tensor] = deque(maxlen=count)
        for number, frame in enumerate(clip.frames(progress), 1):
            if window and frame.shape != window[0].shape:
                raise UnsmearError(f"frame {number} differs in size from the one before, so this is not one clip")
            window.append(frame)
            if self.like is None and number % count == 0:
                yield None, f"{number // count:06d}", list(window)
            elif pairs and number >= count and (pair := pairs.pop(_digest(window[count // 2], depth), None)):
                yield pair, pair.blur.stem, list(window)

    def _write(self, clip: _Clip, name: str, window: list[Tensor], depth: type, like: Pair | None) -> Outcome:
        pictures = [self.output / side / name for side in SIDES]
        target = self.output / FOLDER / condition_name(name)
        if target.exists() and not self.overwrite:
            return Outcome(clip.path, target, kept_message(target))
        require_writable(target, self.overwrite)
        frames = [frame[None].to(self.device) for frame in window]
        sharp = frames[len(frames) // 2]
        made = [Picture.from_tensor(image[0], depth) for image in (accumulated_blur(frames, self.linear), sharp)]
        for path, picture in zip(pictures, made, strict=True):
            # The condition is written last, so an interrupted run leaves these very pictures without it.
            if path.exists() and not self.overwrite and not np.array_equal(_read(path).pixels, picture.pixels):
                return Outcome(clip.path, target, kept_message(path))
        field = accumulated_field(frames, self.flow)
        if self.refine:
            field = fit_field(sharp, accumulated_blur(frames), field)
        for path, picture in zip(pictures, made, strict=True):
            write_picture(picture, path)
        field.save(target)
        return Outcome(clip.path, target, losses=tuple(_doubts(made[0], field, len(window), like)))


def _doubts(blurred: Picture, field: MotionField, count: int, like: Pair | None) -> Iterator[str]:
    if (step := float(field.magnitude.median()) / count) > _WIDEST_STEP:
        yield f"its frames lie about {step:.0f} px apart, so the blur shows copies: are they successive frames?"
    if like and (theirs := read_image(like.blur)).shape == (ours := blurred.tensor()).shape:
        levels = 255 * float((theirs - ours).square().mean().sqrt())
        if levels > _SAME_BLUR:
            yield f"the mean of {count} frames is {levels:.0f} levels from {like.blur}: check --frames and --linear"


def _digest(image: Tensor, depth: type) -> bytes:
    return hashlib.sha256(Picture.from_tensor(image, depth).pixels.tobytes()).digest()
