"""Blur conditions from fast video, from blurred and sharp pairs, or by chance."""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from unsmear.data.conditions import FOLDER, condition_name, random_field
from unsmear.data.layouts import Pair, find_pairs
from unsmear.errors import UnsmearError, UsageError, cause
from unsmear.jobs.batch import Outcome
from unsmear.jobs.plan import exists
from unsmear.media import convert
from unsmear.media.files import find_pictures
from unsmear.media.picture import Picture
from unsmear.media.read import read_picture
from unsmear.media.video import VIDEO_SUFFIXES, open_video
from unsmear.media.write import write_picture
from unsmear.models.devices import choose_device
from unsmear.models.raft import Raft
from unsmear.models.tiler import Progress, ignore
from unsmear.physics.accumulation import Flow, accumulated_blur, accumulated_field
from unsmear.physics.fitting import fit_field
from unsmear.physics.flow import optical_flow
from unsmear.physics.seeds import derive

_GOPRO_CLIP = re.compile(r"GOPR\d{4}_(?P<frames>\d\d)_\d\d")
_FRAMES = 7
_FAILURES = (UnsmearError, OSError, MemoryError, RuntimeError)  # torch's allocator raises RuntimeError


def make_conditions(
    source: str | Path,
    output: str | Path,
    *,
    random: bool = False,
    frames: int | None = None,
    like: str | Path | None = None,
    flow: str | Path = "dis",
    refine: bool = True,
    linear: bool = False,
    seed: int = 0,
    device: str | torch.device = "auto",
    overwrite: bool = False,
    progress: Progress = ignore,
    on_outcome: Callable[[Outcome], None] = lambda outcome: None,
) -> list[Outcome]:
    """Write motion fields as `unsmear conditions` does. An input that fails does not raise.

    A folder of pairs gives a fitted NAME.npy for each pair, and with `random` a folder of pictures gives a random one
    for each. Anything else is taken as fast video, or folders of its frames, and gives blur/, sharp/ and conditions/.

    Args:
        frames: How many make one exposure; an odd number. By default a GoPro clip's own, or else 7.
        like: A data set that was made from these clips. The exposures are then its pairs, under their names.
        flow: "dis", "raft", or a file of RAFT's weights.
        refine: Fit the summed flow to the blur. Without this, the condition is the paper's.
        linear: Average light, as a camera does, and not sRGB values, as the GoPro set does.
    """
    source, output, chosen = Path(source), Path(output), choose_device(device)
    if not source.exists():
        raise UnsmearError(f"{source}: no such file or folder")
    if frames is not None and (frames < 3 or frames % 2 == 0):
        raise UsageError(f"frames must be odd and at least 3, so that one is in the middle, not {frames}")
    pairs = _all_pairs(source) if source.is_dir() and not random else []
    if (random or pairs) and (frames or like or linear or not refine or flow != "dis"):
        raise UsageError("frames, like, flow, refine and linear apply to video, not to pairs or random conditions")

    results: Iterator[Outcome]
    if random:
        names = _picture_names(source)
        draws = {name: (path, partial(_draw, path, derive(seed, name))) for name, path in names.items()}
        results = _one_each(draws, output, overwrite, progress)
    elif pairs:
        fits = {pair.name: (pair.blur, partial(_fit, pair, chosen)) for pair in pairs}
        results = _one_each(fits, output, overwrite, progress)
    else:
        if source.is_dir() and output.resolve().is_relative_to(source.resolve()):
            raise UsageError(f"the output {output} must lie outside the input {source}")
        clips, models = _find_clips(source), _all_pairs(Path(like)) if like else None
        exposer = _Exposer(output, frames, models, _flow(flow, chosen), refine, linear, chosen, overwrite)
        total = sum(clip.weight for clip in clips)
        results = (each for clip in clips for each in exposer(clip, lambda share: progress(share / total)))
    outcomes = []
    for outcome in results:
        outcomes.append(outcome)
        on_outcome(outcome)
    return outcomes


def _all_pairs(folder: Path) -> list[Pair]:
    train, test = find_pairs(folder, "train"), find_pairs(folder, "test")
    if unmatched := train.unmatched + test.unmatched:
        raise UnsmearError(f"{len(set(unmatched))} files have no single partner, such as {unmatched[0]}")
    return list(dict.fromkeys(train.pairs + test.pairs))


def _picture_names(source: Path) -> dict[str, Path]:
    if not source.is_dir():
        return {source.name: source}
    names = {pair.name: pair.sharp for pair in _all_pairs(source)}
    names = names or {path.relative_to(source).as_posix(): path for path in find_pictures(source)}
    if not names:
        raise UnsmearError(f"{source} holds no pictures")
    return names


def _one_each(
    work: Mapping[str, tuple[Path, Callable[[Path], None]]], output: Path, overwrite: bool, progress: Progress
) -> Iterator[Outcome]:
    written = set()
    for name, (source, write) in work.items():
        target = output / condition_name(name)
        try:
            if target in written:
                raise UnsmearError(f"its output, {target}, is also that of another picture")
            if target.exists() and not overwrite:
                raise UnsmearError(exists(target))
            write(target)
            written.add(target)
            yield Outcome(source, target)
        except _FAILURES as error:
            yield Outcome(source, target, cause(error))
        progress(1 / len(work))


def _draw(picture: Path, seed: int, target: Path) -> None:
    height, width = read_picture(picture).pixels.shape[:2]
    random_field(height, width, seed).save(target)


def _fit(pair: Pair, device: torch.device, target: Path) -> None:
    sharp, blurred = (_image(path).mean(0)[None, None].to(device) for path in (pair.sharp, pair.blur))
    fit_field(sharp, blurred).save(target)


def _image(path: Path) -> Tensor:
    try:
        return convert.without_inks(read_picture(path)).tensor().contiguous()
    except UnsmearError as error:
        raise UnsmearError(f"{path.name}: {error}") from error


def _flow(flow: str | Path, device: torch.device) -> Flow:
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

    def frames(self, progress: Progress) -> Iterator[Tensor]:
        if self.pictures:
            images, count = (_image(path) for path in self.pictures), len(self.pictures)
        else:
            video = open_video(self.path)
            images, count = (frame.image for frame in video.frames()), video.frame_count
        for image in images:
            yield image
            progress(self.weight / count)


def _find_clips(source: Path) -> list[_Clip]:
    """Each video, and each folder of numbered pictures."""
    if not source.is_dir():
        if source.suffix.lower() not in VIDEO_SUFFIXES:
            raise UsageError(f"{source} is not a video or a folder: for one sharp picture, ask for a random condition")
        return [_Clip(source, source.stem, [])]
    clips = [_Clip(path, path.relative_to(source).as_posix(), []) for path in find_pictures(source, VIDEO_SUFFIXES)]
    folders = defaultdict(list)
    for path in find_pictures(source):
        if re.search(r"\d", path.stem):
            folders[path.parent].append(path)
    for folder, pictures in folders.items():
        name = source.resolve().name if folder == source else folder.relative_to(source).as_posix()
        clips.append(_Clip(folder, name, pictures))
    if not clips:
        raise UnsmearError(f"{source} holds no pairs, videos or numbered frames: for sharp pictures, ask for random")
    return clips


@dataclass(frozen=True)
class _Exposer:
    """Cuts clips into exposures. Only one exposure's frames are in memory."""

    output: Path
    frames: int | None
    like: list[Pair] | None
    flow: Flow
    refine: bool
    linear: bool
    device: torch.device
    overwrite: bool

    def __call__(self, clip: _Clip, progress: Progress) -> Iterator[Outcome]:
        gopro = _GOPRO_CLIP.fullmatch(clip.path.resolve().name)
        count, found = self.frames or (int(gopro["frames"]) if gopro else _FRAMES), False
        try:
            for name, window in self._windows(clip, count, progress):
                found = True
                yield self._write(clip, f"{clip.name}/{name}.png", window)
            if not found:
                wanted = f"run of {count} frames" if self.like is None else "frame that is a sharp picture of the pairs"
                raise UnsmearError(f"it has no {wanted}")
        except _FAILURES as error:
            yield Outcome(clip.path, self.output, cause(error))

    def _windows(self, clip: _Clip, count: int, progress: Progress) -> Iterator[tuple[str, list[Tensor]]]:
        """Runs of frames, end to end; or, to be like a data set, around each of its sharp pictures."""
        own = [pair for pair in self.like or [] if pair.scene == Path(clip.name).name]
        names = {_digest(_image(pair.sharp)): pair.blur.stem for pair in own}
        window: deque[Tensor] = deque(maxlen=count)
        for number, frame in enumerate(clip.frames(progress), 1):
            if window and frame.shape != window[0].shape:
                raise UnsmearError(f"frame {number} differs in size from the one before, so this is not one clip")
            window.append(frame)
            if self.like is None and number % count == 0:
                yield f"{number // count:06d}", list(window)
            elif names and number >= count and (name := names.pop(_digest(window[count // 2]), None)):
                yield name, list(window)

    def _write(self, clip: _Clip, name: str, window: list[Tensor]) -> Outcome:
        pictures = [self.output / side / name for side in ("blur", "sharp")]
        target = self.output / FOLDER / condition_name(name)
        if not self.overwrite and (kept := next((path for path in (target, *pictures) if path.exists()), None)):
            return Outcome(clip.path, target, exists(kept))
        frames = [frame[None].to(self.device) for frame in window]
        sharp, field = frames[len(frames) // 2], accumulated_field(frames, self.flow)
        if self.refine:
            field = fit_field(sharp, accumulated_blur(frames), field)
        for path, image in zip(pictures, (accumulated_blur(frames, self.linear), sharp), strict=True):
            write_picture(Picture.from_tensor(image[0]), path)
        field.save(target)
        return Outcome(clip.path, target)


def _digest(image: Tensor) -> bytes:
    return hashlib.sha256(image.numpy().tobytes()).digest()
