"""`unsmear demo`"""

from pathlib import Path
from typing import Annotated

from typer import Option

import unsmear
from unsmear.cli import options
from unsmear.cli.console import progress_bar, result


def demo(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write.")] = Path("unsmear-demo"),
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Smear a sample picture, restore it, and write a before/after page."""
    from unsmear.cli.report import check_report_path, write_report

    check_report_path(page := output / "index.html", overwrite)
    with progress_bar("Restoring", quiet) as progress:
        outcomes = unsmear.make_demo(output, seed=seed, device=device, overwrite=overwrite, progress=progress)
    write_report(page, outcomes)
    result(page)
