"""`unsmear restore`"""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import unsmear
from unsmear.cli import options
from unsmear.cli.console import progress_bar, result, say, show_outcome
from unsmear.media.files import UNREAD_SUFFIXES, find_pictures


def restore(
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Pictures, videos and folders of them.", readable=False)
    ],
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="OUT", help="A file or folder. By default a.jpg gives a.restored.jpg."),
    ] = None,
    kind: options.Kind = "auto",
    model: options.Model = None,
    strength: options.Strength = 1.0,
    scale: options.Scale = "auto",
    steps: options.Steps = None,
    seed: options.Seed = 0,
    report: Annotated[Path | None, Option(metavar="PAGE.html", help="Also write a before/after page.")] = None,
    uncertainty: Annotated[
        str | None, Option(metavar="FILE", help="Also show where a diffusion model invents detail: white is unsure.")
    ] = None,
    format: options.Format = None,
    quality: options.Quality = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Remove motion blur or turbulence from pictures and videos."""
    from unsmear.cli.report import check_report_path, write_report

    kept = report is not None and report.is_file() and not overwrite  # like any other output, it stops nothing else
    if report:
        check_report_path(report, overwrite or kept)
    with progress_bar("Restoring", quiet) as progress:
        outcomes = unsmear.restore_files(
            inputs,
            output,
            kind=kind,
            model=model,
            strength=strength,
            scale=scale,
            steps=steps,
            seed=seed,
            format=format,
            quality=quality,
            device=device,
            overwrite=overwrite,
            uncertainty=uncertainty,
            progress=progress,
            on_outcome=partial(show_outcome, quiet=quiet),
        )
    for folder in inputs:
        if unread := find_pictures(folder, UNREAD_SUFFIXES, lambda already_reported: None):
            say(f"warning: {folder}: left out {len(unread)} in other formats, such as {unread[0].name}", "yellow")
    if report:
        check_report_path(report, overwrite)
        write_report(report, [outcome for outcome in outcomes if not outcome.is_uncertainty], set(inputs))
        result(report)
    if any(outcome.error for outcome in outcomes):
        raise Exit(1)
