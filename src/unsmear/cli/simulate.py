"""`unsmear simulate`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import unsmear
from unsmear.cli import options
from unsmear.cli.console import progress_bar, show_outcome, warn_ignored
from unsmear.errors import UsageError

simulate = Typer(no_args_is_help=True, rich_markup_mode=None, help="Add turbulence or motion blur to sharp pictures.")

Source = Annotated[Path, Argument(metavar="INPUT", help="A picture, a video, or a folder of them.", readable=False)]
Output = Annotated[
    str | None,
    Option("--output", "-o", metavar="OUT", help="A file or folder. By default a.jpg gives a.simulated.jpg."),
]
Noise = Annotated[float | None, Option(metavar="0..1", help="Camera noise: its standard deviation. Try 0.01.")]
Sharpening = Annotated[float | None, Option(metavar="AMOUNT", help="The camera's unsharp mask. Try 0.5.")]
Jpeg = Annotated[int | None, Option(metavar="1..100", help="The camera's JPEG quality.")]
Number = float | None


@simulate.command()
def turbulence(
    source: Source,
    output: Output = None,
    d_over_r0: Annotated[Number, Option(metavar="X", help="Strength: aperture over Fried parameter (2).")] = None,
    sampling: Annotated[Number, Option(metavar="PX", help="Pixels per λ/D (2, which is Nyquist).")] = None,
    aperture: Annotated[Number, Option(metavar="METRES", help="Diameter. With --range, sets the strength.")] = None,
    range: Annotated[Number, Option(metavar="METRES", help="Distance to the scene.")] = None,
    wavelength: Annotated[Number, Option(metavar="METRES", help="With --aperture (525e-9).")] = None,
    cn2: Annotated[Number, Option(metavar="X", help="With --aperture: Cn² in m^(-2/3) (1e-14).")] = None,
    frames: Annotated[int | None, Option(metavar="N", help="Make a video of one still picture.")] = None,
    rate: Annotated[Number, Option(metavar="FPS", help="That video's frame rate (25).")] = None,
    coherence_time: Annotated[Number, Option(metavar="FRAMES", help="How long the air stays alike (2).")] = None,
    wind: Annotated[Number, Option(metavar="X", help="Apertures that the air moves right in a frame (0).")] = None,
    noise: Noise = None,
    sharpening: Sharpening = None,
    jpeg_quality: Jpeg = None,
    seed: options.Seed = 0,
    format: options.Format = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Photograph a picture or video through turbulent air."""
    from unsmear.media.video import is_video

    path = _given(aperture=aperture, range=range, wavelength=wavelength, cn2=cn2)
    if path and d_over_r0 is not None:
        raise UsageError(f"d_over_r0 and {next(iter(path))} both set the strength: give one of them")
    if path and (aperture is None or range is None):
        raise UsageError("aperture and range must both be given, in metres")
    settings = _given(d_over_r0=d_over_r0, sampling=sampling, coherence_time=coherence_time, wind=wind)
    air = unsmear.Turbulence.from_path(**path, **settings) if path else unsmear.Turbulence(**settings)
    camera = _given(noise=noise, sharpening=sharpening, jpeg_quality=jpeg_quality)
    job = _given(frames=frames, rate=rate, seed=seed, format=format, device=device, overwrite=overwrite)
    if frames is None:
        warn_ignored("without --frames", rate=rate is not None)
        if not source.is_dir() and not is_video(source):
            warn_ignored("for one still", coherence_time=coherence_time is not None, wind=wind is not None)
    _run(source, output, air, camera, quiet, job)


@simulate.command()
def motion(
    source: Source,
    output: Output = None,
    length: Annotated[Number, Option(metavar="PX", help="A straight streak.")] = None,
    angle: Annotated[Number, Option(metavar="DEG", help="Its direction, counter-clockwise from the x axis.")] = None,
    shake: Annotated[Number, Option(metavar="PX", help="A random curved trail.")] = None,
    rotation: Annotated[Number, Option(metavar="DEG", help="A turn about the centre.")] = None,
    zoom: Annotated[Number, Option(metavar="X", help="0.05 grows the picture by 5% during the exposure.")] = None,
    field: Annotated[Path | None, Option(metavar="FILE.npy", help="A motion field, as ID-Blau stores it.")] = None,
    highlights: Annotated[Number, Option(metavar="X", help="Extra light hidden in clipped pixels. Try 4.")] = None,
    model: options.Reblurrer = None,
    steps: options.Steps = None,
    noise: Noise = None,
    sharpening: Sharpening = None,
    jpeg_quality: Jpeg = None,
    seed: options.Seed = 0,
    format: options.Format = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Blur a picture or video by movements that add up. Without any, the movement is random."""
    from unsmear.jobs.simulate import RANDOM_MOTION

    movement = _given(length=length, shake=shake, rotation=rotation, zoom=zoom)
    if field:
        movement["field"] = unsmear.MotionField.load(field)
    if angle is not None and length is None:
        raise UsageError("angle needs a length")
    if highlights is not None and not movement:
        raise UsageError("highlights needs a movement, such as --length")
    blur = unsmear.MotionBlur(**movement, **_given(angle=angle, highlights=highlights)) if movement else RANDOM_MOTION
    camera = _given(noise=noise, sharpening=sharpening, jpeg_quality=jpeg_quality)
    job = _given(model=model, steps=steps, seed=seed, format=format, device=device, overwrite=overwrite)
    _run(source, output, blur, camera, quiet, job)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _run(source: Path, output: str | None, blur: Any, camera: dict[str, Any], quiet: bool, job: dict[str, Any]) -> None:
    behind = unsmear.Camera(**camera, bits=0) if camera else None  # the file's own depth does the rounding
    with progress_bar("Simulating", quiet) as progress:
        outcomes = unsmear.simulate_files(
            source, output, blur, camera=behind, progress=progress, on_outcome=show_outcome, **job
        )
    if any(outcome.error for outcome in outcomes):
        raise Exit(1)
