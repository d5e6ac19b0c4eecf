"""Pictures through a transform: reading and writing overlap the work, and one bad file stops no other."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from unsmear.errors import UnsmearError, UsageError, cause
from unsmear.jobs.failures import FAILURES
from unsmear.jobs.plan import Task
from unsmear.media.drafts import atomic
from unsmear.media.files import WRITABLE
from unsmear.media.picture import Picture
from unsmear.media.read import read_picture
from unsmear.media.write import format_of, write_picture
from unsmear.models.tiler import Progress, ignore

Result = Picture | tuple[Picture, str | None]  # a picture, or one with a note for the user
Transform = Callable[[list[Picture], Progress], Sequence[Result]]  # of pictures that share one shape
_GROUP_PIXELS = 2**19  # smaller pictures go through the transform together
_GROUP_FILES = 64


@dataclass(frozen=True)
class Outcome:
    source: Path
    target: Path
    error: str | None = None  # why nothing was written
    losses: tuple[str, ...] = ()  # what the output could not keep
    note: str | None = None  # what was found and chosen, where that was left to unsmear
    is_uncertainty: bool = False  # the target shows where a restoration is unsure, and is not one itself


@dataclass(frozen=True)
class _Group:
    tasks: list[Task]
    pictures: list[Picture]
    error: str | None = None


def require_quality(quality: int | None) -> None:
    if quality is not None and not 1 <= quality <= 100:
        raise UsageError(f"quality must be from 1 to 100, not {quality}")


def process_pictures(
    tasks: list[Task], transform: Transform, *, quality: int | None = None, progress: Progress = ignore
) -> Iterator[Outcome]:
    """Yield each task's outcome, in order. At most three groups of pictures are in memory."""
    # A file's size stands in for its work: it is known without opening the file.
    sizes = {task: 0 if task.refusal else task.source.stat().st_size for task in tasks}
    total = sum(sizes.values()) or 1

    def advance(group: _Group, share: float) -> None:
        progress(share * sum(sizes[task] for task in group.tasks) / total)

    def transformed(group: _Group) -> Iterable[Outcome]:
        """Transforms at once, and writes as the outcomes are taken."""
        if not (error := group.error):
            try:
                results = transform(group.pictures, partial(advance, group))
                return map(partial(_write, quality), group.tasks, group.pictures, results)
            except FAILURES as failure:
                error = cause(failure)
        advance(group, 1)
        return [Outcome(task.source, task.target, error) for task in group.tasks]

    groups = _read_groups(tasks)
    if len(tasks) == 1:  # nothing can overlap, and starting threads is a tenth of a small job
        yield from transformed(next(groups))
        return
    with ThreadPoolExecutor(2) as pool:
        reading = pool.submit(next, groups, None)
        writing: Future[list[Outcome]] = pool.submit(list)
        while group := reading.result():
            reading = pool.submit(next, groups, None)
            outcomes = transformed(group)
            written, writing = writing.result(), pool.submit(list, outcomes)
            yield from written
        yield from writing.result()


def _read_groups(tasks: list[Task]) -> Iterator[_Group]:
    group = _Group([], [])
    for task in tasks:
        try:
            if task.refusal:
                raise UnsmearError(task.refusal)
            read = _Group([task], [read_picture(task.source)])
        except UnsmearError as error:
            read = _Group([task], [], str(error))
        if group.tasks and (read.error or read.pictures[0].pixels.shape != group.pictures[0].pixels.shape):
            yield group
            group = _Group([], [])
        group = _Group(group.tasks + read.tasks, group.pictures + read.pictures, read.error)
        pixels = sum(picture.pixels[..., 0].size for picture in group.pictures)
        if group.error or pixels >= _GROUP_PIXELS or len(group.tasks) == _GROUP_FILES:
            yield group
            group = _Group([], [])
    if group.tasks:
        yield group


def _write(quality: int | None, task: Task, original: Picture, made: Result) -> Outcome:
    result, note = made if isinstance(made, tuple) else (made, None)
    source_format = original.metadata.format
    try:
        format = task.format or (source_format if source_format in WRITABLE.values() else format_of(task.target))
        if result is original and format == source_format and quality is None:  # encoding again could change pixels
            with atomic(task.target) as draft:
                shutil.copyfile(task.source, draft)
            return Outcome(task.source, task.target, note=note)
        losses = write_picture(result, task.target, format=format, quality=quality)
    except UnsmearError as error:
        return Outcome(task.source, task.target, cause(error))
    except Exception as error:  # an encoder's own: the other files can still be written
        return Outcome(task.source, task.target, f"cannot write {task.target}: {cause(error)}")
    return Outcome(task.source, task.target, losses=tuple(losses), note=note)
