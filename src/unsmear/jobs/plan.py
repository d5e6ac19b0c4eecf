"""Which file is written for which input, decided before any work so that no input can be overwritten."""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from unsmear.data.layouts import SIDES
from unsmear.errors import UnsmearError, UsageError, cause
from unsmear.media.files import HEIF_SUFFIXES, PICTURE_SUFFIXES, RAW_SUFFIXES, WRITABLE, find_pictures
from unsmear.media.video import is_video

FORMATS = ("png", "jpg", "tif")


@dataclass(frozen=True)
class Task:
    source: Path
    target: Path
    format: str | None = None  # None keeps the source's real format, even if its extension is wrong
    refusal: str | None = None  # why it cannot be done


def plan_outputs(
    inputs: Iterable[str | Path],
    output: str | Path | None = None,
    *,
    tag: str,
    format: str | None = None,
    overwrite: bool = False,
    suffixes: Collection[str] = PICTURE_SUFFIXES,
) -> list[Task]:
    """One task for each input file and each picture in an input folder.

    With no `output`, a.jpg gives a.TAG.jpg and a folder a/ gives a.TAG/. `output` is a file for a single file, and
    otherwise a folder, in which several input folders each get a subfolder.
    """
    if format is not None and format not in FORMATS:
        raise UsageError(f"format must be {', '.join(FORMATS)}, not {format!r}")
    sources = list(dict.fromkeys(map(Path, inputs)))
    if not sources:
        raise UsageError("no input was given")
    if output is not None and len(sources) == 1 and not _is_folder(sources[0]) and names_a_file(output):
        tasks = [_named_task(sources[0], Path(output), format, suffixes)]
    else:
        folder = None if output is None else Path(output)
        if folder and (folder.is_file() or (folder.suffix.lower() in suffixes and not folder.is_dir())):
            raise UsageError(f"the output for a folder or for several inputs must be a folder, not {folder}")
        tasks = []
        for source in sources:
            if _is_folder(source):
                tasks += _folder_tasks(source, _folder_for(source, folder, tag, len(sources)), format, suffixes)
            else:
                beside = source.with_name(f"{source.stem}.{tag}{source.suffix}")
                tasks.append(_task(source, folder / source.name if folder else beside, format))
    tasks = _checked(_told_apart(tasks), overwrite)
    earlier = {task.target for task in tasks if output is None}  # a second `*.jpg` also finds the first one's results
    return [task for task in tasks if task.source not in earlier]


def names_a_file(output: str | Path) -> bool:
    return bool(Path(output).suffix) and not Path(output).is_dir() and not str(output).endswith(("/", os.sep))


def with_a_name(path: Path) -> Path:
    """`.` and `..` have none to give an output."""
    return path if path.name not in ("", "..") else path.resolve()


def _named_task(source: Path, target: Path, format: str | None, suffixes: Collection[str]) -> Task:
    suffix = target.suffix.lower()
    if suffix not in suffixes or suffix in HEIF_SUFFIXES | RAW_SUFFIXES:
        raise UsageError(f"cannot write {suffix} files: name a .jpg, .png, .tif, .webp or .bmp file, or a folder/")
    if format and WRITABLE[f".{format}"] != WRITABLE.get(suffix):
        raise UsageError(f"format {format} contradicts the output's name, {target.name}")
    return Task(source, target, WRITABLE.get(suffix))


def _folder_for(source: Path, output: Path | None, tag: str, inputs: int) -> Path:
    named = with_a_name(source)
    if output is None:
        return named.parent / f"{named.name}.{tag}"
    return output if inputs == 1 else output / named.name


def _folder_tasks(source: Path, target: Path, format: str | None, suffixes: Collection[str]) -> list[Task]:
    if source.resolve() == target.resolve():
        raise UsageError(f"the output folder {target} is the input folder, and inputs are never changed")
    closed: list[OSError] = []
    found = find_pictures(source, suffixes, closed.append)
    if target.resolve().is_relative_to(source.resolve()):  # an earlier run's results are not inputs
        found = [path for path in found if not path.resolve().is_relative_to(target.resolve())]
    tasks = [_task(path, target / path.relative_to(source), format) for path in found]
    tasks += [Task(Path(error.filename), target, refusal=cause(error)) for error in closed]
    return tasks or [Task(source, target, refusal="the folder holds no pictures")]


def _task(source: Path, target: Path, format: str | None) -> Task:
    suffix = source.suffix.lower()
    format = format or ("jpg" if suffix in HEIF_SUFFIXES else "tif" if suffix in RAW_SUFFIXES else None)
    if format is None or is_video(source):
        return Task(source, target)
    written = WRITABLE[f".{format}"]
    return Task(source, target if WRITABLE.get(suffix) == written else target.with_suffix(f".{format}"), written)


def _told_apart(tasks: list[Task]) -> list[Task]:
    """a.heic beside a.jpg gives a.heic.jpg. Letter case is ignored, as many file systems ignore it."""
    claims = Counter(str(task.target).lower() for task in tasks)
    return [
        replace(task, target=task.target.with_suffix(task.source.suffix + task.target.suffix))
        if claims[str(task.target).lower()] > 1 and task.source.suffix != task.target.suffix
        else task
        for task in tasks
    ]


def _checked(tasks: list[Task], overwrite: bool) -> list[Task]:
    sources = {_identity(task.source) for task in tasks}
    claimed: dict[str, Task] = {}
    checked = []
    for task in tasks:
        first = claimed.setdefault(str(task.target).lower(), task)
        checked.append(replace(task, refusal=task.refusal or _refusal(task, first, sources, overwrite)))
    return checked


def _refusal(task: Task, first: Task, sources: Collection[tuple[int, int] | None], overwrite: bool) -> str | None:
    """`first` is the first task whose output has this name, in any letter case."""
    try:
        task.source.stat()
    except OSError as error:
        return "no such file or folder" if isinstance(error, FileNotFoundError) else cause(error)
    # Inputs whose own names differ only in case lie on a file system that tells such names apart.
    told_apart = first.target != task.target and str(first.source).lower() == str(task.source).lower()
    if first is not task and not told_apart:
        return f"its output, {task.target}, is also that of {first.source}"
    existing = _identity(task.target)
    if existing == _identity(task.source):
        raise UsageError(f"the output {task.target} is the input, and inputs are never changed")
    if existing and existing in sources:
        return input_message(task.target)
    return _obstacle(task.target, overwrite)


def require_writable(path: Path, overwrite: bool) -> None:
    """Refuse before the work, not after it."""
    if obstacle := _obstacle(path, overwrite):
        raise UnsmearError(obstacle)


def require_apart(source: Path, output: Path) -> None:
    """Refuse an output folder whose pairs could replace files of `source`, or be taken for them later."""
    inside, outside = source.resolve(), output.resolve()
    if outside.is_relative_to(inside) or any(inside.is_relative_to((outside / side).resolve()) for side in SIDES):
        raise UsageError(f"the output {output} must lie apart from the input {source}")


def kept_message(path: Path) -> str:
    return f"{path} exists and was kept; --overwrite replaces it"


def input_message(path: Path) -> str:
    return f"its output, {path}, is one of the inputs"


def has_result(target: Path, error: str | None) -> bool:
    """Whether the output is there after this refusal or error, from this run or an earlier one."""
    return error in (None, kept_message(target), input_message(target))


def _obstacle(path: Path, overwrite: bool) -> str | None:
    return kept_message(path) if _identity(path) and not overwrite else unwritable(path)


def unwritable(path: Path) -> str | None:
    """Why a file cannot be made, if that can be known before the work."""
    folder = next((parent for parent in path.parents if _identity(parent)), Path())
    if not folder.is_dir():
        return f"cannot write {path}: {folder} is not a folder"
    return None if os.access(folder, os.W_OK) else f"cannot write {path}: its folder is read-only"


def _is_folder(path: Path) -> bool:
    return bool(_identity(path)) and path.is_dir()  # alone, `is_dir` raises for a path inside a closed folder


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of one file, through links and whatever the letter case."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
