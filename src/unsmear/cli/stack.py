"""`unsmear stack`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

import unsmear
from unsmear.cli import options
from unsmear.cli.console import progress_bar, say, show_outcome, warn_ignored


def stack(
    inputs: Annotated[
        list[Path],
        Argument(
            metavar="INPUT...",
            help="A folder of frames, a video, a GIF, a multi-page TIFF, a SER capture, or several pictures.",
            readable=False,
        ),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="STILL", help="PNG, TIFF, FITS or JPEG. By default a.ser gives a.stacked.png."
        ),
    ] = None,
    keep: Annotated[float, Option(metavar="PERCENT", help="Stack only the sharpest frames.")] = 100,
    crop: Annotated[
        str | None, Option(metavar="X,Y,W,H", help="A window in the first frame, which follows the drift.")
    ] = None,
    restore: Annotated[bool, Option(help="Sharpen the fused frames.")] = True,
    align: Annotated[
        bool, Option("--align-colours/--no-align-colours", help="Shift red and blue onto green if they are apart.")
    ] = True,
    bits: Annotated[int | None, Option(metavar="8|16", help="By default, as deep as the frames.")] = None,
    linear: Annotated[
        bool | None, Option(help="The samples are proportional to light. By default only a SER capture's are.")
    ] = None,
    byte_order: Annotated[Literal["little", "big"] | None, Option(help="Overrule a SER capture's header.")] = None,
    bayer: Annotated[
        Literal["rggb", "grbg", "gbrg", "bggr"] | None,
        Option(case_sensitive=False, help="The pattern of raw colour frames that were saved as grey."),
    ] = None,
    model: options.Model = None,
    strength: options.Strength = 1.0,
    scale: options.Scale = "auto",
    steps: options.Steps = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Stack many frames of one scene into one sharp still."""
    try:
        window = None if crop is None else tuple(int(number) for number in crop.split(","))
    except ValueError:
        raise unsmear.UsageError(f"crop must be four whole numbers, X,Y,W,H, not {crop!r}") from None
    if not restore:
        warn_ignored("with --no-restore", model=model, strength=strength != 1, scale=scale != "auto", steps=steps)
    with progress_bar("Stacking", quiet) as progress:
        stacked = unsmear.stack_file(
            inputs,
            output,
            keep=keep,
            crop=window,
            restore=restore,
            align=align,
            bits=bits,
            linear=linear,
            byte_order=byte_order,
            bayer=bayer,
            model=model,
            strength=strength,
            scale=scale,
            steps=steps,
            seed=seed,
            device=device,
            overwrite=overwrite,
            progress=progress,
        )
    for fault in stacked.faults:
        say(f"error: {stacked.outcome.source}: {fault}", "red")
    if not quiet:
        dropped = ", ".join(f"{count} {reason}" for reason, count in stacked.dropped.items())
        total = stacked.frames + sum(stacked.dropped.values())
        say(f"Stacked {stacked.frames} of {total} frames{dropped and '; dropped '}{dropped}.")
    show_outcome(stacked.outcome, quiet)
    if stacked.faults:
        raise Exit(1)
