"""Finding blurred and sharp pairs, or sharp pictures alone, in the folder layouts of the public data sets.

Plain       blur/<name>, sharp/<name>; or input/ and target/; with any subfolders
GoPro       {train,test}/<clip>/{blur,sharp}/<frame>
Generated   blur/<i>/<j>, sharp/<i>/sharp
HIDE        {train,test}/…/<name>, GT/<name>
RealBlur    RealBlur-J_…_ref/<scene>/{blur/blur_1,gt/gt_1}, divided by RealBlur_J_{train,test}_list.txt beside it
REDS        {train,val}_{blur,sharp}/<clip>/<frame>
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from unsmear.errors import UnsmearError, UsageError
from unsmear.media.files import find_pictures

Split = Literal["train", "val", "test"]
MANIFEST = "manifest.jsonl"
SIDES = ("blur", "sharp")  # the folders of the pairs that unsmear writes

_SIDE_OF_FOLDER = {"blur": "blur", "input": "blur", "sharp": "sharp", "target": "sharp", "gt": "sharp"}
_SPLITS = {
    **dict.fromkeys(["test", "testing", "testset"], "test"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["train", "training", "trainset"], "train"),
}
_SIDE_FOLDER = re.compile(rf"(?P<split>(?:train|val|test)_)?(?P<side>{'|'.join(_SIDE_OF_FOLDER)})")
_VARIANT_FOLDER = re.compile(r"blur_gamma|(train|val|test)_(blur|sharp)_\w+")  # other renderings of the same frames
_BLUR_FOLDER = re.compile(r"((train|val|test)_)?blur(_gamma)?")
_MAY_BE_BLURRED = ("input", "train", "test")  # only truths beside them tell
_TRUTH_FOLDER = re.compile(r"ground[ _-]?truths?")
_REALBLUR_FOLDER = re.compile(r"RealBlur-(?P<letter>[JR])_\w+_ref")
_CLIP_IN_NAME = re.compile(r"GOPR\d{4}(_\d\d_\d\d)?|\bscene\d{3}|\b\d{3}(?=_\d{8}$)")  # GoPro, HIDE; RealBlur; REDS


@dataclass(frozen=True)
class Pair:
    blur: Path
    sharp: Path
    name: str  # the blurred file's path below its blur folder, after the folders above that: "test/clip/000001.png"
    scene: str  # shared by frames of one clip and variants of one sharp picture


@dataclass(frozen=True)
class SharpPicture:
    path: Path
    scene: str


@dataclass(frozen=True)
class Contents:
    """One split of a folder. `sharp` pictures are those that lie outside the pairs' folders."""

    pairs: list[Pair]
    sharp: list[SharpPicture]
    unmatched: list[Path]  # files that should have a partner and have none, or no single one
    held_out: int  # pairs, or sharp pictures, that belong to another split
    realblur: bool = False  # these pairs need aligning before they are scored
    lone_sharp: dict[Path, str] = field(default_factory=dict)  # the sharp ones among `unmatched`, named as pairs are


@dataclass(frozen=True)
class _File:
    path: Path
    side: str | None  # "blur", "sharp", or None outside any such folder
    key: Path  # the same for both files of a pair: the relative path without the side's folder or the extension
    name: str
    split: str | None


def find_pairs(folder: Path, split: Split) -> Contents:
    """List the pairs of one split below `folder`, and the sharp pictures that belong to none.

    Only names below `folder` mark a split, so pointing at a split's own folder selects all of it. "train" leaves out
    every test and validation folder. "test" leaves out training folders, and uses validation folders only where
    there are no test pairs, as in REDS. Partners may differ in extension. No picture is opened.
    """
    if split not in get_args(Split):
        raise UsageError(f"split must be train, val or test, got {split!r}")
    if not folder.is_dir():
        raise UsageError(f"{folder}: not a folder")
    paths = find_pictures(folder)
    if realblur := _realblur_folder(folder, paths):
        return Contents([], [], [], 0) if split == "val" else _read_realblur(realblur, split)

    files = [file for path in paths if (file := _classify(path, folder))]
    matches = _match(files)
    untested = split == "test" and not any(blur.split == "test" for blur, _ in matches)
    wanted = {None, "val" if untested else split}
    pairs = [Pair(blur.path, sharp.path, blur.name, _scene(sharp)) for blur, sharp in matches if blur.split in wanted]
    matched = {file.path for match in matches for file in match}
    alone = [file for file in files if file.path not in matched and file.split in wanted]
    unmatched, divided = [f.path for f in alone if f.side], any(f.split for f in files)
    # HIDE's truths lie outside its splits, so one without a partner may be a test picture.
    lone_sharp = {f.path: f.name for f in alone if f.side == "sharp" and (f.split or not divided)}
    if matches:
        stems = {blur.path.stem for blur, _ in matches}  # a namesake elsewhere is some restorer's output, not a truth
        loose = [SharpPicture(f.path, _scene(f)) for f in alone if not f.side and f.path.stem not in stems]
        return Contents(pairs, loose, unmatched, len(matches) - len(pairs), lone_sharp=lone_sharp)
    if any(file.side == "blur" for file in alone):  # meant as pairs, though none match
        return Contents([], [], unmatched, 0, lone_sharp=lone_sharp)
    _refuse_blurred_as_sharp(folder, alone)
    return Contents([], [SharpPicture(file.path, _scene(file)) for file in alone], [], len(files) - len(alone))


def scene_named(relative: str, folder: Path) -> str | None:
    """The scene of a sharp picture with this path below `folder`, if such a picture is ever used."""
    return _scene(file) if (file := _classify(folder / relative, folder)) else None


def split_of(relative: Path) -> str | None:
    """The split that a file's folders name: "test", which outranks "val", which outranks "train"."""
    words = re.findall("[a-z]+", relative.parent.as_posix().lower())
    return next((split for word, split in _SPLITS.items() if word in words), None)


def _classify(path: Path, folder: Path) -> _File | None:
    relative = path.relative_to(folder)
    parents = relative.parts[:-1]
    if any(_VARIANT_FOLDER.fullmatch(parent.lower()) for parent in parents):
        return None
    split = split_of(relative)
    for depth in reversed(range(len(parents))):
        if found := _SIDE_FOLDER.fullmatch(parents[depth].lower()):
            place = Path(*parents[:depth], (found["split"] or "").rstrip("_"), *parents[depth + 1 :])
            key = place / re.sub(r"^(blur|gt)_(?=\d+$)", "", path.stem)
            return _File(path, _SIDE_OF_FOLDER[found["side"]], key, (place / path.name).as_posix(), split)
    for depth, parent in enumerate(parents):
        above = parents[:depth]
        if parent in ("train", "test") and folder.joinpath(*above, "GT").is_dir():  # HIDE
            return _File(path, "blur", Path(*above, path.stem), relative.as_posix(), split)
    # What `unsmear simulate` leaves beside its source, a file or a folder, is not sharp.
    if any(name.endswith(".simulated") for name in (*parents, path.stem)):
        return None
    return _File(path, None, relative.with_suffix(""), relative.as_posix(), split)


def _refuse_blurred_as_sharp(folder: Path, files: list[_File]) -> None:
    """Where no pairs were found: `folder` may be their blurred half, or hold that half under an unknown name."""
    own = folder.resolve()
    if _BLUR_FOLDER.fullmatch(own.name.lower()) or (own.name in _MAY_BE_BLURRED and _has_truths(own, files)):
        raise UsageError(f"{folder} holds the blurred half of pairs: name the folder above it")
    above = own.parent.name.lower()
    if (_BLUR_FOLDER.fullmatch(above) or above in _MAY_BE_BLURRED) and _has_truths(own.parent, files):
        raise UsageError(f"{folder} is part of the blurred half of pairs: name {own.parent.parent}")
    # Each file under each of its folders, with what remains of its path without that one.
    places = [
        (parts[: depth + 1], parts[:depth] + parts[depth + 1 :], bool(_TRUTH_FOLDER.fullmatch(parts[depth].lower())))
        for parts in (file.key.parts for file in files if not file.side)
        for depth in range(len(parts) - 1)
    ]
    truths = {file.key.parts for file in files if file.side == "sharp"} | {rest for _, rest, true in places if true}
    namesakes = [folder.joinpath(*holder) for holder, rest, true in places if rest in truths and not true]
    if len(namesakes) > len(truths) / 2:
        raise UsageError(
            f"{namesakes[0]} has the same file names as the sharp folder beside it: "
            "call them blur and sharp to make pairs, or name the sharp folder alone"
        )


def _has_truths(folder: Path, files: list[_File]) -> bool:
    """Whether a sharp folder beside this one repeats any of its file names."""
    marks = ((other, _SIDE_FOLDER.fullmatch(other.name.lower())) for other in folder.parent.iterdir())
    beside = (other for other, found in marks if found and _SIDE_OF_FOLDER[found["side"]] == "sharp")
    return not {path.stem for other in beside for path in find_pictures(other)}.isdisjoint(f.path.stem for f in files)


def without_sides(name: str) -> str:
    """A relative path with no folder that marks a side, so that it can stand below blur/ and sharp/."""
    marks = ((part, _SIDE_FOLDER.fullmatch(part.lower())) for part in Path(name).parts)
    return Path(*((found["split"] or "").rstrip("_") if found else part for part, found in marks)).as_posix()


def _match(files: list[_File]) -> list[tuple[_File, _File]]:
    truths = defaultdict(list)
    for file in files:
        if file.side == "sharp":
            truths[file.key].append(file)
    matches = []
    for blur in (file for file in files if file.side == "blur"):
        candidates = truths[blur.key] or truths[blur.key.with_name("sharp")]  # generated variants share one truth
        if len(candidates) > 1:
            candidates = [file for file in candidates if file.path.suffix == blur.path.suffix]
        if len(candidates) == 1:
            matches.append((blur, candidates[0]))
    return matches


def _scene(sharp: _File) -> str:
    """The clip that a sharp picture comes from where its path shows one, else the picture itself."""
    if clip := _CLIP_IN_NAME.search(sharp.key.as_posix()):
        return clip[0]
    in_clip_folder = sharp.key.parent.name.lower() not in ("", *_SPLITS)
    numbered = re.fullmatch(r"(frame[_-]?)?\d+", sharp.key.name)
    return (sharp.key.parent if in_clip_folder and numbered else sharp.key).as_posix()


def _realblur_folder(folder: Path, paths: list[Path]) -> Path | None:
    if _REALBLUR_FOLDER.fullmatch(folder.resolve().name):
        return folder.resolve()
    holders = {path.parent for path in paths}
    below = {parent for holder in holders for parent in holder.parents if folder in parent.parents}
    found = sorted(parent for parent in below if _REALBLUR_FOLDER.fullmatch(parent.name))
    if found and not all(path.is_relative_to(found[0]) for path in paths):
        raise UsageError(f"{folder} mixes a RealBlur set with other pictures: name one set's folder, as in {found[0]}")
    return found[0] if found else None


def _read_realblur(folder: Path, split: Split) -> Contents:
    """RealBlur's scenes lie side by side; only its lists say which are for testing."""
    letter = folder.name.removeprefix("RealBlur-")[0]
    listing = folder.parent / f"RealBlur_{letter}_{split}_list.txt"
    if not listing.is_file():
        raise UnsmearError(f"{listing}: not found; it says which RealBlur scenes form the {split} split")
    pairs, unmatched = [], []
    for number, line in enumerate(listing.read_text(encoding="utf-8", errors="replace").splitlines(), start=1):
        if not line.strip():
            continue
        listed = [folder.parent / word for word in line.split()]
        if len(listed) != 2:
            raise UnsmearError(f"{listing}, line {number}: expected a sharp path and a blurred path")
        sharp, blur = listed
        scene = blur.parent.parent.name
        if sharp.is_file() and blur.is_file():
            pairs.append(Pair(blur, sharp, f"{scene}/{blur.name}", scene))
        else:
            unmatched.append(sharp if sharp.is_file() else blur)
    others = set(folder.glob("*/blur/blur_*")) - {pair.blur for pair in pairs} - set(unmatched)
    return Contents(pairs, [], unmatched, len(others), realblur=True)
