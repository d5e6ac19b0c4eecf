"""Both degradations and both restorers, on a picture that comes with the package."""

from importlib.resources import as_file, files
from pathlib import Path

import torch

from unsmear.jobs.batch import Outcome
from unsmear.jobs.plan import require_writable
from unsmear.media.picture import Picture
from unsmear.media.read import read_picture
from unsmear.media.write import write_picture
from unsmear.models.tiler import Progress, ignore
from unsmear.physics.camera import Camera
from unsmear.physics.motion import MotionBlur
from unsmear.physics.turbulence import Turbulence
from unsmear.restoration.still import Restorer

_DEGRADATIONS: dict[str, MotionBlur | Turbulence] = {
    "motion": MotionBlur(length=15, angle=30, rotation=0.5, shake=3),
    "turbulence": Turbulence(d_over_r0=2.5),
}
_CAMERA = Camera(noise=0.003)


def make_demo(
    folder: str | Path,
    *,
    seed: int = 0,
    device: str | torch.device = "auto",
    overwrite: bool = False,
    progress: Progress = ignore,
) -> list[Outcome]:
    """Write `sharp.png`, and `KIND.png` and `KIND.restored.png` for each kind. Returns the restorations."""
    original = Path(folder, "sharp.png")
    outcomes = [Outcome(Path(folder, f"{kind}.png"), Path(folder, f"{kind}.restored.png")) for kind in _DEGRADATIONS]
    for path in (original, *(path for outcome in outcomes for path in (outcome.source, outcome.target))):
        require_writable(path, overwrite)
    restorers = [Restorer(kind, seed=seed, device=device) for kind in _DEGRADATIONS]
    with as_file(files(__package__) / "samples" / "coffee.jpg") as sample:
        sharp = read_picture(sample).tensor()[None]
    write_picture(Picture.from_tensor(sharp[0]), original)
    for degrade, restore, outcome in zip(_DEGRADATIONS.values(), restorers, outcomes, strict=True):
        degraded = _CAMERA(degrade(sharp, seed), seed)
        restored = restore(degraded, lambda share: progress(share / len(outcomes)))
        write_picture(Picture.from_tensor(degraded[0]), outcome.source)
        write_picture(Picture.from_tensor(restored[0]), outcome.target)
    return outcomes
